// SPDX-License-Identifier: MIT
/* One stack of spare blocks for each power of two. Larger blocks go straight back to malloc(). */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "block.h"
#include "list.h"

#define MIN_SIZE ((size_t)1 << BLOCK_MIN_SHIFT)
#define MAX_SIZE ((size_t)1 << BLOCK_MAX_SHIFT)

/* The most that a loop keeps after a burst. */
#define MAX_SPARE_BYTES ((size_t)16 << 20)

struct block {
	struct block *next;
	size_t size;
	max_align_t data[];
};

static unsigned int class_of(size_t size)
{
	return size <= MIN_SIZE ? 0 : 64 - __builtin_clzll(size - 1) - BLOCK_MIN_SHIFT;
}

static struct block *new_block(size_t size)
{
	struct block *block;

	if (size > PTRDIFF_MAX - sizeof(*block))
		return NULL;
	block = malloc(sizeof(*block) + size);
	if (block) {
		block->size = size;
		ASAN_POISON_MEMORY_REGION(block->data, size);
	}
	return block;
}

void *block_get(struct block_cache *cache, size_t size)
{
	unsigned int class = class_of(size);
	struct block *block;

	if (size > MAX_SIZE) {
		block = new_block(size);
	} else if (!cache->spare[class]) {
		block = new_block(MIN_SIZE << class);
	} else {
		block = cache->spare[class];
		cache->spare[class] = block->next;
		cache->spare_bytes -= block->size;
	}
	if (!block)
		return NULL;
	ASAN_UNPOISON_MEMORY_REGION(block->data, size);
	return block->data;
}

void *block_copy(struct block_cache *cache, const void *data, size_t size)
{
	void *copy = block_get(cache, size);

	if (copy && size)
		memcpy(copy, data, size);
	return copy;
}

void block_put(struct block_cache *cache, void *data)
{
	struct block *block;

	if (!data)
		return;
	block = container_of(data, struct block, data);
	if (block->size > MAX_SIZE || cache->spare_bytes + block->size > MAX_SPARE_BYTES) {
		free(block);
		return;
	}
	ASAN_POISON_MEMORY_REGION(data, block->size);
	block->next = cache->spare[class_of(block->size)];
	cache->spare[class_of(block->size)] = block;
	cache->spare_bytes += block->size;
}

void block_cache_free(struct block_cache *cache)
{
	for (unsigned int class = 0; class <= class_of(MAX_SIZE); class ++) {
		while (cache->spare[class]) {
			struct block *block = cache->spare[class];

			cache->spare[class] = block->next;
			free(block);
		}
	}
}
