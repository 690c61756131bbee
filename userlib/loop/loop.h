/* SPDX-License-Identifier: MIT */
/* The loop as the rest of the library sees it: queues of tasks, alarms, and I/O. */
#ifndef LOOP_LOOP_H
#define LOOP_LOOP_H

#include <errno.h>
#include <pthread.h>

#include <finloop/loop.h>

#include "io/dispatch.h"
#include "io/fd.h"
#include "loop/wheel.h"
#include "util/block.h"
#include "util/clock.h"

/* The most callbacks that one phase, or one drain of a tick queue, runs before the next. */
#define LOOP_BUDGET 1024

struct tick {
	fin_cb cb;
	void *ctx;
};

struct tick_queue {
	struct tick *ticks; /* a ring whose capacity is a power of two */
	size_t capacity;
	size_t head;
	size_t count;
};

struct op_table {
	union op_record **chunks;
	uint32_t nr_chunks;
	uint32_t live;
	uint32_t unreferenced; /* of those */
	struct list spare;
};

struct loop_counters {
	uint64_t iterations;
	uint64_t budgets_hit;
	uint64_t started_ns; /* when it first ran, and its thread's CPU time then */
	uint64_t started_cpu_ns;
	uint64_t poll_began_ns;
	uint64_t polled_ns;	   /* when it last came back from polling */
	uint64_t between_polls_ns; /* in all, up to then */
	uint64_t in_host_ns;	   /* how long an embedded loop has been in its host since then */
	uint64_t lag_ns;
	uint64_t max_lag_ns;
};

/* What fin_loop_fd() creates, besides the dispatcher's notifier. */
struct embedding {
	int set_fd; /* The epoll set that the host polls, or -1 if the loop is not embedded. */
	int timer_fd;
	uint64_t timer_due_ns;
	uint64_t left_ns; /* When the loop last returned to its host. */
};

/* State that a higher layer keeps for each loop. The address of this struct is its key. */
struct loop_local {
	size_t size;
	void (*destroy)(void *state); /* Called as the loop is freed, if it is not NULL. */
};

struct fin_loop {
	struct dispatcher io;
	struct tick_queue next_ticks;
	struct tick_queue microtasks;

	/* Queues of tasks, in the order in which an iteration runs them. */
	struct list pending; /* results that did not come from the engine */
	struct list idle;
	struct list prepare;
	struct list flush; /* last-moment submissions, which call no user back */
	struct list immediates;
	struct list check;
	struct list closed;

	struct list handles; /* open ones */
	struct list closing; /* closed, and still held */
	struct list remains; /* closed during shutdown, and freed at its end */
	size_t busy_handles; /* those that keep the loop alive */
	size_t refs;	     /* from fin_loop_ref() */
	struct op_table ops;
	struct fd_table fds;
	struct buffer_pool buffers;
	struct block_cache blocks;
	struct alarm trim_blocks;
	struct local_entry *locals;

	pthread_t thread;
	int ring_error;
	bool has_thread;
	bool any_thread; /* From FIN_LOOP_ANY_THREAD. */
	bool running;
	bool stopping;
	bool shutting_down;

	struct embedding embedding;
	struct loop_counters counters;
	struct wheel wheel;
};

static inline bool loop_is_forked(const struct fin_loop *loop)
{
	return dispatcher_is_forked(&loop->io);
}

/* 0 if the loop takes new work, or else why not. */
static inline int loop_refusal(const struct fin_loop *loop)
{
	if (loop_is_forked(loop))
		return -FIN_EFORKED;
	return loop->shutting_down ? -FIN_ECLOSED : 0;
}

/* 0 if the calling thread may use the loop, or else why not. */
static inline int loop_check_thread(const struct fin_loop *loop)
{
	if (loop_is_forked(loop))
		return -FIN_EFORKED;
	if (loop->has_thread && !loop->any_thread && !pthread_equal(loop->thread, pthread_self()))
		return -FIN_ETHREAD;
	return 0;
}

static inline bool loop_is_embedded(const struct fin_loop *loop)
{
	return loop->embedding.set_fd >= 0;
}

/*
 * There is something new for fin_loop_run() to do, or it may now return 0. Outside a callback, the
 * loop's host has to be told.
 */
static inline void loop_notify(struct fin_loop *loop)
{
	notify(&loop->io.notifier);
}

/* Put a task on one of the loop's queues, unless it is queued already. */
static inline void loop_queue(struct fin_loop *loop, struct list *queue, struct task *task)
{
	task_queue(queue, task);
	loop_notify(loop);
}

/* Run a task in the next pending phase, unless it is queued already. */
static inline void loop_defer(struct fin_loop *loop, struct task *task)
{
	loop_queue(loop, &loop->pending, task);
}

/* Set or move an alarm. FIN_NEVER clears it. */
static inline void alarm_set(struct fin_loop *loop, struct alarm *alarm, uint64_t due_ns)
{
	wheel_set(&loop->wheel, alarm, due_ns);
	if (due_ns < loop->embedding.timer_due_ns)
		loop_notify(loop);
}

static inline void alarm_start(struct fin_loop *loop, struct alarm *alarm, uint64_t timeout_ns)
{
	alarm_set(loop, alarm, time_add(fin_now(), timeout_ns));
}

static inline void alarm_stop(struct fin_loop *loop, struct alarm *alarm)
{
	wheel_clear(&loop->wheel, alarm);
}

/* Close a descriptor that no io names any more, and whose close does not wait. */
static inline void loop_close_fd(struct fin_loop *loop, int fd)
{
	fd_close(&loop->fds, loop->io.engine, fd);
}

/* loop.c */
void *loop_local(struct fin_loop *loop, const struct loop_local *key);

/* hook.c */
void ticks_drain(struct fin_loop *loop);

static inline bool loop_has_ticks(const struct fin_loop *loop)
{
	return loop->next_ticks.count || loop->microtasks.count;
}

static inline bool loop_has_ready_callbacks(const struct fin_loop *loop)
{
	return loop_has_ticks(loop) || !list_empty(&loop->pending) ||
	       !list_empty(&loop->immediates) || !list_empty(&loop->closed);
}

/* The loop calls this after each task. A task that calls users several times does so in between. */
static inline void loop_after_callback(struct fin_loop *loop)
{
	if (loop_has_ticks(loop))
		ticks_drain(loop);
}

/* stats.c */
void counters_start(struct loop_counters *counters);

/* embed.c */
void embedding_enter(struct fin_loop *loop);
void embedding_leave(struct fin_loop *loop);
void embedding_free(struct fin_loop *loop);

/* run.c */
int loop_check_caller(const struct fin_loop *loop);

#endif
