// SPDX-License-Identifier: MIT
/* A queue of bytes, in chunks. Small pieces share one, so its memory is in proportion to its bytes. */
#include "http/h2/h2.h"

#define MIN_CHUNK 960
#define MAX_CHUNK (64 << 10)

static struct chunk *add_chunk(struct fin_loop *loop, struct byte_queue *queue, size_t capacity)
{
	struct chunk *chunk = fin_block_get(loop, sizeof(*chunk) + capacity);

	if (!chunk)
		return NULL;
	*chunk = (struct chunk){ .capacity = capacity, .data = chunk->space };
	*(queue->last ? &queue->last->next : &queue->first) = chunk;
	queue->last = chunk;
	return chunk;
}

/* Returns 0; or -ENOMEM, and then a part may have been added. */
int queue_append(struct fin_loop *loop, struct byte_queue *queue, const void *data, size_t len)
{
	while (len) {
		struct chunk *chunk = queue->last;
		size_t part;

		if (!chunk || chunk->end == chunk->capacity)
			chunk = add_chunk(loop, queue,
					  len < MIN_CHUNK ? MIN_CHUNK : min_size(len, MAX_CHUNK));
		if (!chunk)
			return -ENOMEM;
		part = min_size(len, chunk->capacity - chunk->end);
		memcpy(chunk->data + chunk->end, data, part);
		chunk->end += part;
		queue->len += part;
		data = (const char *)data + part;
		len -= part;
	}
	return 0;
}

/* Returns 0, and has then taken *@block and set it to NULL; or -ENOMEM. */
int queue_append_block(struct fin_loop *loop, struct byte_queue *queue, char **block, size_t len)
{
	struct chunk *chunk = add_chunk(loop, queue, 0);

	if (!chunk)
		return -ENOMEM;
	*chunk = (struct chunk){ .end = len, .capacity = len, .data = *block };
	*block = NULL;
	queue->len += len;
	return 0;
}

void chunk_free(struct fin_loop *loop, struct chunk *chunk)
{
	if (chunk->data != chunk->space)
		fin_block_put(loop, chunk->data);
	fin_block_put(loop, chunk);
}

/* Returns the first chunk, which the caller frees; or NULL. */
struct chunk *queue_pop(struct byte_queue *queue)
{
	struct chunk *chunk = queue->first;

	if (!chunk)
		return NULL;
	queue->first = chunk->next;
	if (!queue->first)
		queue->last = NULL;
	queue->len -= chunk->end - chunk->start;
	return chunk;
}

/* Take out the first @len bytes, which the queue must have. */
void queue_move(struct fin_loop *loop, struct byte_queue *queue, char *to, size_t len)
{
	while (len) {
		struct chunk *chunk = queue->first;
		size_t part = min_size(len, chunk->end - chunk->start);

		to = mempcpy(to, chunk->data + chunk->start, part);
		chunk->start += part;
		queue->len -= part;
		len -= part;
		if (chunk->start == chunk->end)
			chunk_free(loop, queue_pop(queue));
	}
}

void queue_free(struct fin_loop *loop, struct byte_queue *queue)
{
	while (queue->first)
		chunk_free(loop, queue_pop(queue));
}
