// SPDX-License-Identifier: MIT
/*
 * One stack of spare blocks for each class of size. Larger blocks go straight back to malloc(). What
 * a burst leaves behind is returned to the system once it has gone unused for a while.
 */
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "util/block.h"
#include "util/macros.h"

#define MIN_SIZE ((size_t)1 << BLOCK_MIN_SHIFT)
#define MAX_SIZE ((size_t)1 << BLOCK_MAX_SHIFT)

/* The most that is kept during a burst. */
#define MAX_SPARE_BYTES ((size_t)16 << 20)

struct block {
	struct block *next;
	size_t size;
	max_align_t data[];
};

static unsigned int class_of(size_t size)
{
	unsigned int shift;

	if (size <= MIN_SIZE)
		return 0;
	shift = 63 - __builtin_clzll(size - 1);
	return 1 + 4 * (shift - BLOCK_MIN_SHIFT) + ((size - 1) >> (shift - 2) & 3);
}

static size_t size_of(unsigned int class)
{
	return class ? (MIN_SIZE / 4 << (class - 1) / 4) * (5 + (class - 1) % 4) : MIN_SIZE;
}

static struct block *pop_spare(struct block_cache *cache, unsigned int class)
{
	struct block *block = cache->spare[class];

	cache->spare[class] = block->next;
	cache->spare_bytes -= block->size;
	if (cache->least_spare_bytes > cache->spare_bytes)
		cache->least_spare_bytes = cache->spare_bytes;
	return block;
}

/* Largest first. */
static void free_spares(struct block_cache *cache, size_t kept_bytes)
{
	for (unsigned int class = BLOCK_CLASSES; class --;) {
		while (cache->spare[class] && cache->spare_bytes > kept_bytes)
			free(pop_spare(cache, class));
	}
}

/*
 * Free what has not been needed since the last call. Freed memory goes back to the system only from
 * the top of the heap, unless malloc is asked.
 */
void block_cache_trim(struct block_cache *cache)
{
	if (cache->least_spare_bytes > BLOCK_KEPT_BYTES) {
		free_spares(cache, cache->spare_bytes - cache->least_spare_bytes);
		malloc_trim(0);
	}
	cache->least_spare_bytes = cache->spare_bytes;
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

	if (size > MAX_SIZE)
		block = new_block(size);
	else if (!cache->spare[class])
		block = new_block(size_of(class));
	else
		block = pop_spare(cache, class);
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
	free_spares(cache, 0);
}
