/* SPDX-License-Identifier: MIT */
/* The loop as the rest of the library sees it: queues of tasks, alarms, and I/O. */
#ifndef LOOP_LOOP_H
#define LOOP_LOOP_H

#include <errno.h>
#include <pthread.h>

#include <finloop/loop.h>

#include "engine.h"
#include "loop/block.h"
#include "loop/wheel.h"
#include "loop/worker.h"

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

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

struct fd_table {
	struct fd_use *uses; /* by descriptor */
	size_t size;
};

struct loop_figures {
	uint64_t iterations;
	uint64_t budgets_hit;
	uint64_t started_ns; /* when it first ran, and its thread's CPU time then */
	uint64_t started_cpu_ns;
	uint64_t polled_ns;	   /* when it last came back from polling */
	uint64_t between_polls_ns; /* in all, up to then */
	uint64_t lag_ns;
	uint64_t max_lag_ns;
};

struct fin_loop {
	struct engine *engine;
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
	struct block_cache blocks;
	unsigned int large_file_pieces; /* Those that fin_stream_send_file() holds. */

	pthread_t thread;
	unsigned int forks; /* loop_forks when it was made */
	int ring_error;
	bool has_thread;
	bool running;
	bool stopping;
	bool shutting_down;

	struct loop_figures figures;
	struct mailbox mailbox;
	struct crew crews[NR_CREWS];
	struct wheel wheel;
};

/* How many times fork() lies between the program's start and this process. */
extern unsigned int loop_forks;

static inline bool loop_is_forked(const struct fin_loop *loop)
{
	return loop->forks != loop_forks;
}

/* 0 if the loop takes new work, or else why not. */
static inline int loop_refusal(const struct fin_loop *loop)
{
	if (loop_is_forked(loop))
		return -FIN_EFORKED;
	return loop->shutting_down ? -FIN_ECLOSED : 0;
}

static inline size_t min_size(size_t a, size_t b)
{
	return a < b ? a : b;
}

static inline uint64_t min_time(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

/* Saturates at FIN_NEVER. */
static inline uint64_t time_after(uint64_t start_ns, uint64_t timeout_ns)
{
	return timeout_ns > FIN_NEVER - start_ns ? FIN_NEVER : start_ns + timeout_ns;
}

static inline void alarm_start(struct fin_loop *loop, struct alarm *alarm, uint64_t timeout_ns)
{
	wheel_set(&loop->wheel, alarm, time_after(fin_now(), timeout_ns));
}

static inline void alarm_stop(struct fin_loop *loop, struct alarm *alarm)
{
	wheel_clear(&loop->wheel, alarm);
}

static inline void task_init(struct task *task, void (*run)(struct task *task))
{
	list_init(&task->link);
	task->run = run;
}

/* Does nothing if the task is queued already. */
static inline void task_queue(struct list *queue, struct task *task)
{
	if (list_empty(&task->link))
		list_append(queue, &task->link);
}

static inline void task_unqueue(struct task *task)
{
	list_remove(&task->link);
}

/* For reading a descriptor that delivers events, such as an eventfd. */
static inline void io_init_reader(struct io *io, int fd, void *buf, size_t len,
				  void (*run)(struct task *task))
{
	*io = (struct io){
		.kind = IO_READ,
		.pollable = true,
		.lasting = true,
		.fd = fd,
		.addr = buf,
		.len = len,
		.offset = IO_POSITION,
	};
	task_init(&io->task, run);
}

static inline void io_submit(struct fin_loop *loop, struct io *io)
{
	if ((loop->engine->kinds & IO_BIT(io->kind)) || !io_needs_worker(io))
		loop->engine->ops->submit(loop->engine, io);
	else
		worker_submit(loop, io);
}

/* End an io that no engine or worker has, with a result that is known already. */
static inline void io_complete_now(struct fin_loop *loop, struct io *io, int result)
{
	io->result = result;
	io->state = IO_DONE;
	list_move_to_end(&loop->pending, &io->task.link);
}

/* Does nothing if the io is idle. */
static inline void io_cancel(struct fin_loop *loop, struct io *io)
{
	/* The engine's state, and a lock that may have been held at the fork, are the parent's. */
	if (loop_is_forked(loop))
		return;
	if (io->state == IO_WORKING)
		worker_cancel(loop, io);
	else
		loop->engine->ops->cancel(loop->engine, io);
}

static inline void io_forget(struct fin_loop *loop, int fd)
{
	loop->engine->ops->forget(loop->engine, fd);
}

static inline bool io_is_busy(const struct io *io)
{
	return io->state != IO_IDLE;
}

/* The first thing that an io's task does: take the io back, with its result. */
static inline int io_take(struct io *io)
{
	io->state = IO_IDLE;
	return io->result;
}

/* tick.c */
void ticks_drain(struct fin_loop *loop);

static inline bool loop_has_ticks(const struct fin_loop *loop)
{
	return loop->next_ticks.count || loop->microtasks.count;
}

/* The loop calls this after each task. A task that calls users several times does so in between. */
static inline void loop_after_callback(struct fin_loop *loop)
{
	if (loop_has_ticks(loop))
		ticks_drain(loop);
}

/* stats.c */
void figures_start(struct loop_figures *figures);

/* run.c */
int loop_check_caller(const struct fin_loop *loop);

#endif
