// SPDX-License-Identifier: MIT
/*
 * One stack of spare blocks for each class of size, above the slabs that the blocks are cut from.
 * What a burst leaves behind is returned to the system once it has gone unused for a while.
 */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "util/block.h"
#include "util/macros.h"

#define MIN_SIZE ((size_t)1 << BLOCK_MIN_SHIFT)
#define MAX_SIZE ((size_t)1 << BLOCK_MAX_SHIFT)

/* However small a block is, it may be all that keeps its page. */
#define MIN_COST 4096

/* While more than this is spare, a new block takes the place of some. */
#define MAX_SPARE_BYTES ((size_t)64 << 20)

/* The most that stays spare while no trim can come. */
#define MAX_RESTING_BYTES ((size_t)16 << 20)

/* One step of a trim frees blocks of this cost, and gives back this much: about a millisecond. */
#define STEP_FREED_BYTES ((size_t)16 << 20)
#define STEP_SWEPT_BYTES ((size_t)4 << 20)

struct block {
	struct block *next;
	uint32_t class;
	uint32_t slab_offset;
	max_align_t data[];
};

/* ASan and LeakSanitizer define this. They see only malloc()'s memory, so blocks come from there. */
void __lsan_do_leak_check(void) __attribute__((weak));

/*
 * Tests that link the archive define this, to count blocks and refuse them as they do with malloc().
 * It gets the size of each new block, and the negated size of each freed one.
 */
bool finloop_charge_block(ptrdiff_t size) __attribute__((weak, visibility("hidden")));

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

static size_t whole_size_of(unsigned int class)
{
	return sizeof(struct block) + size_of(class);
}

static struct block *pop_spare(struct block_cache *cache, struct block_class *class)
{
	struct block *block = class->spare;

	class->spare = block->next;
	class->nr_unused = min_size(class->nr_unused, --class->nr_spare);
	cache->spare_bytes -= class->cost;
	return block;
}

static void free_spare(struct block_cache *cache, struct block_class *class)
{
	struct block *block;

	class->nr_unused -= !!class->nr_unused;
	block = pop_spare(cache, class);
	if (__lsan_do_leak_check) {
		free(block);
		return;
	}
	if (finloop_charge_block)
		finloop_charge_block(-(ptrdiff_t)whole_size_of(block->class));
	slab_put(&cache->sweeper, block, block->slab_offset);
}

/* Free @bytes of spare blocks, largest first. */
static void free_spares(struct block_cache *cache, size_t bytes)
{
	size_t kept_bytes = cache->spare_bytes - min_size(bytes, cache->spare_bytes);

	for (unsigned int i = BLOCK_CLASSES; i--;) {
		while (cache->classes[i].spare && cache->spare_bytes > kept_bytes)
			free_spare(cache, &cache->classes[i]);
	}
}

static size_t unused_bytes(const struct block_cache *cache)
{
	size_t bytes = 0;

	for (unsigned int i = 0; i < BLOCK_CLASSES; i++)
		bytes += cache->classes[i].nr_unused * cache->classes[i].cost;
	return bytes;
}

/* Returns false if some are left for the next step. */
static bool free_unused(struct block_cache *cache)
{
	size_t before = cache->spare_bytes;

	for (unsigned int i = BLOCK_CLASSES; i--;) {
		while (cache->classes[i].nr_unused) {
			if (before - cache->spare_bytes >= STEP_FREED_BYTES)
				return false;
			free_spare(cache, &cache->classes[i]);
		}
	}
	return true;
}

/*
 * Take one step in giving back what has not been needed since the last trim ended. The sweep comes
 * last, when the free pages form the longest runs.
 */
void block_cache_trim(struct block_cache *cache)
{
	if (cache->is_trimming || cache->sweeper.first || unused_bytes(cache) > BLOCK_KEPT_BYTES) {
		cache->is_trimming = true;
		if (!free_unused(cache))
			return;
		slab_sweep(&cache->sweeper, STEP_SWEPT_BYTES);
		if (cache->sweeper.first)
			return;
		cache->is_trimming = false;
	}
	for (unsigned int i = 0; i < BLOCK_CLASSES; i++)
		cache->classes[i].nr_unused = cache->classes[i].nr_spare;
}

static struct block *cut_block(struct block_cache *cache, unsigned int class)
{
	size_t size = whole_size_of(class);
	struct block *block;
	uint32_t offset;

	if (finloop_charge_block && !finloop_charge_block((ptrdiff_t)size))
		return NULL;
	block = slab_get(&cache->slabs[class], size, &offset);
	if (!block) {
		block_cache_free(cache);
		block = slab_get(&cache->slabs[class], size, &offset);
	}
	if (block)
		block->slab_offset = offset;
	else if (finloop_charge_block)
		finloop_charge_block(-(ptrdiff_t)size);
	return block;
}

/* It is not inlined, so that block_get() need not save registers when it has a spare block. */
static __attribute__((noinline)) void *new_block(struct block_cache *cache, size_t size)
{
	unsigned int class = class_of(size);
	struct block *block;

	if (cache->spare_bytes > MAX_SPARE_BYTES) {
		free_spares(cache, size);
		/* The last block that was freed has overshot, but the sweep stays in proportion. */
		slab_sweep(&cache->sweeper, 2 * size);
	}
	block = __lsan_do_leak_check ? malloc(whole_size_of(class)) : cut_block(cache, class);
	if (!block)
		return NULL;
	block->class = class;
	cache->classes[class].cost = size_of(class) < MIN_COST ? MIN_COST : size_of(class);
	ASAN_POISON_MEMORY_REGION((char *)block->data + size, size_of(class) - size);
	return block->data;
}

void *block_get(struct block_cache *cache, size_t size)
{
	struct block_class *class;
	struct block *block;

	if (size > MAX_SIZE)
		return NULL;
	class = &cache->classes[class_of(size)];
	if (!class->spare)
		return new_block(cache, size);
	block = pop_spare(cache, class);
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
	struct block_class *class;
	struct block *block;

	if (!data)
		return;
	block = container_of(data, struct block, data);
	class = &cache->classes[block->class];
	ASAN_POISON_MEMORY_REGION(data, size_of(block->class));
	block->next = class->spare;
	class->spare = block;
	class->nr_spare++;
	cache->spare_bytes += class->cost;
}

/* For an owner that has nothing to do, and may not call block_cache_trim() for a long time. */
void block_cache_rest(struct block_cache *cache)
{
	if (cache->spare_bytes > MAX_RESTING_BYTES)
		free_spares(cache, cache->spare_bytes - MAX_RESTING_BYTES);
	slab_sweep(&cache->sweeper, SIZE_MAX);
}

/* Give back all that is spare, at once. The cache can still be used. */
void block_cache_free(struct block_cache *cache)
{
	free_spares(cache, SIZE_MAX);
	slab_sweep(&cache->sweeper, SIZE_MAX);
}
