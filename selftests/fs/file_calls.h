/* SPDX-License-Identifier: GPL-2.0 */
/* Files to make calls on, and callbacks that keep what the calls return in got and got_stat. */
#ifndef SELFTESTS_FS_FILE_CALLS_H
#define SELFTESTS_FS_FILE_CALLS_H

#include "rig.h"

#define PAGE 4096

static char wanted[1 << 20], got[1 << 20] __attribute__((aligned(PAGE)));
static struct statx got_stat;

static inline void record_stat(void *outcome, const struct statx *st, int error)
{
	if (st)
		got_stat = *st;
	record(outcome, error);
}

static inline void record_contents(void *outcome, const char *data, ssize_t len)
{
	if (data)
		memcpy(got, data, len + 1);
	record(outcome, len);
}

static inline void record_file(void *outcome, const struct statx *st, const char *data, ssize_t len)
{
	CHECK(!st == (len < 0));
	if (st)
		got_stat = *st;
	record_contents(outcome, data, len);
}

/* Give it an access time that no read will change. */
static inline void settle_times(const char *path)
{
	const struct timespec times[] = { { .tv_sec = time(NULL) + 3600 },
					  { .tv_nsec = UTIME_OMIT } };

	MUST(utimensat(AT_FDCWD, path, times, AT_SYMLINK_NOFOLLOW));
}

static inline int make_file(const char *path, size_t len)
{
	pattern_fill(wanted, len, 0);
	file_write(path, wanted, len);
	settle_times(path);
	return own(MUST(open(path, O_RDWR)));
}

/* It drops only those that are clean. */
static inline void drop_pages(int fd)
{
	CHECK(!posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED));
}

static inline ssize_t read_at(int fd, size_t len, int64_t offset)
{
	return AWAIT(fin_fs_read(loop, fd, got, len, offset, record, &waited));
}

#endif
