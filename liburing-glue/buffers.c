// SPDX-License-Identifier: MIT
/* Receive buffers that the kernel picks from, and the receives that found none left. */
#include <errno.h>
#include <sys/mman.h>

#include "ring.h"

int ring_buffers_map(struct ring *ring, uint32_t count, uint32_t size)
{
	struct ring_buffers *buffers = &ring->buffers;
	size_t ring_size = count * sizeof(struct io_uring_buf);

	*buffers =
		(struct ring_buffers){ .stride = size + BUFFER_GAP, .size = size, .count = count };
	buffers->mapped = ring_size + count * buffers->stride;
	buffers->ring = mmap(NULL, buffers->mapped, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (buffers->ring == MAP_FAILED)
		return -errno;
	buffers->base = (char *)buffers->ring + ring_size;
	for (uint32_t id = 0; id < count; id++)
		ring_put_buffer(&ring->engine, buffers->base + id * buffers->stride);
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
	ring->buffers.available--;
	return ring->buffers.base + id * ring->buffers.stride;
}

void ring_put_buffer(struct engine *engine, void *buffer)
{
	struct ring_buffers *buffers = &to_ring(engine)->buffers;
	size_t id = (size_t)((char *)buffer - buffers->base) / buffers->stride;

	io_uring_buf_ring_add(buffers->ring, buffer, buffers->size, id,
			      io_uring_buf_ring_mask(buffers->count), 0);
	io_uring_buf_ring_advance(buffers->ring, 1);
	buffers->available++;
}

/* One parked receive for each free buffer, oldest first, and ahead of those that had a turn. */
void ring_unpark(struct ring *ring)
{
	struct list turn;

	list_init(&turn);
	for (uint32_t n = ring->buffers.available; n && !list_empty(&ring->parked); n--)
		list_append(&turn, list_pop(&ring->parked));
	list_splice(&ring->queued, &turn);
}
