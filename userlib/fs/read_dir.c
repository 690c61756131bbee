// SPDX-License-Identifier: MIT
/* Listing a folder, one batch at a time. */
#include <dirent.h>
#include <string.h>

#include "fs/fs.h"

#define BATCH_SIZE     (32 << 10)
#define SMALLEST_ENTRY 24

struct batch {
	struct fin_dirent entries[BATCH_SIZE / SMALLEST_ENTRY];
	_Alignas(struct dirent64) char raw[BATCH_SIZE];
};

/* Some file systems keep no type in the folder. */
static mode_t type_of(int fd, const struct dirent64 *entry)
{
	struct stat st;

	if (entry->d_type != DT_UNKNOWN)
		return DTTOIF(entry->d_type);
	return fstatat(fd, entry->d_name, &st, AT_SYMLINK_NOFOLLOW) ? 0 : st.st_mode & S_IFMT;
}

static ssize_t run_read_dir(struct fs_call *call)
{
	struct batch *batch = call->args.out;
	ssize_t len, count = 0;

	do {
		len = getdents64(call->fd, batch->raw, sizeof(batch->raw));
		for (ssize_t at = 0; at < len;) {
			const struct dirent64 *entry = (void *)(batch->raw + at);

			if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
				batch->entries[count++] = (struct fin_dirent){
					entry->d_name, entry->d_ino, type_of(call->fd, entry)
				};
			at += entry->d_reclen;
		}
	} while (len > 0 && !count);
	return count ?: len;
}

static void report_entries(const struct fs_call *call, ssize_t count)
{
	const struct batch *batch = call->args.out;

	call->dirents_cb(call->ctx, count < 0 ? NULL : batch->entries, count);
}

fin_op fin_fs_read_dir(struct fin_loop *loop, int fd, fin_dirents_cb cb, void *ctx)
{
	return FS_START(.run = run_read_dir, ON_FD(fd), .out_size = sizeof(struct batch),
			.report = report_entries, .dirents_cb = cb);
}
