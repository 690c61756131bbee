/* SPDX-License-Identifier: MIT */
/*
 * Watching idle connections for a FIN, with no loop: a program that uses only this header links
 * with libfinloop.a and libc alone. All of it is safe from any thread, as long as each watch
 * is used by one at a time.
 */
#ifndef FINLOOP_WATCH_H
#define FINLOOP_WATCH_H

#include <finloop/base.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fin_watchset;

/* What has happened to a connection. None of these means that it is fit for use. */
#define FIN_WATCH_FIN	 0x02U /* the peer has closed */
#define FIN_WATCH_ERROR	 0x04U /* it was reset, or timed out */
#define FIN_WATCH_DATA	 0x08U /* bytes have arrived */
#define FIN_WATCH_REAPED 0x10U /* the kernel has answered the FIN */

/* For fin_watch_add(): have the kernel answer a FIN that finds the connection idle. */
#define FIN_WATCH_REAP 0x01U

/* For fin_watchset_new(): use epoll even where the module is loaded. */
#define FIN_WATCHSET_EPOLL 0x01U

/**
 * struct fin_watch - One connection's watch. The caller provides it, and only reads it.
 * @word: its word in the module's table, or NULL if it is checked by a peek
 * @fd: the socket
 * @slot: as in its events
 * @generation: as in its events
 */
struct fin_watch {
	uint32_t *word;
	int fd;
	uint32_t slot;
	uint32_t generation;
};

/**
 * struct fin_watch_event - What fin_watchset_read() reports.
 * @cookie: from fin_watch_add()
 * @time_ns: when the kernel saw it, on the clock of fin_now(); on epoll, when it was read
 * @slot: the watch's
 * @generation: the watch's. An event can be read just before its watch is removed.
 * @flags: FIN_WATCH_FIN and the like
 * @error: with FIN_WATCH_ERROR, a positive errno; on epoll it is 0, and the socket has the error
 */
struct fin_watch_event {
	uint64_t cookie;
	uint64_t time_ns;
	uint32_t slot;
	uint32_t generation;
	uint32_t flags;
	int32_t error;
};

/**
 * fin_watchset_new() - Make a set that has events with the module or without it.
 * @set: receives the set, or NULL on failure. A child of fork() can only close it.
 * @slots: the most watches at once, from 1 to 1,048,576
 * @flags: FIN_WATCHSET_EPOLL or 0
 *
 * Where the module cannot be opened the set uses epoll. Then each watch has one event, when its
 * connection ends, and none for bytes. It is checked by a peek, and nothing is reaped.
 *
 * Return: 0, -EINVAL, -EMFILE or -ENOMEM.
 */
int fin_watchset_new(struct fin_watchset **set, uint32_t slots, uint32_t flags);

/**
 * fin_watchset_module_error() - Find out why a set does without the module.
 * @set: the set, or NULL
 *
 * Return: 0 if it uses the module, or else an error of fin_watchset_open().
 */
int fin_watchset_module_error(const struct fin_watchset *set);

/**
 * fin_watchset_open() - Open the finwatch module. A child of fork() can only close the result.
 * @set: receives the set, or NULL on failure
 * @slots: the most watches at once
 *
 * Return: 0; -FIN_ENOMODULE; -EACCES; -EDQUOT; -EPROTO if the module has another ABI; -EINVAL,
 * -EMFILE or -ENOMEM.
 */
int fin_watchset_open(struct fin_watchset **set, uint32_t slots);

/**
 * fin_watchset_close() - End all of a set's watches, and free it.
 * @set: the set, or NULL
 */
void fin_watchset_close(struct fin_watchset *set);

/**
 * fin_watchset_fd() - Get the descriptor that is readable while the set has events.
 * @set: the set, which keeps it. Its events need not be read at all.
 *
 * If the set uses the module, read(2) on it gives &struct fin_watch_event too, and does not block.
 *
 * Return: the descriptor, or -1 if @set is NULL.
 */
int fin_watchset_fd(const struct fin_watchset *set);

/**
 * fin_watchset_read() - Take events from a set of either kind, without waiting.
 * @set: the set
 * @events: receives them
 * @max: how many fit there. The call may take fewer although more are waiting.
 *
 * A connection that ends has an event whether it is idle or leased.
 *
 * Return: how many it took, which can be 0; or -EINVAL if @set is NULL or @max is 0.
 */
int fin_watchset_read(struct fin_watchset *set, struct fin_watch_event *events, size_t max);

/**
 * fin_watch_add() - Start watching a connection, which counts as leased.
 * @set: the set, or NULL to do without the module
 * @watch: receives the watch
 * @fd: a connected socket
 * @flags: FIN_WATCH_REAP or 0
 * @cookie: for its events
 *
 * Return: 0, or why it will have no events: -FIN_ENOMODULE if @set is NULL, -ENOSPC if the set is
 * full, or another error of FINWATCH_ADD or epoll_ctl(2). Then the watch still works, by a peek.
 */
int fin_watch_add(struct fin_watchset *set, struct fin_watch *watch, int fd, uint32_t flags,
		  uint64_t cookie);

/**
 * fin_watch_remove() - Stop watching. Call it before closing the socket or passing it on.
 * @set: as given to fin_watch_add()
 * @watch: the watch
 */
void fin_watch_remove(struct fin_watchset *set, struct fin_watch *watch);

/**
 * fin_watch_idle() - Mark a leased connection idle.
 * @watch: the watch
 *
 * Return: 0, or the flags that make it unfit to keep, such as unread bytes; then it stays leased.
 */
uint32_t fin_watch_idle(struct fin_watch *watch);

/**
 * fin_watch_lease() - Take an idle connection. With the module this is one atomic operation.
 * @watch: the watch
 *
 * Return: 0 if it is now leased, and the kernel will leave it alone; or the flags that forbid that.
 */
uint32_t fin_watch_lease(struct fin_watch *watch);

/**
 * fin_watch_claim() - As fin_watch_lease(), although bytes have come: to read them, and judge.
 * @watch: the watch
 *
 * Return: 0 if it is now leased, or the flags if it has ended.
 */
uint32_t fin_watch_claim(struct fin_watch *watch);

/**
 * fin_watch_check() - See what has happened to a connection, and change nothing.
 * @watch: the watch
 *
 * Return: the flags. With the module, FIN_WATCH_DATA stays set after the bytes have been read.
 */
uint32_t fin_watch_check(const struct fin_watch *watch);

#ifdef __cplusplus
}
#endif

#endif
