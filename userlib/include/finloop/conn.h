/* SPDX-License-Identifier: MIT */
/*
 * Pooling the connections of another library, such as libpq or hiredis. The pool's owner supplies
 * hooks that open and close one. The pool watches its socket, and never reads, writes or closes it.
 */
#ifndef FINLOOP_CONN_H
#define FINLOOP_CONN_H

#include <finloop/addr.h>
#include <finloop/pool.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fin_conn;

/**
 * struct fin_conn_hooks - How a pool opens and closes foreign connections.
 * @size: see FIN_OPTS()
 * @open: starts connecting to @addr, which is one of the route's backends, and logging in. It ends,
 *	now or later, with fin_conn_opened().
 * @close: frees the library's object, and ends, now or later, with fin_conn_closed(). It follows
 *	every @open exactly once: also one that has failed, and one that the pool has given up, which
 *	it has to stop. During fin_loop_close() it can start no operation.
 * @input: bytes have arrived on an idle connection. It has the library read them without blocking,
 *	and says what they mean. If NULL, they evict the connection.
 * @overdue: gets a connection whose lease is too old, once, with its label or "". May be NULL.
 * @flags: FIN_CONN_MOVABLE, if an idle object refers to neither its loop nor its pool's ctx. It can
 *	then move to a pool that shares the limits, whose hooks it gets from then on.
 *
 * Each is called from the loop, with the pool's ctx, and never from inside a call to the pool.
 */
struct fin_conn_hooks {
	size_t size;
	void (*open)(void *ctx, struct fin_conn *conn, const struct fin_addr *addr);
	void (*close)(void *ctx, struct fin_conn *conn);
	enum fin_verdict (*input)(void *ctx, struct fin_conn *conn);
	void (*overdue)(void *ctx, struct fin_conn *conn, const char *label);
	uint64_t flags;
};

#define FIN_CONN_MOVABLE 0x1U

/**
 * fin_conn_set_object() - Attach the library's own object to a connection.
 * @conn: the connection
 * @object: such as a PGconn
 */
void fin_conn_set_object(struct fin_conn *conn, void *object);

/**
 * fin_conn_object() - Get what fin_conn_set_object() attached.
 * @conn: the connection
 *
 * Return: the object, or NULL.
 */
void *fin_conn_object(const struct fin_conn *conn);

/**
 * fin_conn_route() - Get the route of a connection, as a hook may need to.
 * @conn: the connection
 *
 * Return: the route; NULL if the connection or the pool is closing.
 */
struct fin_route *fin_conn_route(const struct fin_conn *conn);

/**
 * fin_conn_target() - Get the entry of its route's target that a connection is for.
 * @conn: the connection
 *
 * Return: text such as "db.internal:5432", for a library that checks the name in a certificate; NULL
 * if the connection or the pool is closing.
 */
const char *fin_conn_target(const struct fin_conn *conn);

/**
 * fin_conn_opened() - End the work of the open hook. It does nothing if the pool has given up.
 * @conn: the connection
 * @fd: its connected socket, or a negative error for an acquire
 */
void fin_conn_opened(struct fin_conn *conn, int fd);

/**
 * fin_conn_refused() - As fin_conn_opened() with an error, and say why in the library's own words.
 * @conn: the connection
 * @error: a negative error for an acquire
 * @message: for the @message of &struct fin_acquire_opts; copied, and cut to fit
 */
void fin_conn_refused(struct fin_conn *conn, int error, const char *message);

/**
 * fin_conn_lost() - Tell the pool that the library is about to close a connection's socket.
 * @conn: the connection, in any state before fin_conn_closed()
 *
 * This is for a library that reads its socket all the time, and closes it by itself, as hiredis does.
 * The connection gives up its slot. If it is leased, it stays valid until its holder ends the lease.
 * The close hook follows as usual. A socket that is closed during a lease, or inside the input hook,
 * is noticed without this call.
 */
void fin_conn_lost(struct fin_conn *conn);

/**
 * fin_conn_closed() - End the work of the close hook.
 * @conn: the connection, which is not to be used again
 */
void fin_conn_closed(struct fin_conn *conn);

/**
 * typedef fin_conn_cb - The end of an acquire of a foreign connection.
 * @ctx: the pointer that was given with it
 * @conn: the connection, or NULL
 * @error: 0, or why there is none
 */
typedef void (*fin_conn_cb)(void *ctx, struct fin_conn *conn, int error);

/**
 * fin_conn_acquire() - As fin_pool_acquire(), in a pool that has hooks for foreign connections.
 * @route: where to
 * @opts: options, or NULL
 * @cb: gets the connection, which has been checked just before
 * @ctx: its argument
 *
 * The lease ends with one of the next four calls, or else with fin_loop_close().
 *
 * Return: the operation; -EAGAIN if max_waiters are waiting; or -EINVAL.
 */
fin_op fin_conn_acquire(struct fin_route *route, const struct fin_acquire_opts *opts,
			fin_conn_cb cb, void *ctx);

/**
 * fin_conn_release() - End a lease, and offer the connection for reuse.
 * @conn: the connection, which the library must have left ready for the next request
 */
void fin_conn_release(struct fin_conn *conn);

/**
 * fin_conn_release_for() - As fin_conn_release(), when the peer has announced its idle timeout.
 * @conn: the connection
 * @timeout_ns: as for fin_pool_release_for()
 */
void fin_conn_release_for(struct fin_conn *conn, uint64_t timeout_ns);

/**
 * fin_conn_discard() - End a lease, and have the connection closed.
 * @conn: the connection
 */
void fin_conn_discard(struct fin_conn *conn);

/**
 * fin_conn_fail() - As fin_conn_discard(), and report the backend as fin_pool_fail() does.
 * @conn: the connection
 */
void fin_conn_fail(struct fin_conn *conn);

/**
 * fin_conn_answered() - As fin_pool_answered(), for a foreign connection.
 * @conn: a leased connection
 */
void fin_conn_answered(struct fin_conn *conn);

/**
 * fin_conn_unanswered() - As fin_pool_unanswered(), for a foreign connection.
 * @conn: a leased connection
 */
void fin_conn_unanswered(struct fin_conn *conn);

/**
 * fin_conn_await_late() - As fin_pool_await_late(), for a foreign connection.
 * @conn: a leased connection
 *
 * Return: the time in nanoseconds; or 0, and then the holder discards the connection now.
 */
uint64_t fin_conn_await_late(struct fin_conn *conn);

/**
 * fin_conn_was_idle() - Tell whether a leased connection has been idle, or has just been made.
 * @conn: the connection
 *
 * Return: true if it has been idle, so that a FIN could have been on its way.
 */
bool fin_conn_was_idle(const struct fin_conn *conn);

/**
 * fin_conn_offset() - Ask the kernel how many bytes the library has written to a connection.
 * @conn: a leased connection, whose socket is open
 *
 * This is one system call. An owner that counts the bytes itself does not need it.
 *
 * Return: the count, or an error such as -EOPNOTSUPP for a Unix socket.
 */
int64_t fin_conn_offset(const struct fin_conn *conn);

/**
 * fin_conn_check_unread() - As fin_pool_check_unread(), for a foreign connection.
 * @conn: a leased connection. Its library may close the socket after this call, but not before.
 * @offset: how many bytes had been written to the socket before the request, as fin_conn_offset()
 *	gave it then. A count that is too low only loses the evidence.
 * @cb: gets 1 or 0
 * @ctx: its argument
 *
 * After a reset this peeks at the socket, which may take its pending error and takes no bytes.
 *
 * Return: the operation; -EBADF if the socket has been closed; -EMFILE; or -FIN_ECLOSED.
 */
fin_op fin_conn_check_unread(struct fin_conn *conn, uint64_t offset, fin_result_cb cb, void *ctx);

#ifdef __cplusplus
}
#endif

#endif
