/* SPDX-License-Identifier: MIT */
/* Short-lived memory that a loop recycles, so that its steady state allocates nothing. */
#ifndef UTIL_BLOCK_H
#define UTIL_BLOCK_H

#include <stdbool.h>
#include <stddef.h>

/* For memory that is recycled. Debian's clang has the header in a package of its own. */
#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size)   ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
#endif

#define BLOCK_MIN_SHIFT 6
#define BLOCK_MAX_SHIFT 18

/* The smallest size, and then four for each doubling. */
#define BLOCK_CLASSES (1 + 4 * (BLOCK_MAX_SHIFT - BLOCK_MIN_SHIFT))

/* This much may stay unused for ever. */
#define BLOCK_KEPT_BYTES ((size_t)1 << 20)

struct block;

struct block_cache {
	struct block *spare[BLOCK_CLASSES];
	size_t spare_bytes;
	size_t least_spare_bytes; /* Since the last trim. This much has not been needed. */
};

void *block_get(struct block_cache *cache, size_t size);
void *block_copy(struct block_cache *cache, const void *data, size_t size);
void block_put(struct block_cache *cache, void *data);
void block_cache_trim(struct block_cache *cache);
void block_cache_free(struct block_cache *cache);

/* While this is true, the cache's owner calls block_cache_trim() now and then. */
static inline bool block_cache_has_surplus(const struct block_cache *cache)
{
	return cache->spare_bytes > BLOCK_KEPT_BYTES;
}

#endif
