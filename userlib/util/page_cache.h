/* SPDX-License-Identifier: MIT */
/* Asking the kernel which pages of a file are cached. It has answered since Linux 6.5. */
#ifndef UTIL_PAGE_CACHE_H
#define UTIL_PAGE_CACHE_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef SYS_cachestat
#define SYS_cachestat 451
#endif

/* The kernel's struct cachestat. */
struct page_counts {
	uint64_t cached;
	uint64_t dirty;
	uint64_t others[3];
};

/* Returns false if it will not say, as for a user who neither owns the file nor may write it. */
static inline bool count_pages(int fd, uint64_t offset, uint64_t len, struct page_counts *counts)
{
	const uint64_t range[] = { offset, len };

	*counts = (struct page_counts){ 0 };
	return !syscall(SYS_cachestat, fd, range, counts, 0);
}

#endif
