/* SPDX-License-Identifier: MIT */
/* A pooled connection that another library reads, writes and closes. */
#ifndef POOL_FOREIGN_CONN_H
#define POOL_FOREIGN_CONN_H

#include "pool/conn.h"

/* This is a handle, so that a shutdown closes it even if it is leased and its pool has gone. */
struct fin_conn {
	struct handle handle;
	struct conn conn;
	struct fin_conn_hooks hooks; /* These two are copies, which can outlast the pool. */
	void *ctx;
	void *object;

	struct task next_step; /* Calls a hook, or finishes opening, from the loop. */
	bool needs_close;      /* True once the open hook has been called. */
	int fd;		       /* It is -1 until the connection has opened. */
	uint64_t cookie;       /* The socket's, since its library may close it without telling. */

	struct io poll;
	bool wants_poll;
	uint8_t unread_rounds; /* How often in a row the input hook has left bytes unread. */
};

struct conn *foreign_conn_new(const struct pool_base *pool);
bool foreign_has_socket(const struct fin_conn *foreign);

static inline struct fin_conn *to_foreign(const struct conn *conn)
{
	return container_of(conn, struct fin_conn, conn);
}

#endif
