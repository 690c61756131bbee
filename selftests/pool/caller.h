/* SPDX-License-Identifier: GPL-2.0 */
/* A fixture on a frozen clock, whose tests run with streams and with foreign connections. */
#ifndef SELFTESTS_POOL_CALLER_H
#define SELFTESTS_POOL_CALLER_H

#include <kselftest_harness.h>

#include "frozen_clock.h"
#include "library.h"

static struct fin_pool *pool;
static struct fin_route *route;
static bool is_foreign;

/* One acquire, and then its lease. */
struct caller {
	struct fin_stream *stream;
	struct fin_conn *conn;
	bool is_served;
	bool was_idle;
	int fd;
};

FIXTURE(pool){};

FIXTURE_VARIANT(pool)
{
	bool is_foreign;
};

FIXTURE_VARIANT_ADD(pool, streams){ false };
FIXTURE_VARIANT_ADD(pool, foreign){ true };

FIXTURE_SETUP(pool)
{
	is_foreign = variant->is_foreign;
	freeze_clock();
	rig_setup();
}

FIXTURE_TEARDOWN(pool)
{
	stall_resolver(false);
	thaw_clock();
	rig_teardown();
}

/* If @opts has a judge, foreign connections get their library's input hook in its place. */
static inline void open_pool(const char *target, struct fin_pool_opts opts)
{
	const struct fin_conn_hooks *hooks = CLIENT_HOOKS(.input = opts.judge ? client_input :
										NULL);

	opts.size = sizeof(opts);
	opts.conn_hooks = is_foreign ? hooks : NULL;
	opts.judge = is_foreign ? NULL : opts.judge;
	fin_close(pool);
	MUST(fin_pool_new(loop, &pool, &opts));
	MUST(fin_pool_route(pool, &route, target, NULL));
}

#define OPEN_POOL(target, ...) open_pool(target, (struct fin_pool_opts){ __VA_ARGS__ })

static inline struct fin_pool_stats stats(void)
{
	struct fin_pool_stats result = { .size = sizeof(result) };

	fin_route_get_stats(route, &result);
	return result;
}

static inline void got_stream(void *caller, struct fin_stream *stream, int error)
{
	MUST(error);
	*(struct caller *)caller = (struct caller){ stream, NULL, true, fin_pool_was_idle(stream),
						    fin_stream_fd(stream) };
}

static inline void got_conn(void *caller, struct fin_conn *conn, int error)
{
	MUST(error);
	*(struct caller *)caller = (struct caller){ NULL, conn, true, fin_conn_was_idle(conn),
						    fd_of(conn) };
}

static inline void start_call(struct caller *caller, struct fin_route *on)
{
	*caller = (struct caller){ 0 };
	MUST(is_foreign ? fin_conn_acquire(on, NULL, got_conn, caller) :
			  fin_pool_acquire(on, NULL, got_stream, caller));
}

static inline void end_call(const struct caller *caller)
{
	if (is_foreign)
		fin_conn_release(caller->conn);
	else
		fin_pool_release(caller->stream);
}

static inline void fail_call(const struct caller *caller)
{
	if (is_foreign)
		fin_conn_discard(caller->conn);
	else
		fin_pool_discard(caller->stream);
}

#endif
