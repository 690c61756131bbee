/* SPDX-License-Identifier: MIT */
/*
 * The receive buffers that all of a loop's streams share. An engine lends one only once input has
 * arrived, so an idle connection holds none. The free ones form a stack, so that the same few are
 * used again while they are in the CPU's cache.
 */
#ifndef IO_BUFFER_POOL_H
#define IO_BUFFER_POOL_H

#include <stddef.h>
#include <stdint.h>

/* The gap after each buffer keeps their first bytes from all competing for one cache set. */
#define BUFFER_GAP 64

struct buffer_pool {
	char *memory;
	uint32_t size;	/* Of each buffer. */
	uint32_t count; /* A power of two. */
	uint32_t nr_free;
	uint16_t *free_ids;
};

void buffer_pool_init(struct buffer_pool *pool, uint32_t count, uint32_t size);
int buffer_pool_map(struct buffer_pool *pool);
void buffer_pool_free(struct buffer_pool *pool);

static inline char *buffer_pool_address(const struct buffer_pool *pool, uint16_t id)
{
	return pool->memory + id * ((size_t)pool->size + BUFFER_GAP);
}

/* There must be a free one. */
static inline uint16_t buffer_pool_get(struct buffer_pool *pool)
{
	return pool->free_ids[--pool->nr_free];
}

static inline void buffer_pool_put(struct buffer_pool *pool, uint16_t id)
{
	pool->free_ids[pool->nr_free++] = id;
}

#endif
