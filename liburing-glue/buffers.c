// SPDX-License-Identifier: MIT
/*
 * Providing receive buffers to the kernel, and the receives that found none left. The kernel uses
 * the buffers that it has in rotation, so it is given only as many as it has been needing: that few
 * stay in the CPU's cache.
 */
#include <sys/mman.h>

#include "ring.h"

#define LEAST_WINDOW	64
#define WAITS_TO_SHRINK 1024

static size_t queue_size(const struct ring *ring)
{
	return ring->engine.buffers->count * sizeof(struct io_uring_buf);
}

int ring_buffers_map(struct ring *ring)
{
	ring->provided.queue = mmap(NULL, queue_size(ring), PROT_READ | PROT_WRITE,
				    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	ring->provided.window = LEAST_WINDOW;
	return ring->provided.queue == MAP_FAILED ? -errno : 0;
}

int ring_buffers_register(struct ring *ring)
{
	struct io_uring_buf_reg reg = {
		.ring_addr = (uintptr_t)ring->provided.queue,
		.ring_entries = ring->engine.buffers->count,
		.bgid = RING_BUFFER_GROUP,
	};

	return io_uring_register_buf_ring(&ring->uring, &reg, 0);
}

void ring_buffers_unmap(struct ring *ring)
{
	munmap(ring->provided.queue, queue_size(ring));
}

/* A receive has found no buffer. Each of those that did so together widens the window a little. */
void ring_note_shortage(struct ring *ring)
{
	ring->provided.window += ring->provided.window < ring->engine.buffers->count;
	ring->provided.waits_since_shortage = 0;
}

/* Queue one starved receive for each buffer, oldest first, and ahead of all other ios. */
static void requeue_starved(struct ring *ring)
{
	struct list batch;

	list_init(&batch);
	for (uint32_t n = ring->provided.count; n && !list_empty(&ring->starved); n--)
		list_append(&batch, list_pop(&ring->starved));
	list_prepend_all(&ring->queued, &batch);
}

/* Call this before each wait. */
void ring_provide(struct ring *ring)
{
	struct buffer_pool *pool = ring->engine.buffers;
	struct provided_buffers *provided = &ring->provided;
	int added = 0;

	if (++provided->waits_since_shortage % WAITS_TO_SHRINK == 0 &&
	    provided->window > LEAST_WINDOW)
		provided->window -= provided->window / 8;
	for (; pool->nr_free && provided->count < provided->window; provided->count++) {
		uint16_t id = buffer_pool_get(pool);

		io_uring_buf_ring_add(provided->queue, buffer_pool_address(pool, id), pool->size,
				      id, io_uring_buf_ring_mask(pool->count), added++);
	}
	if (added)
		io_uring_buf_ring_advance(provided->queue, added);
	requeue_starved(ring);
}
