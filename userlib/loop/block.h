/* SPDX-License-Identifier: MIT */
/* Short-lived memory that a loop recycles, so that its steady state allocates nothing. */
#ifndef LOOP_BLOCK_H
#define LOOP_BLOCK_H

#include <stddef.h>

#include "loop/wheel.h"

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

struct block;

struct block_cache {
	struct block *spare[BLOCK_CLASSES];
	size_t spare_bytes;
	size_t least_spare_bytes; /* Since the last trim. This much has not been needed. */
	struct wheel *wheel;
	struct alarm trim; /* Set while there is more than a little to spare. */
};

void block_cache_init(struct block_cache *cache, struct wheel *wheel);
void *block_get(struct block_cache *cache, size_t size);
void *block_copy(struct block_cache *cache, const void *data, size_t size);
void block_put(struct block_cache *cache, void *data);
void block_cache_free(struct block_cache *cache);

#endif
