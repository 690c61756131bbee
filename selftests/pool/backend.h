/* SPDX-License-Identifier: GPL-2.0 */
/* The pool's fixture: a pool under each watcher, a backend of plain sockets, and a frozen clock. */
#ifndef SELFTESTS_POOL_BACKEND_H
#define SELFTESTS_POOL_BACKEND_H

#include <netinet/tcp.h>

#include "fast_forward.h"
#include "module.h"
#include "private_port.h"

static struct fin_pool *pool;
static struct fin_route *route;
static struct fin_addr backend_addr;
static char target[FIN_ADDR_TEXT_MAX];
static int backend;
static bool learning;

static inline struct fin_route *route_with_key(const char *key)
{
	struct fin_route *result;

	MUST(fin_pool_route(pool, &result, target, key));
	return result;
}

static inline void reopen_pool(const struct fin_pool_opts *opts)
{
	struct fin_pool_opts chosen = opts ? *opts :
					     (struct fin_pool_opts){ .size = sizeof(chosen) };

	/* Tests close connections at once, and the pool would take that for a timeout. */
	if (!learning)
		chosen.flags |= FIN_POOL_NO_LEARNING;
	fin_close(pool);
	MUST(fin_pool_new(loop, &pool, &chosen));
	route = route_with_key(NULL);
}

FIXTURE(pool){};

FIXTURE_VARIANT(pool)
{
	const char *watcher;
};

FIXTURE_VARIANT_ADD(pool, poll){ "poll" };
FIXTURE_VARIANT_ADD(pool, finwatch){ "finwatch" };

FIXTURE_SETUP(pool)
{
	setenv("FINLOOP_WATCHER", variant->watcher, 1);
	freeze_clock();
	rig_setup();
	backend = peer_listen(&backend_addr, private_address("127.0.0.1"));
	fin_addr_format(&backend_addr, target);
	reopen_pool(NULL);
}

FIXTURE_TEARDOWN(pool)
{
	close(backend);
	thaw_clock();
	rig_teardown();
}

static inline struct fin_pool_stats stats(void)
{
	struct fin_pool_stats result = { .size = sizeof(result) };

	fin_pool_get_stats(pool, &result);
	return result;
}

static inline uint64_t closed_for(enum fin_close_reason reason)
{
	struct fin_pool_stats statistics = stats();

	return statistics.closed[reason];
}

static inline uint64_t reaped(void)
{
	return closed_for(FIN_CLOSED_FIN) + closed_for(FIN_CLOSED_RESET) +
	       closed_for(FIN_CLOSED_STRAY);
}

static inline fin_op start_acquire(struct fin_route *from, struct outcome *outcome)
{
	return fin_pool_acquire(from, NULL, record_stream, outcome);
}

static inline struct fin_stream *acquire(struct fin_route *from)
{
	MUST(AWAIT(start_acquire(from, &waited)));
	return waited.stream;
}

/* Call this before moving the clock, which would make a connect in flight look slow. */
static inline void await_connects(void)
{
	RUN_UNTIL(!stats().connecting);
}

/* The backend's end of the oldest connection that it has not taken yet. */
static inline int backend_accept(void)
{
	CHECK(await_readable(backend));
	return MUST(accept4(backend, NULL, NULL, SOCK_CLOEXEC));
}

/* Leave @count idle connections, with their descriptors in @fds and their far ends in @peers. */
static inline void make_idle(int count, int fds[], int peers[])
{
	struct fin_stream *streams[400];

	for (int i = 0; i < count; i++) {
		streams[i] = acquire(route);
		fds[i] = fin_stream_fd(streams[i]);
		peers[i] = backend_accept();
	}
	for (int i = 0; i < count; i++)
		fin_pool_release(streams[i]);
	run_iterations(1);
}

/* Close an idle connection after @idle_ns. That is real time, since the module dates the FIN. */
static inline void time_out_idle(int peer, uint64_t idle_ns)
{
	uint64_t before = closed_for(FIN_CLOSED_FIN);

	use_real_clock();
	run_for(idle_ns);
	close(peer);
	RUN_UNTIL(closed_for(FIN_CLOSED_FIN) > before);
	freeze_clock();
}

/* From now on the backend drops every SYN. */
static inline void backend_go_silent(void)
{
	MUST(listen(backend, 0));
	own(peer_connect(&backend_addr));
	CHECK(await_readable(backend));
}

#endif
