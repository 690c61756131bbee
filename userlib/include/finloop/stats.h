/* SPDX-License-Identifier: MIT */
/* Looking into a loop. Like all else on it, only from its own thread. */
#ifndef FINLOOP_STATS_H
#define FINLOOP_STATS_H

#include <finloop/loop.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * struct fin_loop_stats - A loop's statistics, since it first ran.
 * @size: set by the caller to the size of this struct; zero means as far as @budgets_hit
 * @iterations: how many times it has polled
 * @ops_in_flight: operations that have not ended, the library's own among them
 * @busy_ns: its thread's time outside the poll phase's wait or, if higher, its CPU time, which
 *	includes the I/O that the kernel does during that call. In an embedded loop it is only the time
 *	in fin_loop_run() outside the poll.
 * @idle_ns: the rest of the time
 * @lag_ns: the time between the last two polls, which is how long an event could have gone unseen.
 *	An embedded loop leaves out its host's time.
 * @max_lag_ns: the longest such time since these statistics were last read
 * @budgets_hit: how often a phase or a drain of ticks stopped at its budget
 * @file_calls_inline: file calls that the loop's thread made itself, since they could not wait
 * @file_calls_on_ring: those that went to io_uring
 * @file_calls_on_workers: those that went to the library's threads. A compound call counts once,
 *	but a whole file that needs the ring counts once for each step.
 */
struct fin_loop_stats {
	size_t size;
	uint64_t iterations;
	uint64_t ops_in_flight;
	uint64_t busy_ns;
	uint64_t idle_ns;
	uint64_t lag_ns;
	uint64_t max_lag_ns;
	uint64_t budgets_hit;
	uint64_t file_calls_inline;
	uint64_t file_calls_on_ring;
	uint64_t file_calls_on_workers;
};

/**
 * fin_loop_get_stats() - Read a loop's statistics.
 * @loop: the loop
 * @stats: receives them
 */
void fin_loop_get_stats(struct fin_loop *loop, struct fin_loop_stats *stats);

/**
 * struct fin_alive - One thing that keeps a loop alive.
 * @name: a handle's kind, such as "timer", or else the call that made it, such as "fin_fs_read"
 * @handle: the handle, or NULL
 * @op: the operation, or 0
 */
struct fin_alive {
	const char *name;
	void *handle;
	fin_op op;
};

/**
 * typedef fin_alive_cb - Gets one entry of the list. It must not start or close anything.
 * @ctx: the pointer that was given with it
 * @alive: the entry, valid until the callback returns
 */
typedef void (*fin_alive_cb)(void *ctx, const struct fin_alive *alive);

/**
 * fin_loop_list_alive() - List what keeps a loop alive, to find why it does not end.
 * @loop: the loop
 * @cb: called for each, before this returns
 * @ctx: its argument
 */
void fin_loop_list_alive(struct fin_loop *loop, fin_alive_cb cb, void *ctx);

#ifdef __cplusplus
}
#endif

#endif
