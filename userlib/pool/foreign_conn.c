// SPDX-License-Identifier: MIT
/*
 * A pooled connection of another library. conn.c decides what happens to it, and this file does that
 * through the user's hooks. The socket is the library's, which may close it without telling.
 */
#include "pool/foreign_conn.h"
#include "util/socket.h"

/* An input hook that does not read would be called for ever. */
#define MAX_UNREAD_ROUNDS 64

static void defer(struct fin_conn *foreign, void (*run)(struct task *task))
{
	foreign->next_step.run = run;
	loop_defer(foreign->handle.loop, &foreign->next_step);
}

bool foreign_has_socket(const struct fin_conn *foreign)
{
	return socket_cookie(foreign->fd) == foreign->cookie;
}

/* A library closes its socket when it has read the end, and the number may be another's by now. */
static uint32_t buffered_input(const struct conn *conn)
{
	return foreign_has_socket(to_foreign(conn)) ? 0 : FIN_WATCH_FIN;
}

/* Unlike the module's flags, these do not include bytes that have been read. */
static uint32_t peek(const struct fin_conn *foreign)
{
	return buffered_input(&foreign->conn) ?:
		       fin_watch_check(&(struct fin_watch){ .fd = foreign->fd });
}

/* This is no poller, because the library's own adapter may have one on the same descriptor. */
static void set_poll(struct conn *conn, bool enable)
{
	struct fin_conn *foreign = to_foreign(conn);

	foreign->wants_poll = enable;
	if (!enable)
		io_cancel(&foreign->handle.loop->io, &foreign->poll);
	else if (!io_is_busy(&foreign->poll))
		handle_submit(&foreign->handle, &foreign->poll);
}

static void judge_input(struct task *task)
{
	struct fin_conn *foreign = container_of(task, struct fin_conn, next_step);
	enum fin_verdict verdict = foreign->hooks.input(foreign->ctx, foreign);
	struct conn *conn = &foreign->conn;
	uint32_t flags;

	if (conn->state == CONN_CLOSED || loop_is_forked(foreign->handle.loop))
		return;
	flags = peek(foreign);
	foreign->unread_rounds = flags ? foreign->unread_rounds + 1 : 0;
	if ((flags & ~FIN_WATCH_DATA) || foreign->unread_rounds > MAX_UNREAD_ROUNDS ||
	    (verdict != FIN_VERDICT_KEEP && verdict != FIN_VERDICT_NEED_MORE)) {
		conn_reap(conn, flags | FIN_WATCH_DATA, 0);
	} else if (verdict == FIN_VERDICT_KEEP) {
		conn_input_consumed(conn);
	} else {
		set_poll(conn, true);
		conn_input_incomplete(conn);
	}
}

static bool expects_idle_input(const struct conn *conn)
{
	return to_foreign(conn)->hooks.input;
}

static void read_idle_input(struct conn *conn)
{
	set_poll(conn, false);
	defer(to_foreign(conn), judge_input);
}

/* The library's own reader may have come first, and then there is nothing to see. */
static void polled(struct task *task)
{
	struct fin_conn *foreign = container_of(task, struct fin_conn, poll.task);
	int result = handle_take(&foreign->handle, &foreign->poll);
	struct conn *conn = &foreign->conn;
	uint32_t flags;

	if (!foreign->wants_poll)
		return;
	flags = peek(foreign) ?: result < 0 && result != -ECANCELED ? FIN_WATCH_ERROR : 0;
	if (!flags)
		set_poll(conn, true);
	else if (conn_is_watched(conn))
		conn_input_arrived(conn, flags, foreign->handle.loop->counters.polled_ns);
	else if (flags == FIN_WATCH_DATA)
		read_idle_input(conn);
	else
		conn_reap(conn, flags, 0);
}

static void call_open_hook(struct task *task)
{
	struct fin_conn *foreign = container_of(task, struct fin_conn, next_step);
	const struct fin_addr addr = foreign->conn.backend->addr;

	foreign->needs_close = true;
	foreign->hooks.open(foreign->ctx, foreign, &addr);
}

static int start_connect(struct conn *conn)
{
	defer(to_foreign(conn), call_open_hook);
	return 0;
}

static enum fin_acquire_stage opening_stage(const struct conn *conn)
{
	return FIN_STAGE_CONNECT;
}

static void finish_opening(struct task *task)
{
	struct fin_conn *foreign = container_of(task, struct fin_conn, next_step);
	struct conn *conn = &foreign->conn;

	if (foreign_has_socket(foreign))
		conn_watch(conn, foreign->fd);
	if (conn_is_usable(conn))
		conn_opened(conn);
	else
		conn_fail(conn, -ECONNRESET);
}

/* A holder that waits for an answer has to be woken, and only its socket can do that. */
static void peer_timed_out(struct keepalive *keepalive)
{
	struct conn *conn = container_of(keepalive, struct conn, keepalive);

	socket_reset_on_close(to_foreign(conn)->fd);
	if (conn_is_watched(conn) || conn_is_being_read(conn))
		conn_close(conn, FIN_CLOSED_RESET);
	else
		shutdown(to_foreign(conn)->fd, SHUT_RDWR);
}

/* Whether the pool still waits for the result of the open hook. */
static bool awaits_open(const struct fin_conn *foreign)
{
	if (foreign->conn.state == CONN_CLOSED || loop_is_forked(foreign->handle.loop))
		return false;
	assert(conn_is_opening(&foreign->conn) && foreign->fd < 0);
	return true;
}

void fin_conn_refused(struct fin_conn *foreign, int error, const char *message)
{
	assert(error < 0);
	if (awaits_open(foreign))
		conn_fail_with(&foreign->conn, error, message ?: "");
}

void fin_conn_opened(struct fin_conn *foreign, int fd)
{
	struct conn *conn = &foreign->conn;

	if (!awaits_open(foreign))
		return;
	foreign->cookie = fd < 0 ? 0 : socket_cookie(fd);
	if (!foreign->cookie) {
		conn_fail(conn, fd < 0 ? fd : -ENOTSOCK);
		return;
	}
	foreign->fd = fd;
	foreign->poll.fd = fd;
	conn->slot.cookie = foreign->cookie;
	conn_set_up_tcp(conn, fd, peer_timed_out);
	defer(foreign, finish_opening);
}

static void *begin_use(struct conn *conn)
{
	set_poll(conn, false);
	return to_foreign(conn);
}

static void report_overdue(struct conn *conn)
{
	struct fin_conn *foreign = to_foreign(conn);

	if (foreign->hooks.overdue)
		foreign->hooks.overdue(foreign->ctx, foreign, conn->lease.label ?: "");
}

static bool answer_fin(struct conn *conn)
{
	if (foreign_has_socket(to_foreign(conn)))
		shutdown(to_foreign(conn)->fd, SHUT_WR);
	return true;
}

static void close_conn(struct conn *conn)
{
	fin_close(to_foreign(conn));
}

static bool is_movable(const struct conn *conn)
{
	return to_foreign(conn)->hooks.flags & FIN_CONN_MOVABLE;
}

static bool is_at_rest(const struct conn *conn)
{
	const struct fin_conn *foreign = to_foreign(conn);

	return handle_is_at_rest(&foreign->handle) &&
	       !fd_is_held(&foreign->handle.loop->fds, foreign->fd);
}

static void take_hooks(struct fin_conn *foreign, const struct pool_base *pool)
{
	foreign->hooks = pool->conn_hooks;
	foreign->ctx = pool->opts.ctx;
}

static void move(struct conn *conn, const struct pool_base *pool)
{
	handle_move(&to_foreign(conn)->handle, pool ? pool->handle.loop : NULL);
	if (pool)
		take_hooks(to_foreign(conn), pool);
}

static const struct conn_ops foreign_conn_ops = {
	.connect = start_connect,
	.stage = opening_stage,
	.buffered_input = buffered_input,
	.poll = set_poll,
	.expects_idle_input = expects_idle_input,
	.read_idle_input = read_idle_input,
	.begin_use = begin_use,
	.overdue = report_overdue,
	.answer_fin = answer_fin,
	.close = close_conn,
	.is_movable = is_movable,
	.is_at_rest = is_at_rest,
	.move = move,
};

static void foreign_stop(struct handle *handle)
{
	struct fin_conn *foreign = container_of(handle, struct fin_conn, handle);

	task_unqueue(&foreign->next_step);
	set_poll(&foreign->conn, false);
	conn_closed_by_user(&foreign->conn);
}

/* The hook's hold lasts until fin_conn_closed(). */
static void foreign_release(struct handle *handle)
{
	struct fin_conn *foreign = container_of(handle, struct fin_conn, handle);

	block_put(&handle->loop->blocks, foreign->conn.lease.label);
	if (!foreign->needs_close)
		return;
	handle_hold(handle);
	foreign->hooks.close(foreign->ctx, foreign);
}

static const struct handle_type foreign_type = {
	.name = "foreign connection",
	.stop = foreign_stop,
	.release = foreign_release,
};

/* Returns NULL if there is no memory. */
struct conn *foreign_conn_new(const struct pool_base *pool)
{
	int err;
	struct fin_conn *foreign = handle_new(pool->handle.loop, &foreign_type, sizeof(*foreign),
					      &err);

	if (!foreign)
		return NULL;
	foreign->conn.ops = &foreign_conn_ops;
	take_hooks(foreign, pool);
	foreign->fd = -1;
	foreign->poll = (struct io){ .kind = IO_POLL, .events = POLLIN | POLLRDHUP };
	task_init(&foreign->poll.task, polled);
	task_init(&foreign->next_step, NULL);
	return &foreign->conn;
}

void fin_conn_closed(struct fin_conn *foreign)
{
	assert(foreign->handle.closing && foreign->needs_close);
	foreign->needs_close = false;
	handle_put(&foreign->handle);
}

/* The library's poll has come before ours. With finwatch, the loop's time would hide a stall. */
static uint64_t time_of_loss(const struct fin_conn *foreign)
{
	uint64_t polled_ns = foreign->handle.loop->counters.polled_ns;

	return foreign->wants_poll && polled_ns > foreign->conn.idle.since_ns ? polled_ns : 0;
}

void fin_conn_lost(struct fin_conn *foreign)
{
	struct conn *conn = &foreign->conn;

	if (conn->state == CONN_DEAD || loop_is_forked(foreign->handle.loop))
		return;
	if (conn->state == CONN_CLOSED)
		conn_free_slot(conn);
	else if (conn_is_opening(conn))
		conn_fail(conn, -ECONNRESET);
	else if (conn->state == CONN_LEASED)
		conn_give_up_slot(conn, peek(foreign));
	else if (peek(foreign))
		conn_reap(conn, peek(foreign), time_of_loss(foreign));
	else
		conn_close(conn, FIN_CLOSED_DISCARD);
}

void fin_conn_release_for(struct fin_conn *foreign, uint64_t timeout_ns)
{
	struct conn *conn = &foreign->conn;

	assert(conn_is_held(conn) || conn->state == CONN_CLOSED);
	if (conn->state != CONN_LEASED || loop_is_forked(foreign->handle.loop)) {
		fin_close(foreign);
		return;
	}
	conn_end_lease(conn, timeout_ns);
	conn_become_idle(conn);
}

void fin_conn_release(struct fin_conn *foreign)
{
	fin_conn_release_for(foreign, FIN_NEVER);
}

void fin_conn_discard(struct fin_conn *foreign)
{
	fin_close(foreign);
}

void fin_conn_fail(struct fin_conn *foreign)
{
	conn_report_failure(&foreign->conn);
	fin_close(foreign);
}

void fin_conn_answered(struct fin_conn *foreign)
{
	conn_note_answer(&foreign->conn);
}

void fin_conn_unanswered(struct fin_conn *foreign)
{
	conn_note_silence(&foreign->conn);
}

uint64_t fin_conn_await_late(struct fin_conn *foreign)
{
	return conn_await_late(&foreign->conn);
}

void fin_conn_set_object(struct fin_conn *foreign, void *object)
{
	foreign->object = object;
}

void *fin_conn_object(const struct fin_conn *foreign)
{
	return foreign->object;
}

const char *fin_conn_target(const struct fin_conn *foreign)
{
	return foreign->conn.group ? foreign->conn.backend->endpoint->target : NULL;
}

bool fin_conn_was_idle(const struct fin_conn *foreign)
{
	return foreign->conn.lease.is_reuse;
}
