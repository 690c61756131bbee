// SPDX-License-Identifier: MIT
/* Making, removing, following and listing names, temporary ones too. */
#include <dirent.h>
#include <limits.h>
#include <string.h>
#include <sys/random.h>

#include "fs/fs.h"

#define SUFFIX_LEN (sizeof(TEMP_SUFFIX) - 1)

#define BATCH_SIZE     (32 << 10)
#define SMALLEST_ENTRY 24

fin_op fin_fs_rename(struct fin_loop *loop, const char *from, const char *to, fin_result_cb cb,
		     void *ctx)
{
	return FS_START(.kind = IO_RENAME, .args.path = from, .args.to_path = to, .cb = cb);
}

fin_op fin_fs_unlink(struct fin_loop *loop, const char *path, fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_UNLINK, .args.path = path, .cb = cb);
}

fin_op fin_fs_mkdir(struct fin_loop *loop, const char *path, mode_t mode, fin_result_cb cb,
		    void *ctx)
{
	return FS_START(.kind = IO_MKDIR, .args.path = path, .args.mode = mode, .cb = cb);
}

fin_op fin_fs_rmdir(struct fin_loop *loop, const char *path, fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_UNLINK, .args.path = path, .args.flags = AT_REMOVEDIR, .cb = cb);
}

fin_op fin_fs_link(struct fin_loop *loop, const char *from, const char *to, fin_result_cb cb,
		   void *ctx)
{
	return FS_START(.kind = IO_LINK, .args.path = from, .args.to_path = to, .cb = cb);
}

fin_op fin_fs_symlink(struct fin_loop *loop, const char *target, const char *path, fin_result_cb cb,
		      void *ctx)
{
	return FS_START(.kind = IO_SYMLINK, .args.path = target, .args.to_path = path, .cb = cb);
}

fin_op fin_fs_readlink(struct fin_loop *loop, const char *path, fin_contents_cb cb, void *ctx)
{
	return FS_START(.kind = IO_READLINK, .args.path = path, .out_size = PATH_MAX + 1,
			.report = fs_report_contents, .contents_cb = cb);
}

fin_op fin_fs_realpath(struct fin_loop *loop, const char *path, fin_contents_cb cb, void *ctx)
{
	return FS_START(.kind = IO_REALPATH, .args.path = path, .out_size = PATH_MAX,
			.report = fs_report_contents, .contents_cb = cb);
}

fin_op fin_fs_mkdirat(struct fin_loop *loop, int dirfd, const char *path, mode_t mode,
		      fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_MKDIR, IN_DIR(dirfd), .args.path = path, .args.mode = mode,
			.cb = cb);
}

fin_op fin_fs_unlinkat(struct fin_loop *loop, int dirfd, const char *path, int flags,
		       fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_UNLINK, IN_DIR(dirfd), .args.path = path, .args.flags = flags,
			.cb = cb);
}

fin_op fin_fs_renameat(struct fin_loop *loop, int from_dirfd, const char *from, int to_dirfd,
		       const char *to, unsigned int flags, fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_RENAME, IN_DIR(from_dirfd), .args.path = from, TO_DIR(to_dirfd),
			.args.to_path = to, .args.flags = (int)flags, .cb = cb);
}

fin_op fin_fs_linkat(struct fin_loop *loop, int from_dirfd, const char *from, int to_dirfd,
		     const char *to, int flags, fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_LINK, IN_DIR(from_dirfd), .args.path = from, TO_DIR(to_dirfd),
			.args.to_path = to, .args.flags = flags, .cb = cb);
}

fin_op fin_fs_symlinkat(struct fin_loop *loop, const char *target, int dirfd, const char *path,
			fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_SYMLINK, .args.path = target, IN_DIR(dirfd),
			.args.to_path = path, .cb = cb);
}

fin_op fin_fs_readlinkat(struct fin_loop *loop, int dirfd, const char *path, fin_contents_cb cb,
			 void *ctx)
{
	return FS_START(.kind = IO_READLINK, IN_DIR(dirfd), .args.path = path,
			.out_size = PATH_MAX + 1, .report = fs_report_contents, .contents_cb = cb);
}

/*
 * Put random letters in place of the suffix. O_EXCL makes it safe; chance only makes it quick.
 * Temporary files are made with this, not by libc, so that the ring can make them.
 */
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

struct batch {
	struct fin_dirent entries[BATCH_SIZE / SMALLEST_ENTRY];
	_Alignas(struct dirent64) char raw[BATCH_SIZE];
};

/* Some file systems keep no type in the directory. */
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
