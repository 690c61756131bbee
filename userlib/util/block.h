/* SPDX-License-Identifier: MIT */
/* Short-lived memory that a loop recycles, so that its steady state allocates nothing. */
#ifndef UTIL_BLOCK_H
#define UTIL_BLOCK_H

#include <stdbool.h>
#include <stddef.h>

#include "util/slab.h"

/* For memory that is recycled. Debian's clang has the header in a package of its own. */
#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size)   ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
#endif

#define BLOCK_MIN_SHIFT 6
#define BLOCK_MAX_SHIFT 40

/* The smallest size, and then four for each doubling. */
#define BLOCK_CLASSES (1 + 4 * (BLOCK_MAX_SHIFT - BLOCK_MIN_SHIFT))

/* This much may stay unused for ever. */
#define BLOCK_KEPT_BYTES ((size_t)1 << 20)

struct block;

struct block_class {
	struct block *spare;
	size_t nr_spare;
	size_t nr_unused; /* The least that nr_spare has been since the last trim. */
	size_t cost;	  /* The memory that a spare block keeps from the system. */
};

struct block_cache {
	size_t spare_bytes; /* The sum of the spare blocks' costs. */
	bool is_trimming;   /* A trim has more steps to take, and the next should come at once. */
	struct slab_sweeper sweeper;
	struct block_class classes[BLOCK_CLASSES];
	struct slab_set slabs[BLOCK_CLASSES];
};

void *block_get(struct block_cache *cache, size_t size);
void *block_copy(struct block_cache *cache, const void *data, size_t size);
void block_put(struct block_cache *cache, void *data);
void block_cache_trim(struct block_cache *cache);
void block_cache_rest(struct block_cache *cache);
void block_cache_free(struct block_cache *cache);

/* While this is true, the cache's owner calls block_cache_trim() now and then. */
static inline bool block_cache_has_surplus(const struct block_cache *cache)
{
	return cache->spare_bytes > BLOCK_KEPT_BYTES || cache->is_trimming || cache->sweeper.first;
}

#endif
