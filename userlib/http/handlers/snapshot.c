// SPDX-License-Identifier: MIT
/*
 * A sealed copy in memory of a cached file that is in high demand, and too large to go with its head. A
 * socket can refer to its pages, which never change and never need a disk. So it is sent with one call on
 * the loop's thread, and with no check before its last bytes. For a larger file those cost little beside
 * its bytes.
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include <finloop/thread.h>

#include "http/handlers/files.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux has had it since 6.1. */
#endif

/* That of a huge page. From one of those a file is sent for a fifth less than from small ones. */
#define SNAPSHOT_SIZE ((size_t)2 << 20)

/*
 * The copy costs about what it saves on this many bytes. A client that stalls keeps the whole page, so it is
 * also well that this is far more than a page.
 */
#define BYTES_TO_COPY (16 << 20)

/* If the kernel has no huge page, the file keeps its small ones. The mapping has to be aligned. */
static void ask_for_huge_page(int fd)
{
	char *area = mmap(NULL, 2 * SNAPSHOT_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *page = area + (-(uintptr_t)area & (SNAPSHOT_SIZE - 1));

	if (area == MAP_FAILED)
		return;
	if (pwrite(fd, "", 1, SNAPSHOT_SIZE - 1) == 1 &&
	    mmap(page, SNAPSHOT_SIZE, PROT_READ, MAP_SHARED | MAP_FIXED, fd, 0) != MAP_FAILED)
		madvise(page, SNAPSHOT_SIZE, MADV_COLLAPSE);
	munmap(area, 2 * SNAPSHOT_SIZE);
}

/* Returns the copy's descriptor, or an error. */
static ssize_t make_copy(void *ctx)
{
	const struct open_file *file = ctx;
	int copy = memfd_create("finloop", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	off_t size = (off_t)file->status.stx_size;

	if (copy < 0)
		return -errno;
	ask_for_huge_page(copy);
	if (sendfile(copy, file->fd, &(off_t){ 0 }, size) == size && !open_file_was_written(file) &&
	    !fcntl(copy, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW))
		return copy;
	close(copy);
	return -ESTALE;
}

static void copy_was_made(void *ctx, ssize_t result)
{
	struct open_file *file = ctx;

	file->snapshot_fd = result < 0 ? -1 : (int)result;
	open_file_put(file);
}

/* A client has been sent @len bytes of a large file. */
void snapshot_note_sent(struct open_file *file, uint64_t len)
{
	bool was_due = file->bytes_sent >= BYTES_TO_COPY;

	file->bytes_sent += len;
	if (was_due || file->bytes_sent < BYTES_TO_COPY || !file->place ||
	    file->status.stx_size > SNAPSHOT_SIZE || !cache_is_half_empty() ||
	    !cache_charge(&file->charge, SNAPSHOT_SIZE, true))
		return;
	file->refs++;
	if (fin_work(file->loop, make_copy, copy_was_made, file) < 0)
		file->refs--;
}
