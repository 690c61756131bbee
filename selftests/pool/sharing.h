/* SPDX-License-Identifier: GPL-2.0 */
/* For the pool's fixture: connections that carry several leases at once. */
#ifndef SELFTESTS_POOL_SHARING_H
#define SELFTESTS_POOL_SHARING_H

#include "backend.h"

static uint32_t max_leases;
/* If this is set, the next connection hangs in its prepare hook. */
static bool next_hangs;
static struct fin_stream *hung;

static inline void prepare_to_share(void *ctx, struct fin_stream *stream)
{
	fin_pool_set_max_leases(stream, max_leases);
	if (next_hangs)
		hung = stream;
	else
		fin_pool_prepared(stream, 0);
	next_hangs = false;
}

static inline void reopen_sharing(uint32_t max, struct fin_pool_opts opts)
{
	max_leases = max;
	opts.size = sizeof(opts);
	opts.prepare = prepare_to_share;
	reopen_pool(&opts);
}

/* Reopen the pool with these options, and with room for @max leases on each connection. */
#define SHARE_BY(max, ...) reopen_sharing(max, (struct fin_pool_opts){ 0, __VA_ARGS__ })

/* Take @count leases, which must all be of one connection. */
static inline struct fin_stream *acquire_times(int count)
{
	struct fin_stream *stream = acquire(route);

	while (--count)
		CHECK(acquire(route) == stream);
	return stream;
}

static inline void release_times(struct fin_stream *stream, int count)
{
	while (count--)
		fin_pool_release(stream);
	run_iterations(2);
}

/* Start an acquire, which must have to wait. */
static inline fin_op start_waiting(struct fin_route *from, struct outcome *outcome)
{
	fin_op op = MUST(start_acquire(from, outcome));

	run_iterations(3);
	CHECK(!outcome->calls);
	return op;
}

#endif
