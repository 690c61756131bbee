// SPDX-License-Identifier: GPL-2.0
/* echo_uring - the ceiling: multishot receives, and each buffer sent back as it is. */
#include "lib/ring.h"

#define BUFFERS	    16384
#define BUFFER_SIZE ((16 << 10) + 64)

enum kind {
	ACCEPT,
	RECEIVE,
	SEND,
};

static _Alignas(4096) struct io_uring_buf entries[BUFFERS];
static char (*buffers)[BUFFER_SIZE];
static unsigned int nr_buffers = 256;

static void give_buffer(unsigned int id)
{
	struct io_uring_buf_ring *provided = (struct io_uring_buf_ring *)entries;

	io_uring_buf_ring_add(provided, buffers[id], BUFFER_SIZE, id,
			      io_uring_buf_ring_mask(BUFFERS), 0);
	io_uring_buf_ring_advance(provided, 1);
}

static void tag(struct io_uring_sqe *sqe, enum kind kind, unsigned int number)
{
	io_uring_sqe_set_data64(sqe, (uint64_t)number << 8 | kind);
}

static void receive(int fd)
{
	struct io_uring_sqe *sqe = next_sqe();

	io_uring_prep_recv_multishot(sqe, fd, NULL, 0, 0);
	sqe->flags |= IOSQE_BUFFER_SELECT;
	sqe->buf_group = 0;
	tag(sqe, RECEIVE, fd);
}

static void received(int fd, const struct io_uring_cqe *cqe)
{
	unsigned int id = cqe->flags >> IORING_CQE_BUFFER_SHIFT;

	if (cqe->res > 0) {
		struct io_uring_sqe *sqe = next_sqe();

		io_uring_prep_send(sqe, fd, buffers[id], cqe->res, MSG_NOSIGNAL | MSG_WAITALL);
		tag(sqe, SEND, id);
	}
	/* Buffers are added only when they run out, so that those in use stay in the cache. */
	if (cqe->res == -ENOBUFS && nr_buffers < BUFFERS)
		give_buffer(nr_buffers++);
	if (cqe->res <= 0 && cqe->res != -ENOBUFS)
		close(fd);
	else if (!(cqe->flags & IORING_CQE_F_MORE))
		receive(fd);
}

static void complete(const struct io_uring_cqe *cqe)
{
	enum kind kind = cqe->user_data & 0xff;
	int number = (int)(cqe->user_data >> 8);

	if (kind == SEND) {
		give_buffer(number);
	} else if (kind == RECEIVE) {
		received(number, cqe);
	} else {
		receive((int)must(cqe->res));
		must(cqe->flags & IORING_CQE_F_MORE ? 0 : -EOVERFLOW);
	}
}

int main(void)
{
	struct io_uring_buf_reg reg = { .ring_addr = (uintptr_t)entries, .ring_entries = BUFFERS };
	struct io_uring_sqe *sqe;

	ring_open();
	buffers = must_have(calloc(BUFFERS, BUFFER_SIZE));
	must(io_uring_register_buf_ring(&ring, &reg, 0));
	for (unsigned int id = 0; id < nr_buffers; id++)
		give_buffer(id);
	sqe = next_sqe();
	io_uring_prep_multishot_accept(sqe, listen_and_announce(), NULL, NULL, 0);
	tag(sqe, ACCEPT, 0);
	for (;;)
		ring_iterate(complete);
}
