// SPDX-License-Identifier: MIT
/* Temporary files and folders. They are made here, not by libc, so that the ring can make them. */
#include <string.h>
#include <sys/random.h>

#include "fs/fs.h"

#define SUFFIX_LEN (sizeof(TEMP_SUFFIX) - 1)

/* Put random letters in place of the suffix. O_EXCL makes it safe; chance only makes it quick. */
void temp_rename(char *path)
{
	static const char letters[] =
		"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
	uint64_t bits;

	if (getrandom(&bits, sizeof(bits), GRND_NONBLOCK) < 0)
		bits = fin_now();
	for (char *at = path + strlen(path) - SUFFIX_LEN; *at; at++) {
		*at = letters[bits % (sizeof(letters) - 1)];
		bits /= sizeof(letters) - 1;
	}
}

static bool try_name(struct fs_call *call, ssize_t last_result)
{
	if (call->tries && (last_result != -EEXIST || call->tries == TEMP_TRIES))
		return false;
	temp_rename((char *)call->args.path);
	return true;
}

static void report_name(const struct fs_call *call, ssize_t result)
{
	call->contents_cb(call->ctx, result < 0 ? NULL : call->args.path, result);
}

static bool is_pattern(const char *pattern)
{
	size_t len = strlen(pattern);

	return len >= SUFFIX_LEN && !strcmp(pattern + len - SUFFIX_LEN, TEMP_SUFFIX);
}

fin_op fin_fs_mkstemp(struct fin_loop *loop, const char *pattern, fin_temp_cb cb, void *ctx)
{
	if (!is_pattern(pattern))
		return -EINVAL;
	return FS_START(.kind = IO_OPEN, .args.path = pattern, .args.mode = 0600,
			.args.flags = O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, .try = try_name,
			.report = report_name, .contents_cb = cb);
}

fin_op fin_fs_mkdtemp(struct fin_loop *loop, const char *pattern, fin_temp_cb cb, void *ctx)
{
	if (!is_pattern(pattern))
		return -EINVAL;
	return FS_START(.kind = IO_MKDIR, .args.path = pattern, .args.mode = 0700, .try = try_name,
			.report = report_name, .contents_cb = cb);
}
