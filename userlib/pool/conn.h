/* SPDX-License-Identifier: MIT */
/*
 * A pooled connection as a state machine, which conn_state.h draws. It knows only its group, a
 * socket, and a table of calls to whatever reads and writes that socket.
 */
#ifndef POOL_CONN_H
#define POOL_CONN_H

#include "pool/group.h"

struct conn_ops {
	/* Return the stage that an opening connection has reached. */
	enum fin_acquire_stage (*stage)(const struct conn *conn);
	/* Return FIN_WATCH flags for input that is in user space, where a watch cannot see it. */
	uint32_t (*buffered_input)(const struct conn *conn);
	/* Start or stop calling conn_input_arrived() on input. Unused if finwatch watches it. */
	void (*poll)(struct conn *conn, bool enable);
	/* Return true if bytes that arrive on the idle connection could be harmless. */
	bool (*expects_idle_input)(const struct conn *conn);
	/*
	 * Start reading such bytes. Later, call conn_input_consumed(), conn_input_incomplete() or
	 * conn_reap().
	 */
	void (*read_idle_input)(struct conn *conn);
	/* Report that the lease has lasted longer than lease_timeout_ns. */
	void (*overdue)(struct conn *conn);
	/* Close the socket, and free the connection now or later. It has just left @group. */
	void (*close)(struct conn *conn, struct conn_group *group);
};

/* One use of a connection, from an acquire to its release. */
struct lease {
	uint64_t checked_ns; /* When the connection was last checked for an acquire. */
	char *label;	     /* The acquire's label, from block_copy(), or NULL. */
	bool is_reuse;	     /* True if the connection had been idle. */
};

struct conn {
	const struct conn_ops *ops;
	struct conn_group *group; /* NULL in CONN_CLOSED. */
	enum conn_state state;
	struct list in_group;
	struct list in_pool;
	struct alarm timer; /* timer_fired() shows what it does in each state. */
	struct fin_watch watch;

	bool is_slow;		 /* It has outlasted SLOW_OPEN_NS, or a waiter's deadline. */
	bool retries_on_failure; /* If it fails to open, no acquire gets the error. */
	uint64_t opened_ns;	 /* 0 while it is opening. */
	uint64_t expires_ns;	 /* The deadline for opening, and then the end of its lifetime. */

	struct lease lease;
	struct idle_period idle;
	uint64_t announced_ns; /* The idle timeout that the peer has announced, or FIN_NEVER. */
};

void conn_group_init(struct conn_group *group, struct pool_base *pool, const struct group_ops *ops);

/* Opening. */
void conn_start(struct conn *conn, struct conn_group *group, const struct conn_ops *ops);
int conn_count_failure(struct conn_group *group, int error);
void conn_orphan(struct conn *conn);
void conn_watch(struct conn *conn, int fd);
void conn_opened(struct conn *conn);
void conn_fail(struct conn *conn, int error);

/* Leases. */
bool conn_is_usable(const struct conn *conn);
bool conn_try_take(struct conn *conn);
void conn_begin_lease(struct conn *conn, char *label);
void conn_end_lease(struct conn *conn, uint64_t announced_ns);
void conn_become_idle(struct conn *conn);

/* Input while it is idle. */
void conn_watch_event(struct fin_watch *watch, uint64_t time_ns);
void conn_input_arrived(struct conn *conn, uint32_t flags, uint64_t when_ns);
void conn_input_incomplete(struct conn *conn);
void conn_input_consumed(struct conn *conn);

/* Closing. */
void conn_reap(struct conn *conn, uint32_t flags, uint64_t when_ns);
void conn_detach(struct conn *conn, enum fin_close_reason reason);
void conn_close(struct conn *conn, enum fin_close_reason reason);

static inline struct conn *conn_in_group(const struct list *link)
{
	return link ? container_of(link, struct conn, in_group) : NULL;
}

static inline struct conn *conn_in_pool(const struct list *link)
{
	return link ? container_of(link, struct conn, in_pool) : NULL;
}

static inline bool conn_is_opening(const struct conn *conn)
{
	return conn->state == CONN_OPENING || conn->state == CONN_ORPHANED;
}

/* Whether the connection is unused, and the pool is waiting for a FIN or for bytes on it. */
static inline bool conn_is_watched(const struct conn *conn)
{
	return conn->state == CONN_IDLE || conn->state == CONN_HELD_BACK;
}

static inline bool conn_is_being_read(const struct conn *conn)
{
	return conn->state == CONN_READING || conn->state == CONN_PARTIAL;
}

#endif
