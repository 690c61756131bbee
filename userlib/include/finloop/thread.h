/* SPDX-License-Identifier: MIT */
/* Threads: work off the loop, callbacks onto it, and a loop on each core. */
#ifndef FINLOOP_THREAD_H
#define FINLOOP_THREAD_H

#include <finloop/loop.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fin_group;

/**
 * typedef fin_work_fn - Work for another thread. It must not touch the loop, but for fin_post().
 * @ctx: the pointer that was given with it
 *
 * Return: the result for the callback.
 */
typedef ssize_t (*fin_work_fn)(void *ctx);

/**
 * fin_work() - Run a function on the loop's pool of CPU workers, which starts on first use.
 * @loop: the loop
 * @fn: the function; NULL does nothing, and gives 0
 * @cb: gets what it returned; or, if it never ran, the error of a cancel or of starting a thread
 * @ctx: the argument of both
 *
 * Work starts in the order given. File calls and name lookups have other threads.
 *
 * Return: the operation.
 */
fin_op fin_work(struct fin_loop *loop, fin_work_fn fn, fin_result_cb cb, void *ctx);

/**
 * fin_work_is_cancelled() - From a &fin_work_fn, tell whether it has been cancelled since it began.
 *
 * If it then returns -ECANCELED, and the cause was a deadline, the callback gets -ETIME.
 *
 * Return: true if so.
 */
bool fin_work_is_cancelled(void);

/**
 * fin_loop_renew_workers() - Replace a loop's workers, so that they have the caller's restrictions.
 * @loop: the loop
 *
 * A thread has the Landlock rules, seccomp filters, capabilities and namespaces that its creator had
 * when it started. The loop renews its workers by itself when its thread changes its capabilities,
 * sets no_new_privs or gets its first seccomp filter. Call this after a change that the kernel does
 * not show in those, such as setns(), or a Landlock ruleset when no_new_privs was set already.
 *
 * Idle workers end at once, and busy ones after their present job.
 *
 * Return: 0, -FIN_ETHREAD or -FIN_EFORKED; or -EAGAIN or -ENOMEM if jobs are in flight and no thread
 * can be started for them. New work then fails in the same way, until the loop can renew its workers.
 */
int fin_loop_renew_workers(struct fin_loop *loop);

/**
 * fin_post() - From any thread, have a loop call a function.
 * @loop: the loop. fin_loop_close() frees it, so before that begins, other threads must be done
 *	posting, or have had their last post called, or be its own workers.
 * @cb: called exactly once, at the latest in fin_loop_close(), and in order with the same thread's
 *	other posts. A post from a &fin_work_fn comes before that work's callback.
 * @ctx: its argument
 *
 * A loop does not wait for posts that may come: see fin_loop_ref(). Not for signal handlers.
 *
 * Return: 0, -ENOMEM, -FIN_ECLOSED or -FIN_EFORKED.
 */
int fin_post(struct fin_loop *loop, fin_cb cb, void *ctx);

/**
 * struct fin_group_opts - Options of fin_group_start(). Both functions run on the loop's thread.
 * @size: see FIN_OPTS()
 * @start: sets up one loop, and returns 0 or a negative error. The calls come one after another, so
 *	the first can pick a port for the rest.
 * @stop: begins one loop's orderly end, which comes when nothing keeps it alive or at its
 *	fin_loop_stop(). If NULL, the loop is closed at once.
 * @loop: options for each loop, or NULL
 * @loops: how many (one for each core that the process may use; at most 1024)
 * @flags: FIN_GROUP_STOP_ON_SIGNAL makes SIGTERM and SIGINT call fin_group_stop(), from before the
 *	first call of @start. Once every loop has begun to stop they have their earlier dispositions
 *	again, so by default a second signal ends the process at once.
 */
struct fin_group_opts {
	size_t size;
	int (*start)(void *ctx, struct fin_loop *loop, unsigned int index);
	void (*stop)(void *ctx, struct fin_loop *loop, unsigned int index);
	const struct fin_loop_opts *loop;
	size_t loops;
	uint64_t flags;
};

#define FIN_GROUP_STOP_ON_SIGNAL 0x1U

/**
 * fin_group_start() - Run a loop on each of several new threads, which block signals.
 * @group: receives the group, before the first call of @opts->start
 * @opts: options
 * @ctx: the argument of their functions
 *
 * Each loop runs, even with nothing to do, until the group or that loop is stopped. Then it is
 * closed.
 *
 * Return: 0 once all have started; or the first error, once the others have stopped.
 */
int fin_group_start(struct fin_group **group, const struct fin_group_opts *opts, void *ctx);

/**
 * fin_group_size() - Count a group's loops.
 * @group: the group
 *
 * Return: the count.
 */
unsigned int fin_group_size(const struct fin_group *group);

/**
 * fin_group_post() - As fin_post(), but safe even if that loop has ended.
 * @group: the group
 * @index: which loop
 * @cb: the function
 * @ctx: its argument
 *
 * Return: 0, -EINVAL, -ENOMEM, or -FIN_ECLOSED if the loop is not running.
 */
int fin_group_post(struct fin_group *group, unsigned int index, fin_cb cb, void *ctx);

/**
 * fin_group_stop() - From any thread, ask all of a group's loops to stop. Harmless if repeated.
 * @group: the group
 */
void fin_group_stop(struct fin_group *group);

/**
 * fin_group_join() - Wait until all of a group's loops have ended, and free it.
 * @group: the group, which the calling thread is not part of
 *
 * Return: 0, or the first error of fin_loop_run().
 */
int fin_group_join(struct fin_group *group);

#ifdef __cplusplus
}
#endif

#endif
