/* SPDX-License-Identifier: MIT */
/* A pooled connection that is a stream. The pool is that stream's owner: see net/owner.h. */
#ifndef POOL_STREAM_CONN_H
#define POOL_STREAM_CONN_H

#include "net/owner.h"
#include "pool/conn.h"

/*
 * This is freed with its stream. Without a stream, the connect's callback frees it if a connect is
 * in flight, and conn_close() does otherwise.
 */
struct stream_conn {
	struct conn conn;
	struct fin_loop *loop;
	struct stream_owner owner;
	struct fin_stream *stream; /* NULL until it has connected. */

	fin_op connect;		       /* 0 while it waits for room in a Unix socket's backlog. */
	struct backlog_queue *backlog; /* Its endpoint's. */
	struct list in_backlog;	       /* It is on that queue during the wait. */
	struct alarm prepared;	       /* It defers the work of fin_pool_prepared() to the loop. */

	uint64_t released_in; /* The count of its loop's iterations when it last became idle. */
	fin_judge_cb judge;   /* It takes the place of the pool's hook, unless it is NULL. */
	char *idle_input;     /* From block_get(): bytes that the judge hook has yet to accept. */
	size_t idle_input_len;

	void *user_state;
	fin_cb destroy_user_state;
};

struct conn *stream_conn_new(const struct pool_base *pool);

static inline struct stream_conn *to_stream_conn(const struct conn *conn)
{
	return container_of(conn, struct stream_conn, conn);
}

static inline struct stream_conn *stream_conn_of_owner(const struct stream_owner *owner)
{
	assert(owner);
	return container_of(owner, struct stream_conn, owner);
}

static inline struct stream_conn *stream_conn_of(const struct fin_stream *stream)
{
	return stream_conn_of_owner(stream_get_owner(stream));
}

#endif
