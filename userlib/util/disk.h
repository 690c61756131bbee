/* SPDX-License-Identifier: MIT */
/* What stands between a read and a disk: the page cache, and the queue of requests. */
#ifndef UTIL_DISK_H
#define UTIL_DISK_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef SYS_cachestat
#define SYS_cachestat 451
#endif

/* The reads in flight whose pages were not all cached. A process's loops share the disks' queues. */
extern atomic_uint nr_misses;

unsigned int disk_queue_length(unsigned int major, unsigned int minor);

/* The kernel's struct cachestat. */
struct page_counts {
	uint64_t cached;
	uint64_t dirty;
	uint64_t others[3];
};

/* Returns false before Linux 6.5, and for a user who neither owns the file nor may write it. */
static inline bool count_pages(int fd, uint64_t offset, uint64_t len, struct page_counts *counts)
{
	const uint64_t range[] = { offset, len };

	*counts = (struct page_counts){ 0 };
	return !syscall(SYS_cachestat, fd, range, counts, 0);
}

#endif
