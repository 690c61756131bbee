// SPDX-License-Identifier: MIT
/*
 * Receive buffers that the kernel picks from, and the receives that found none left. The kernel
 * takes them in turn, so it is given only as many as it has been needing: those stay in the cache.
 */
#include <errno.h>
#include <sys/mman.h>

#include "ring.h"

#define LEAST_WINDOW	64
#define WAITS_TO_SHRINK 1024

int ring_buffers_map(struct ring *ring, uint32_t count, uint32_t size)
{
	struct ring_buffers *buffers = &ring->buffers;
	size_t ring_size = count * (sizeof(struct io_uring_buf) + sizeof(*buffers->spare));

	*buffers =
		(struct ring_buffers){ .stride = size + BUFFER_GAP, .size = size, .count = count };
	buffers->mapped = ring_size + count * buffers->stride;
	buffers->ring = mmap(NULL, buffers->mapped, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (buffers->ring == MAP_FAILED)
		return -errno;
	buffers->base = (char *)buffers->ring + ring_size;
	buffers->spare = (uint16_t *)((struct io_uring_buf *)buffers->ring + count);
	buffers->window = LEAST_WINDOW;
	for (uint32_t id = count; id--;)
		buffers->spare[buffers->nr_spare++] = id;
	return 0;
}

int ring_buffers_register(struct ring *ring)
{
	struct io_uring_buf_reg reg = {
		.ring_addr = (uintptr_t)ring->buffers.ring,
		.ring_entries = ring->buffers.count,
		.bgid = RING_BUFFER_GROUP,
	};

	return io_uring_register_buf_ring(&ring->uring, &reg, 0);
}

void ring_buffers_free(struct ring *ring)
{
	munmap(ring->buffers.ring, ring->buffers.mapped);
}

void *ring_take_buffer(struct ring *ring, uint32_t id)
{
	ring->buffers.provided--;
	return ring->buffers.base + id * ring->buffers.stride;
}

void ring_put_buffer(struct engine *engine, void *buffer)
{
	struct ring_buffers *buffers = &to_ring(engine)->buffers;

	buffers->spare[buffers->nr_spare++] = (size_t)((char *)buffer - buffers->base) /
					      buffers->stride;
}

/* A receive has found none. Each of those that did so together widens the window a little. */
void ring_note_shortage(struct ring *ring)
{
	struct ring_buffers *buffers = &ring->buffers;

	buffers->window += buffers->window < buffers->count;
	buffers->waits_since_shortage = 0;
}

/* One parked receive for each buffer, oldest first, and ahead of those that had a turn. */
static void unpark(struct ring *ring)
{
	struct list turn;

	list_init(&turn);
	for (uint32_t n = ring->buffers.provided; n && !list_empty(&ring->parked); n--)
		list_append(&turn, list_pop(&ring->parked));
	list_splice(&ring->queued, &turn);
}

/* Before each wait. */
void ring_provide(struct ring *ring)
{
	struct ring_buffers *buffers = &ring->buffers;
	int added = 0;

	if (++buffers->waits_since_shortage % WAITS_TO_SHRINK == 0 &&
	    buffers->window > LEAST_WINDOW)
		buffers->window -= buffers->window / 8;
	for (; buffers->nr_spare && buffers->provided < buffers->window; buffers->provided++) {
		uint16_t id = buffers->spare[--buffers->nr_spare];

		io_uring_buf_ring_add(buffers->ring, buffers->base + id * buffers->stride,
				      buffers->size, id, io_uring_buf_ring_mask(buffers->count),
				      added++);
	}
	if (added)
		io_uring_buf_ring_advance(buffers->ring, added);
	unpark(ring);
}
