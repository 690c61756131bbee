// SPDX-License-Identifier: GPL-2.0
/* Every file call beside the plain system call: the same result, errno and effect. */
#include <dirent.h>
#include <limits.h>
#include <sys/mount.h>

#include <kselftest_harness.h>

#include "rig.h"

FILE_FIXTURE(call);

#define DESCRIPTION_SIZE 2048

/* Relative names, good and bad. Two directories start alike, and must stay alike. */
static const char *const names[] = {
	"file",	   "other",	"directory", "directory/", "full", "link", "dangling",	 "cycle",
	"missing", "missing/x", "file/x",    "file/",	   "",	   ".",	   "full/inner",
};
static const struct timespec times[2] = { { 1000, 1 }, { 2000, 2 } };
static struct statx got_stat;
static char got_text[PATH_MAX];

static void make_twin(const char *twin)
{
	MUST(mkdir(twin, 0755));
	MUST(chdir(twin));
	file_write("file", "0123456789", 10);
	file_write("other", "abc", 3);
	MUST(mkdir("directory", 0755));
	MUST(mkdir("full", 0755));
	file_write("full/inner", "", 0);
	MUST(symlink("file", "link"));
	MUST(symlink("nowhere", "dangling"));
	MUST(symlink("cycle", "cycle"));
	MUST(chdir(".."));
}

static void describe(char *text, size_t size, const char *twin)
{
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		char path[64], bytes[64] = "";
		struct stat st = { 0 };
		int len;

		snprintf(path, sizeof(path), "%s/%s", twin, names[i]);
		if (!lstat(path, &st) && S_ISREG(st.st_mode))
			file_read(path, bytes, sizeof(bytes));
		len = snprintf(text, size, "%o %d %d:%d %ld %d %s|", st.st_mode, (int)st.st_nlink,
			       st.st_uid, st.st_gid, S_ISDIR(st.st_mode) ? 0 : (long)st.st_size,
			       st.st_mtim.tv_sec == times[1].tv_sec && st.st_mtim.tv_nsec == 2,
			       bytes);
		text += len;
		size -= len;
	}
	snprintf(text, size, "%d entries", count_entries(twin));
}

static struct {
	char libc[16], ours[16];
	char when_new[DESCRIPTION_SIZE];
	bool is_as_new;
	ssize_t expected;
} twins;

/* Making twins costs far more than a call, so they are used until a call changes them. */
static void enter_twin_of_libc(void)
{
	static int count;

	if (!twins.is_as_new) {
		snprintf(twins.libc, sizeof(twins.libc), "a%d", count);
		snprintf(twins.ours, sizeof(twins.ours), "b%d", count++);
		make_twin(twins.libc);
		make_twin(twins.ours);
		describe(twins.when_new, sizeof(twins.when_new), twins.libc);
	}
	MUST(chdir(twins.libc));
}

static void switch_twin(ssize_t result)
{
	twins.expected = result < 0 ? -errno : result;
	MUST(chdir(".."));
	MUST(chdir(twins.ours));
}

static void compare(ssize_t result, const char *call, const char *name)
{
	char libc[DESCRIPTION_SIZE], ours[DESCRIPTION_SIZE];

	MUST(chdir(".."));
	describe(libc, sizeof(libc), twins.libc);
	describe(ours, sizeof(ours), twins.ours);
	if (result != twins.expected || strcmp(libc, ours) != 0) {
		fprintf(stderr, "# %s on '%s': %zd, not %zd\n# %s\n# %s\n", call, name, result,
			twins.expected, ours, libc);
		abort();
	}
	twins.is_as_new = !strcmp(libc, twins.when_new);
}

#define DONE record, &waited

/* With each name in turn as `name`. */
#define SAME(libc_call, our_call)                        \
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) { \
		const char *name = names[i];             \
		enter_twin_of_libc();                    \
		switch_twin(libc_call);                  \
		compare(our_call, #libc_call, name);     \
	}

/* The same with `fd` open on each name, or -1. */
#define WITH_FD(flags, call)                      \
	({                                        \
		int fd = open(name, flags, 0600); \
		ssize_t result = (call);          \
		int error = errno;                \
		close(fd);                        \
		errno = error;                    \
		result;                           \
	})
#define SAME_ON_FD(libc_call, our_op)                             \
	for (int mode = O_RDONLY; mode <= O_RDWR; mode += O_RDWR) \
	SAME(WITH_FD(mode, libc_call), WITH_FD(mode, AWAIT(our_op)))

/* What an open gave, apart from the number. */
static ssize_t flags_of(ssize_t fd)
{
	int flags = fd < 0 ? (int)fd : fcntl((int)fd, F_GETFL) & ~0100000; /* O_LARGEFILE */

	if (fd >= 0)
		close((int)fd);
	return flags;
}

TEST_F_TIMEOUT(call, open, 200)
{
	static const int flags[] = {
		O_RDONLY,
		O_WRONLY | O_TRUNC,
		O_RDWR | O_CREAT,
		O_WRONLY | O_CREAT | O_EXCL,
		O_RDONLY | O_NOFOLLOW | O_NONBLOCK,
		O_RDONLY | O_DIRECTORY,
		O_WRONLY | O_APPEND,
		O_PATH,
	};

	for (size_t f = 0; f < ARRAY_SIZE(flags); f++)
		SAME(flags_of(open(name, flags[f], 0640)),
		     flags_of(AWAIT(fin_fs_open(loop, name, flags[f], 0640, DONE))));
}

TEST_F_TIMEOUT(call, names, 200)
{
	SAME(unlink(name), AWAIT(fin_fs_unlink(loop, name, DONE)));
	SAME(mkdir(name, 0751), AWAIT(fin_fs_mkdir(loop, name, 0751, DONE)));
	SAME(rmdir(name), AWAIT(fin_fs_rmdir(loop, name, DONE)));
	SAME(rename(name, "other"), AWAIT(fin_fs_rename(loop, name, "other", DONE)));
	SAME(rename("directory", name), AWAIT(fin_fs_rename(loop, "directory", name, DONE)));
	SAME(link(name, "missing"), AWAIT(fin_fs_link(loop, name, "missing", DONE)));
	SAME(link("file", name), AWAIT(fin_fs_link(loop, "file", name, DONE)));
	SAME(symlink("other", name), AWAIT(fin_fs_symlink(loop, "other", name, DONE)));
	SAME(symlink(name, "missing"), AWAIT(fin_fs_symlink(loop, name, "missing", DONE)));
}

TEST_F_TIMEOUT(call, attributes, 200)
{
	SAME(access(name, X_OK), AWAIT(fin_fs_access(loop, name, X_OK, DONE)));
	SAME(chmod(name, 01751), AWAIT(fin_fs_chmod(loop, name, 01751, DONE)));
	SAME(chown(name, 7, 8), AWAIT(fin_fs_chown(loop, name, 7, 8, DONE)));
	SAME(lchown(name, -1, 8), AWAIT(fin_fs_lchown(loop, name, -1, 8, DONE)));
	SAME(utimensat(AT_FDCWD, name, times, 0), AWAIT(fin_fs_utime(loop, name, times, DONE)));
	SAME(utimensat(AT_FDCWD, name, NULL, 0), AWAIT(fin_fs_utime(loop, name, NULL, DONE)));
	SAME(utimensat(AT_FDCWD, name, times, AT_SYMLINK_NOFOLLOW),
	     AWAIT(fin_fs_lutime(loop, name, times, DONE)));
	SAME_ON_FD(fchmod(fd, 0751), fin_fs_fchmod(loop, fd, 0751, DONE));
	SAME_ON_FD(fchown(fd, 7, -1), fin_fs_fchown(loop, fd, 7, -1, DONE));
	SAME_ON_FD(futimens(fd, times), fin_fs_futime(loop, fd, times, DONE));
}

TEST_F_TIMEOUT(call, sizes_and_syncs, 200)
{
	SAME(truncate(name, 4), AWAIT(fin_fs_truncate(loop, name, 4, DONE)));
	SAME(truncate(name, -1), AWAIT(fin_fs_truncate(loop, name, -1, DONE)));
	SAME_ON_FD(ftruncate(fd, 40), fin_fs_ftruncate(loop, fd, 40, DONE));
	SAME_ON_FD(fallocate(fd, 0, 20, 30), fin_fs_fallocate(loop, fd, 0, 20, 30, DONE));
	SAME_ON_FD(
		fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 2, 3),
		fin_fs_fallocate(loop, fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 2, 3, DONE));
	SAME_ON_FD(fsync(fd), fin_fs_fsync(loop, fd, DONE));
	SAME_ON_FD(fdatasync(fd), fin_fs_fdatasync(loop, fd, DONE));
}

TEST_F_TIMEOUT(call, transfers, 200)
{
	static char buf[8];
	const struct iovec out[] = { { "AB", 2 }, { "", 0 }, { "C", 1 } },
			   in[] = { { buf, 2 }, { buf + 2, 6 } };

	SAME_ON_FD(pread(fd, buf, 8, 5), fin_fs_read(loop, fd, buf, 8, 5, DONE));
	SAME_ON_FD(pwrite(fd, "XY", 2, 9), fin_fs_write(loop, fd, "XY", 2, 9, DONE));
	SAME_ON_FD(readv(fd, in, 2), fin_fs_readv(loop, fd, in, 2, FIN_POSITION, DONE));
	SAME_ON_FD(pwritev(fd, out, 3, 1), fin_fs_writev(loop, fd, out, 3, 1, DONE));
	SAME_ON_FD(copy_file_range(fd, &(off_t){ 0 }, fd, &(off_t){ 10 }, 3, 0),
		   fin_fs_copy_range(loop, fd, 0, fd, 10, 3, DONE));

	make_twin("new");
	memset(buf, 0, sizeof(buf));
	EXPECT_EQ(7, AWAIT(fin_fs_readv(loop, own(open("new/file", O_RDONLY)), in, 2, 3, DONE)));
	EXPECT_STREQ("3456789", buf);
	EXPECT_EQ(-EINVAL,
		  AWAIT(fin_fs_read(loop, own(open("new/file", O_RDONLY)), buf, 1, -2, DONE)));
}

static void keep_stat(void *outcome, const struct statx *stat, int error)
{
	CHECK(!stat == !!error);
	if (stat)
		got_stat = *stat;
	record(outcome, error ?: (ssize_t)stat->stx_mode << 32 | stat->stx_size);
}

static void keep_statfs(void *outcome, const struct statfs *statfs, int error)
{
	record(outcome, error ?: (ssize_t)(statfs->f_type ^ statfs->f_namelen));
}

static void keep_text(void *outcome, const char *text, ssize_t len)
{
	CHECK(len < 0 ? !text : strlen(text) == len);
	snprintf(got_text, sizeof(got_text), "%s", text ?: "");
	record(outcome, len);
}

TEST_F_TIMEOUT(call, questions, 200)
{
	char text[PATH_MAX];
	struct statfs fs;
	struct stat st;

#define DIGEST(call) ((call) ?: (ssize_t)st.st_mode << 32 | st.st_size)
	SAME(DIGEST(stat(name, &st)), AWAIT(fin_fs_stat(loop, name, keep_stat, &waited)));
	SAME(DIGEST(lstat(name, &st)), AWAIT(fin_fs_lstat(loop, name, keep_stat, &waited)));
	SAME_ON_FD(DIGEST(fstat(fd, &st)), fin_fs_fstat(loop, fd, keep_stat, &waited));
	SAME(statfs(name, &fs) ?: (ssize_t)(fs.f_type ^ fs.f_namelen),
	     AWAIT(fin_fs_statfs(loop, name, keep_statfs, &waited)));
	SAME(readlink(name, text, sizeof(text)),
	     AWAIT(fin_fs_readlink(loop, name, keep_text, &waited)));
	SAME(realpath(name, text) ? (ssize_t)strlen(text) : -1,
	     AWAIT(fin_fs_realpath(loop, name, keep_text, &waited)));

	make_twin("new");
	MUST(AWAIT(fin_fs_readlink(loop, "new/dangling", keep_text, &waited)));
	EXPECT_STREQ("nowhere", got_text);
	MUST(AWAIT(fin_fs_realpath(loop, "new/directory/../link", keep_text, &waited)));
	EXPECT_STREQ(realpath("new/file", text), got_text);
}

TEST_F(call, offsets_and_sizes_over_4_gib_are_not_cut)
{
	const int64_t far = (int64_t)5 << 30;
	int fd = own(open("large", O_RDWR | O_CREAT, 0600)), copy;
	char buf[4] = { 0 };

	EXPECT_EQ(3, AWAIT(fin_fs_write(loop, fd, "far", 3, far, DONE)));
	EXPECT_EQ(0, AWAIT(fin_fs_fallocate(loop, fd, 0, far + 4096, 4096, DONE)));
	MUST(AWAIT(fin_fs_fstat(loop, fd, keep_stat, &waited)));
	EXPECT_EQ(far + 8192, got_stat.stx_size);
	EXPECT_EQ(0, AWAIT(fin_fs_ftruncate(loop, fd, far + 2, DONE)));

	EXPECT_EQ(far + 2, AWAIT(fin_fs_copy(loop, "large", "copy", 0, DONE)));
	copy = own(open("copy", O_RDONLY));
	EXPECT_EQ(2, AWAIT(fin_fs_read(loop, copy, buf, 3, far, DONE)));
	EXPECT_STREQ("fa", buf);
}

TEST_F(call, direct_io_wants_what_the_system_call_wants)
{
	static _Alignas(4096) char out[8192], in[8192];
	int fd = AWAIT(fin_fs_open(loop, "direct", O_RDWR | O_CREAT | O_DIRECT, 0600, DONE));
	ssize_t misaligned;

	if (fd == -EINVAL)
		SKIP(return, "the file system of /tmp has no O_DIRECT");
	pattern_fill(out, sizeof(out), 0);
	EXPECT_EQ(4096, AWAIT(fin_fs_write(loop, own(fd), out, 4096, 0, DONE)));
	EXPECT_EQ(8192, AWAIT(fin_fs_write(loop, fd, out, 8192, 4096, DONE)));
	EXPECT_EQ(8192, AWAIT(fin_fs_read(loop, fd, in, 8192, 4096, DONE)));
	EXPECT_TRUE(pattern_matches(in, 8192, 0));
	for (size_t at = 0; at < 8192; at += 4096)
		MUST(AWAIT(fin_fs_write(loop, fd, out + at, 4096, FIN_POSITION, DONE)));
	MUST(lseek(fd, 0, SEEK_SET));
	memset(in, 0, sizeof(in));
	for (size_t at = 0; at < 8192; at += 4096)
		MUST(AWAIT(fin_fs_read(loop, fd, in + at, 4096, FIN_POSITION, DONE)));
	EXPECT_TRUE(pattern_matches(in, 8192, 0));
	misaligned = pread(fd, in, 100, 4097) < 0 ? -errno : 100;
	EXPECT_EQ(misaligned, AWAIT(fin_fs_read(loop, fd, in, 100, 4097, DONE)));
}

TEST_F(call, a_full_disk_gives_a_short_write_then_enospc_and_destroys_nothing)
{
	static char large[256 << 10];
	struct outcome lost = { 0 };
	struct fin_log *log;
	char old[8];
	int fd;

	if (!enter_namespace(CLONE_NEWNS))
		SKIP(return, "needs a mount namespace: %s", strerror(errno));
	/* Fails on the initial RAM disk, which shares with nobody. */
	mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL);
	MUST(mkdir("disk", 0755));
	MUST(mount("none", "disk", "tmpfs", 0, "size=128k"));
	file_write("disk/kept", "old", 3);
	file_write("source", memset(large, 1, sizeof(large)), sizeof(large));

	fd = MUST(open("disk/filler", O_WRONLY | O_CREAT, 0600));
	EXPECT_LT(MUST(AWAIT(fin_fs_write(loop, fd, large, sizeof(large), 0, DONE))),
		  sizeof(large));
	EXPECT_EQ(-ENOSPC, AWAIT(fin_fs_write(loop, fd, large, 1, sizeof(large), DONE)));
	EXPECT_EQ(-ENOSPC, AWAIT(fin_fs_fallocate(loop, fd, 0, 0, sizeof(large), DONE)));
	EXPECT_EQ(-ENOSPC, AWAIT(fin_fs_copy(loop, "source", "disk/copy", 0, DONE)));
	EXPECT_EQ(-ENOSPC, AWAIT(fin_fs_write_file(loop, "disk/kept", "new", 3, 0644, DONE)));
	file_read("disk/kept", old, sizeof(old));
	EXPECT_STREQ("old", old);
	EXPECT_EQ(2, count_entries("disk"));

	MUST(fin_log_new(loop, &log, FIN_OPTS(fin_log_opts, .on_error = record, .ctx = &lost)));
	fin_log_open(log, "disk/log", NULL, NULL);
	fin_log_write(log, "line", 4);
	EXPECT_EQ(-ENOSPC, AWAIT(fin_log_flush(log, false, DONE)));
	EXPECT_EQ(-ENOSPC, lost.result);
	MUST(ftruncate(fd, 0));
	fin_log_write(log, "line", 4);
	EXPECT_EQ(0, AWAIT(fin_log_flush(log, false, DONE)));
	close(fd);
	MUST(umount2("disk", MNT_DETACH));
}

TEST_F(call, open_beneath_takes_the_current_directory_as_a_descriptor)
{
	file_write("here", "", 0);
	own((int)AWAIT(fin_fs_open_beneath(loop, AT_FDCWD, "here", O_RDONLY, 0, record, &waited)));
	EXPECT_EQ(-EXDEV,
		  AWAIT(fin_fs_open_beneath(loop, AT_FDCWD, "..", O_RDONLY, 0, record, &waited)));
}

TEST_HARNESS_MAIN
