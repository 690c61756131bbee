// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "io/buffer_pool.h"

static size_t mapped_size(const struct buffer_pool *pool)
{
	return pool->count * ((size_t)pool->size + BUFFER_GAP);
}

void buffer_pool_init(struct buffer_pool *pool, uint32_t count, uint32_t size)
{
	*pool = (struct buffer_pool){ .size = size, .count = count };
}

/* The pool is empty until the first call. Even then, a buffer takes no memory until it is used. */
int buffer_pool_map(struct buffer_pool *pool)
{
	char *memory;

	if (pool->memory)
		return 0;
	pool->free_ids = calloc(pool->count, sizeof(*pool->free_ids));
	if (!pool->free_ids)
		return -ENOMEM;
	memory = mmap(NULL, mapped_size(pool), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
		      -1, 0);
	if (memory == MAP_FAILED) {
		free(pool->free_ids);
		return -ENOMEM;
	}
	pool->memory = memory;
	for (uint32_t id = pool->count; id--;)
		buffer_pool_put(pool, id);
	return 0;
}

void buffer_pool_free(struct buffer_pool *pool)
{
	if (!pool->memory)
		return;
	munmap(pool->memory, mapped_size(pool));
	free(pool->free_ids);
}
