/* SPDX-License-Identifier: MIT */
/*
 * The lower half of db.h: a link is one pooled connection to a database. This runs an adapter's steps
 * as its socket becomes ready, to log in and to exchange a request for its answer. Nothing here is for
 * programs to name.
 */
#ifndef FINLOOP_ADAPTERS_DB_LINK_H
#define FINLOOP_ADAPTERS_DB_LINK_H

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#include <finloop/conn.h>
#include <finloop/event.h>

/* A longer answer that nobody waits for costs more than a new connection does. */
#define FINLOOP_MAX_LATE_BYTES 65536

struct fin_db_error;
struct finloop_link;

/*
 * What an adapter supplies. A step returns the events to wait for on the link's fd; 0 when the login
 * or the answer is complete; or a negative error, which it may explain in the link's message.
 */
struct finloop_db_type {
	const char *name;
	size_t link_size;
	/* These are the steps. The request stays valid for as long as they ask for POLLOUT. */
	int (*connect)(struct finloop_link *link, const void *settings,
		       const struct fin_addr *addr);
	int (*log_in)(struct finloop_link *link, int events);
	int (*send)(struct finloop_link *link, const void *request);
	int (*receive)(struct finloop_link *link, int events);
	/* As send, with a request that ends the open transaction. */
	int (*roll_back)(struct finloop_link *link);
	/* Returns how many bytes have been written to the socket, or an error. */
	int64_t (*written)(const struct finloop_link *link);
	void (*disconnect)(struct finloop_link *link);
	/* Returns what has failed if the link's answer reports a failure, and otherwise NULL. */
	const char *(*failure)(const struct finloop_link *link);
	void (*call)(void (*cb)(void), void *ctx, const void *answer,
		     const struct fin_db_error *error);
	fin_cb free_answer;
};

enum finloop_link_state {
	FINLOOP_LINK_OPENING,
	FINLOOP_LINK_READY,
	FINLOOP_LINK_EXCHANGING,
	FINLOOP_LINK_LATE, /* It reads an answer that nobody waits for, and then ends its lease. */
	FINLOOP_LINK_DISCARDED,
	FINLOOP_LINK_CLOSING, /* The close hook has come, and waits for the poll to end. */
};

/* This is the first member of an adapter's connection. */
struct finloop_link {
	const struct finloop_db_type *type;
	enum finloop_link_state state;
	/* An idle link can move to another loop, so each lease sets these two. */
	struct fin_loop *loop;
	struct fin_conn *conn;
	fin_op poll; /* It is 0 unless one is in flight. */
	int events;
	fin_result_cb cb;
	void *ctx;
	/* These three are zero when a lease begins. */
	uint64_t late_until_ns;
	size_t late_bytes;
	bool has_rolled_back;

	/* The adapter sets the rest. Once it has logged in, the fd stays open until it disconnects. */
	int fd;
	void *answer;
	bool has_input; /* The server has sent something during this exchange. */
	bool in_transaction;
	bool is_changed;  /* A request has left something that the next caller would inherit. */
	bool is_unusable; /* The server has sent more than the answer, such as a goodbye. */
	char message[FIN_MESSAGE_MAX];
};

/* Copy @text as one line. If it has to be cut, that is done between two characters of UTF-8. */
static inline void finloop_set_message(char *message, const char *text)
{
	size_t len = 0;

	for (; *text && len < FIN_MESSAGE_MAX - 1; text++) {
		if ((unsigned char)*text > ' ')
			message[len++] = *text;
		else if (len && message[len - 1] != ' ')
			message[len++] = ' ';
	}
	while (len && ((unsigned char)*text-- & 0xc0) == 0x80)
		len--;
	while (len && message[len - 1] == ' ')
		len--;
	message[len] = '\0';
}

static inline int finloop_link_fail(struct finloop_link *link, int error, const char *message)
{
	finloop_set_message(link->message, message);
	return error;
}

static inline void finloop_link_drop_answer(struct finloop_link *link)
{
	if (link->answer)
		link->type->free_answer(link->answer);
	link->answer = NULL;
}

static inline bool finloop_link_may_be_reused(const struct finloop_link *link)
{
	return !link->is_changed && !link->is_unusable;
}

/* Returns false if the pool gives no time for an answer that nobody waits for. */
static inline bool finloop_link_become_late(struct finloop_link *link)
{
	if (!link->late_until_ns) {
		uint64_t wait_ns = fin_conn_await_late(link->conn);

		if (!wait_ns)
			return false;
		link->late_until_ns = fin_now() + wait_ns;
	}
	link->state = FINLOOP_LINK_LATE;
	return true;
}

static inline void finloop_link_discard(struct finloop_link *link)
{
	link->state = FINLOOP_LINK_DISCARDED;
	fin_conn_discard(link->conn);
}

static inline void finloop_link_continue(struct finloop_link *link, int step);
static inline void finloop_link_polled(void *ctx, ssize_t events);

/* End the lease of a link that is between two exchanges, after a rollback if it needs one. */
static inline void finloop_link_release(struct finloop_link *link)
{
	bool may_be_reused = finloop_link_may_be_reused(link);

	if (may_be_reused && !link->in_transaction) {
		link->state = FINLOOP_LINK_READY;
		fin_conn_release(link->conn);
	} else if (may_be_reused && !link->has_rolled_back && finloop_link_become_late(link)) {
		link->has_rolled_back = true;
		finloop_link_continue(link, link->type->roll_back(link));
	} else {
		finloop_link_discard(link);
	}
}

/* Act on what a step has returned. Returns whether the link is waiting, and else sets *error. */
static inline bool finloop_link_wait(struct finloop_link *link, int step, int *error)
{
	fin_op op = step;

	if (step > 0)
		op = fin_poll(link->loop, link->fd, (unsigned int)step, finloop_link_polled, link);
	if (op <= 0) {
		*error = (int)op;
		return false;
	}
	link->poll = op;
	link->events = step;
	/* Only a query keeps the loop alive. */
	fin_op_unref(link->loop, op);
	if (link->state == FINLOOP_LINK_LATE)
		fin_op_deadline_at(link->loop, op, link->late_until_ns);
	return true;
}

static inline void finloop_link_continue(struct finloop_link *link, int step)
{
	enum finloop_link_state state = link->state;
	int error;

	if (state == FINLOOP_LINK_EXCHANGING && link->has_input)
		fin_conn_answered(link->conn);
	if (finloop_link_wait(link, step, &error))
		return;
	link->state = FINLOOP_LINK_READY;
	if (state == FINLOOP_LINK_EXCHANGING) {
		link->cb(link->ctx, error);
		return;
	}
	finloop_link_drop_answer(link);
	if (state == FINLOOP_LINK_OPENING && error)
		fin_conn_refused(link->conn, error, link->message);
	else if (state == FINLOOP_LINK_OPENING)
		fin_conn_opened(link->conn, link->fd);
	else if (error)
		finloop_link_discard(link);
	else
		finloop_link_release(link);
}

/* A library does not tell how much it reads, so this counts what is there to be read. */
static inline int finloop_link_receive_late(struct finloop_link *link, int events)
{
	int queued;

	if (ioctl(link->fd, FIONREAD, &queued))
		return -errno;
	link->late_bytes += (size_t)queued;
	if (link->late_bytes > FINLOOP_MAX_LATE_BYTES)
		return -EMSGSIZE;
	return link->type->receive(link, events);
}

static inline void finloop_link_free(struct finloop_link *link)
{
	struct fin_conn *conn = link->conn;

	finloop_link_drop_answer(link);
	link->type->disconnect(link);
	free(link);
	fin_conn_closed(conn);
}

static inline void finloop_link_polled(void *ctx, ssize_t events)
{
	struct finloop_link *link = (struct finloop_link *)ctx;

	link->poll = 0;
	if (link->state == FINLOOP_LINK_DISCARDED)
		return;
	if (link->state == FINLOOP_LINK_CLOSING)
		finloop_link_free(link);
	else if (events < 0)
		finloop_link_continue(link, (int)events);
	else if (link->state == FINLOOP_LINK_OPENING)
		finloop_link_continue(link, link->type->log_in(link, (int)events));
	else if (link->state == FINLOOP_LINK_LATE)
		finloop_link_continue(link, finloop_link_receive_late(link, (int)events));
	else
		finloop_link_continue(link, link->type->receive(link, (int)events));
}

static inline void finloop_link_open(struct fin_conn *conn, struct fin_loop *loop,
				     const struct finloop_db_type *type, const void *settings,
				     const struct fin_addr *addr)
{
	struct finloop_link *link = (struct finloop_link *)calloc(1, type->link_size);

	if (!link) {
		fin_conn_opened(conn, -ENOMEM);
		return;
	}
	link->type = type;
	link->loop = loop;
	link->conn = conn;
	link->fd = -1;
	fin_conn_set_object(conn, link);
	finloop_link_continue(link, type->connect(link, settings, addr));
}

/* The pool's close hook. Its ctx may have been freed, since a lease can outlast its pool. */
static inline void finloop_link_close(void *ctx, struct fin_conn *conn)
{
	struct finloop_link *link = (struct finloop_link *)fin_conn_object(conn);

	(void)ctx;
	if (!link) {
		fin_conn_closed(conn);
		return;
	}
	link->state = FINLOOP_LINK_CLOSING;
	link->conn = conn;
	if (link->poll)
		fin_op_cancel(link->loop, link->poll);
	else
		finloop_link_free(link);
}

static inline struct finloop_link *finloop_link_lease(struct fin_conn *conn, struct fin_loop *loop)
{
	struct finloop_link *link = (struct finloop_link *)fin_conn_object(conn);

	link->loop = loop;
	link->conn = conn;
	link->late_until_ns = 0;
	link->late_bytes = 0;
	link->has_rolled_back = false;
	return link;
}

/* @cb gets 0 once the link has the answer, or an error. It may be called before this returns. */
static inline void finloop_link_exchange(struct finloop_link *link, const void *request,
					 fin_result_cb cb, void *ctx)
{
	link->state = FINLOOP_LINK_EXCHANGING;
	link->cb = cb;
	link->ctx = ctx;
	link->has_input = false;
	finloop_link_continue(link, link->type->send(link, request));
}

/* The exchange has missed its deadline. Its callback is dropped, and the link ends its own lease. */
static inline void finloop_link_await_late(struct finloop_link *link)
{
	if (!link->has_input)
		fin_conn_unanswered(link->conn);
	if (!(link->events & POLLOUT) && finloop_link_may_be_reused(link) &&
	    finloop_link_become_late(link))
		fin_op_deadline_at(link->loop, link->poll, link->late_until_ns);
	else
		finloop_link_discard(link);
}

#endif
