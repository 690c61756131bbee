/* SPDX-License-Identifier: GPL-2.0 */
/* liburing with nothing around it, set up as fast as it goes. */
#ifndef BENCH_RING_H
#define BENCH_RING_H

#include <liburing.h>

#include "bench.h"

static struct io_uring ring;

static inline void ring_open(void)
{
	struct io_uring_params params = {
		.flags = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN |
			 IORING_SETUP_CQSIZE,
		.cq_entries = 32768,
	};

	must(io_uring_queue_init_params(1024, &ring, &params));
	must(io_uring_register_ring_fd(&ring));
}

static inline struct io_uring_sqe *next_sqe(void)
{
	if (!io_uring_sq_space_left(&ring))
		must(io_uring_submit(&ring));
	return io_uring_get_sqe(&ring);
}

static inline void ring_iterate(void (*complete)(const struct io_uring_cqe *cqe))
{
	int result = io_uring_submit_and_wait(&ring, 1);
	unsigned int head, seen = 0;
	struct io_uring_cqe *cqe;

	must(result == -EINTR ? 0 : result);
	io_uring_for_each_cqe(&ring, head, cqe)
	{
		complete(cqe);
		seen++;
	}
	io_uring_cq_advance(&ring, seen);
}

#endif
