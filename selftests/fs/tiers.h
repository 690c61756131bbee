/* SPDX-License-Identifier: GPL-2.0 */
/* Where the loop has run its file calls, and the facts about the machine that decide it. */
#ifndef SELFTESTS_FS_TIERS_H
#define SELFTESTS_FS_TIERS_H

#include <linux/magic.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "rig.h"

#ifndef SYS_cachestat
#define SYS_cachestat 451
#endif

static inline struct fin_loop_stats statistics(void)
{
	struct fin_loop_stats stats = { .size = sizeof(stats) };

	fin_loop_get_stats(loop, &stats);
	return stats;
}

/* How many calls have been given to a tier, whether or not they have ended. */
static inline uint64_t calls_placed(void)
{
	struct fin_loop_stats stats = statistics();

	return stats.file_calls_inline + stats.file_calls_on_ring + stats.file_calls_on_workers;
}

static inline bool is_on_ring(void)
{
	return strcmp(fin_loop_engine(loop), "epoll") != 0;
}

static inline long fs_type(void)
{
	struct statfs fs;

	MUST(statfs(".", &fs));
	return fs.f_type;
}

static inline bool is_on_disk(void)
{
	return fs_type() == EXT4_SUPER_MAGIC || fs_type() == XFS_SUPER_MAGIC;
}

static inline bool has_cachestat(void)
{
	return syscall(SYS_cachestat, -1, NULL, NULL, 0) < 0 && errno == EBADF;
}

#endif
