// SPDX-License-Identifier: MIT
/*
 * A sealed copy in memory of a cached file that is in high demand, and too large to go with its head. A
 * socket can refer to its pages, which never change and never need a disk. So it is sent with one call on
 * the loop's thread, and with no check before its last bytes. For a larger file those cost little beside
 * its bytes.
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <finloop/thread.h>

#include "http/handlers/files.h"

#define MAX_SNAPSHOT (1 << 20)

/* The copy costs about as much as it saves this many responses. */
#define USES_TO_COPY 16

/*
 * A huge page would be cheaper to send from. But a socket keeps the whole of a page for any byte that it has
 * queued, also after the copy is closed, so slow clients could then keep any amount of memory.
 */
static bool fill(int copy, int fd, size_t size)
{
	void *bytes = ftruncate(copy, (off_t)size) ?
			      MAP_FAILED :
			      mmap(NULL, size, PROT_WRITE, MAP_SHARED, copy, 0);
	ssize_t len;

	if (bytes == MAP_FAILED)
		return false;
	madvise(bytes, size, MADV_NOHUGEPAGE);
	len = pread(fd, bytes, size, 0);
	munmap(bytes, size);
	return len == (ssize_t)size;
}

/* Returns the copy's descriptor, or an error. */
static ssize_t make_copy(void *ctx)
{
	const struct open_file *file = ctx;
	int copy = memfd_create("finloop", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (copy < 0)
		return -errno;
	if (fill(copy, file->fd, file->status.stx_size) && !open_file_was_written(file) &&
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

/* Call this for each response that has all of a large file. */
void snapshot_note_use(struct open_file *file)
{
	if (++file->uses != USES_TO_COPY || !file->place || file->status.stx_size > MAX_SNAPSHOT ||
	    !cache_is_half_empty() || !cache_charge(&file->charge, file->status.stx_size, true))
		return;
	file->refs++;
	if (fin_work(file->loop, make_copy, copy_was_made, file) < 0)
		file->refs--;
}
