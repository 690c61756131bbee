/* SPDX-License-Identifier: MIT */
/*
 * A pooled connection as a state machine, which conn_state.h draws. It knows only its group, a
 * socket, and a table of calls to whatever reads and writes that socket.
 */
#ifndef POOL_CONN_H
#define POOL_CONN_H

#include "pool/group.h"
#include "pool/keepalive.h"

/* Once a lease has begun, a look at its socket stands for this long. A busy loop takes as long to send. */
#define CHECK_LASTS_NS FIN_MS(1)

struct conn_ops {
	/* Start connecting to conn->backend, without calling the user. Returns 0 or an error. */
	int (*connect)(struct conn *conn);
	/* Return the stage that such a connection has reached. */
	enum fin_acquire_stage (*stage)(const struct conn *conn);
	/* Return FIN_WATCH flags for input that is in user space, where a watch cannot see it. */
	uint32_t (*buffered_input)(const struct conn *conn);
	/* Return true if its socket is known to have no input, with no system call. May be NULL. */
	bool (*is_known_quiet)(const struct conn *conn, uint64_t now_ns);
	/* Start or stop calling conn_input_arrived() on input. Unused if finwatch watches it. */
	void (*poll)(struct conn *conn, bool enable);
	/* Return true if bytes that arrive on the idle connection could be harmless. */
	bool (*expects_idle_input)(const struct conn *conn);
	/*
	 * Start reading such bytes. Later, call conn_input_consumed(), conn_input_incomplete() or
	 * conn_reap().
	 */
	void (*read_idle_input)(struct conn *conn);
	/* A lease begins. Return what its holder gets. */
	void *(*begin_use)(struct conn *conn);
	/* Report that the lease has lasted longer than lease_timeout_ns. */
	void (*overdue)(struct conn *conn);
	/* Shut the socket down for writing. Return false if that has to wait for queued writes. */
	bool (*answer_fin)(struct conn *conn);
	/* Close the socket, and free the connection now or later. It has just left its group. */
	void (*close)(struct conn *conn);

	/* Return true if the idle connection can work on another loop. */
	bool (*is_movable)(const struct conn *conn);
	/* Return true if its loop has nothing in progress for it. */
	bool (*is_at_rest)(const struct conn *conn);
	/* Leave the loop if @pool is NULL, and otherwise join that pool's. */
	void (*move)(struct conn *conn, const struct pool_base *pool);
};

/* One use of a connection, from an acquire to its release. Leases that overlap have one between them. */
struct lease {
	uint64_t checked_ns;	/* When the connection was last checked for an acquire. */
	uint64_t latest_ns;	/* When the latest of them began. */
	char *label;		/* The acquire's label, from block_copy(), or NULL. */
	uint64_t turn;		/* From group->turns, when it began. */
	uint32_t nr_unanswered; /* How many of them have been reported so, and have not ended. */
	bool is_reuse;		/* True if the connection had been idle. */
	bool is_overdue;
	bool is_unanswered;
	bool is_reported;
	bool is_exempt; /* It counts against no limit, and the connection ends with it. */
	bool is_late;	/* Its holder only waits for an answer that has missed its deadline. */
	bool is_unread; /* True once it has been counted so. The connection has ended by then. */
};

struct conn {
	const struct conn_ops *ops;
	struct conn_group *group; /* These two are NULL in CONN_CLOSED. */
	struct backend *backend;
	enum conn_state state;
	struct list in_backend;
	struct list in_group;
	struct list in_pool;
	struct list in_lookup; /* It is on its endpoint's list while it waits for an address. */
	struct alarm timer;    /* The next moment at which its state could change. */
	struct fin_watch watch;
	struct keepalive keepalive;

	bool is_slow;		 /* It has taken so long to open that it may have hung. */
	bool retries_on_failure; /* If it fails to open, no acquire gets the error. */
	uint64_t started_ns;	 /* When its connect began, or else its wait for a lookup. */
	uint64_t opened_ns;	 /* 0 while it is opening, and once its close has been counted. */
	uint64_t expires_ns;	 /* The deadline for opening, and then the end of its lifetime. */

	bool is_reserved; /* It is for one holder alone, and counts against no limit. */
	struct lease lease;
	struct idle_period idle;
	uint64_t announced_ns; /* The idle timeout that the peer has announced, or FIN_NEVER. */

	/* These are for shared_lease.c. */
	uint32_t nr_leases;
	uint32_t max_leases;	   /* If it is 0, the connection ends with its leases. */
	uint32_t nr_extra_counted; /* Its part of its backend's extra_leases. */
	bool is_winding_down;	   /* It has failed its check for one more lease. */
	bool has_room;
	struct list in_with_room;
	uint64_t looked_in; /* The iteration in which its socket was last checked for one more, */
	uint64_t looked_ns; /* and the time. */

	struct shared_slot slot;
	uint32_t send_tries; /* How often it was not at rest since it became CONN_MOVING. */
};

/* Add to a member of struct fin_pool_stats, for the connection's backend, group and pool. */
#define conn_count(conn, member, n) \
	((conn)->backend->slots.stats.member += (n), group_count((conn)->group, member, n))

/* opening.c */
void conn_start_clock(struct conn *conn);
void conn_start(struct conn *conn, struct backend *backend);
void conn_change_backend(struct conn *conn, struct backend *backend);
enum fin_acquire_stage conn_stage(const struct conn *conn);
void conn_note_missed(struct conn *conn);
void conn_orphan(struct conn *conn);
void conn_fail_for(struct conn *conn, int error, struct waiter *waiter);
void conn_fail_with(struct conn *conn, int error, const char *message);
void conn_fail(struct conn *conn, int error);
void conn_set_up_tcp(struct conn *conn, int fd, void (*timed_out)(struct keepalive *keepalive));
void conn_watch(struct conn *conn, int fd);
bool conn_is_usable(const struct conn *conn);
void conn_opened(struct conn *conn);
void conn_closed_by_user(struct conn *conn);

/* lease.c */
void *conn_begin_lease(struct conn *conn, char *label);
void conn_note_answer(struct conn *conn);
void conn_note_silence(struct conn *conn);
void conn_note_silence_in(struct conn *conn, uint64_t turn);
uint64_t conn_await_late(struct conn *conn);
void conn_end_lease(struct conn *conn, uint64_t announced_ns);

/* shared_lease.c */
void conn_recount(struct conn *conn);
void conn_set_max_leases(struct conn *conn, uint32_t max);
void group_recheck_shared(struct conn_group *group);
bool conn_try_share(struct conn *conn, uint64_t since_ns);
void conn_end_shared_lease(struct conn *conn);

/* idle.c */
void conn_return(struct conn *conn, uint64_t now_ns);
void conn_become_idle(struct conn *conn);
void conn_input_arrived(struct conn *conn, uint32_t flags, uint64_t when_ns);
void conn_watch_event(struct fin_watch *watch, uint64_t time_ns);
void conn_input_incomplete(struct conn *conn);
void conn_input_consumed(struct conn *conn);
void conn_begin_move(struct conn *conn);
bool conn_try_take(struct conn *conn);
bool conn_try_take_reserved(struct conn *conn);
void conn_evict(struct conn *conn, const struct conn_group *group);
void conn_group_init(struct conn_group *group, struct pool_base *pool, const struct group_ops *ops);

/* conn.c */
void conn_update_room(struct conn *conn);
void conn_set_state(struct conn *conn, enum conn_state state);
void conn_free_slot(struct conn *conn);
void conn_stop_watching(struct conn *conn);
void conn_teach(struct conn *conn,
		void (*note)(struct estimate *, const struct idle_period *, uint64_t),
		uint64_t when_ns);
bool conn_is_forbidden(struct conn *conn, uint64_t now_ns, uint64_t *until_ns);
void conn_report_failure(struct conn *conn);
void conn_note_served(struct conn *conn);
void conn_set_reserved(struct conn *conn, bool is_reserved);
void conn_set_late(struct conn *conn, bool is_late);
void conn_leave_backend(struct conn *conn);
void conn_leave_group(struct conn *conn);
void conn_give_up_slot(struct conn *conn, uint32_t flags);
void conn_detach(struct conn *conn, enum fin_close_reason reason);
void conn_close(struct conn *conn, enum fin_close_reason reason);
void conn_reap(struct conn *conn, uint32_t flags, uint64_t when_ns);

/* lookup.c */
int lookup_and_connect(struct conn *conn);
void lookup_note_reuse(const struct conn *conn);
void lookup_cancel(struct endpoint *endpoint);

static inline struct conn *conn_in_backend(const struct list *link)
{
	return container_of(link, struct conn, in_backend);
}

static inline struct conn *conn_in_group(const struct list *link)
{
	return link ? container_of(link, struct conn, in_group) : NULL;
}

static inline struct conn *conn_in_pool(const struct list *link)
{
	return link ? container_of(link, struct conn, in_pool) : NULL;
}

/*
 * How many acquires the connections can serve that are about to become available, or to make way. A slow
 * connect may have hung, so only one acquire relies on it.
 */
static inline uint64_t group_expected(const struct conn_group *group)
{
	const struct slots *slots = &group->slots;
	uint32_t nr_slow = slots->count[CONN_OPENING] &&
			   conn_in_group(slots->conns[CONN_OPENING].next)->is_slow;
	uint32_t nr_others = slots->count[CONN_OPENING] - nr_slow + slots->count[CONN_READING] +
			     slots->count[CONN_PROBING];

	return nr_slow + (uint64_t)nr_others * group->leases_per_conn;
}

static inline bool conn_is_opening(const struct conn *conn)
{
	return conn->state == CONN_OPENING || conn->state == CONN_ORPHANED;
}

static inline bool conn_is_held(const struct conn *conn)
{
	return conn->state == CONN_LEASED || conn->state == CONN_DEAD;
}

/* Whether the pool takes reports from the connection's holder. */
static inline bool conn_has_holder(const struct conn *conn)
{
	return conn_is_held(conn) && !loop_is_forked(group_loop(conn->group));
}

static inline void conn_set_timer(struct conn *conn, uint64_t due_ns)
{
	alarm_set(group_loop(conn->group), &conn->timer, due_ns);
}

static inline bool conn_uses_finwatch(const struct conn *conn)
{
	return conn->watch.word;
}

static inline bool conn_is_left_out(const struct conn *conn)
{
	return conn->backend->trial != conn && backend_is_left_out(conn->backend);
}

static inline uint64_t conn_end_of_life(const struct conn *conn)
{
	return backend_is_lost(conn->backend) ? 0 : conn->expires_ns;
}

static inline bool conn_is_known_quiet(const struct conn *conn, uint64_t now_ns)
{
	return !conn_uses_finwatch(conn) && conn->ops->is_known_quiet &&
	       conn->ops->is_known_quiet(conn, now_ns);
}

static inline bool conn_is_over_limit(const struct conn *conn)
{
	if (conn->slot.route)
		return slot_is_revoked(&conn->slot);
	return !conn->is_reserved && (slots_remaining(&conn->group->slots) < 0 ||
				      slots_remaining(&conn->group->pool->slots) < 0);
}

static inline bool conn_is_probing(const struct conn *conn)
{
	return conn->state == CONN_PROBING || conn->state == CONN_RESERVED_PROBING;
}

/* Whether the connection is unused, and the pool is waiting for a FIN or for bytes on it. */
static inline bool conn_is_watched(const struct conn *conn)
{
	return conn->state == CONN_IDLE || conn->state == CONN_HELD_BACK ||
	       conn->state == CONN_RESERVED || conn_is_probing(conn);
}

static inline bool conn_is_being_read(const struct conn *conn)
{
	return conn->state == CONN_READING || conn->state == CONN_PARTIAL ||
	       conn->state == CONN_RESERVED_PARTIAL;
}

#endif
