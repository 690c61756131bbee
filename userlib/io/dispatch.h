/* SPDX-License-Identifier: MIT */
/* The dispatcher is the only place that decides where an io runs: on the engine, or on a worker. */
#ifndef IO_DISPATCH_H
#define IO_DISPATCH_H

#include "io/engine.h"
#include "io/thread_pool.h"
#include "util/fork.h"

struct dispatcher_config {
	uint32_t max_workers[NR_IO_POOLS];
	bool files_on_workers; /* Treat the engine as if it took no file calls. */
};

struct dispatcher {
	struct engine *engine;
	struct list
		*pending; /* The queue for the tasks of ios that the engine did not carry out. */
	bool files_on_workers;
	unsigned int fork_generation; /* Of the process that created it. */

	struct thread_pool pools[NR_IO_POOLS];
	struct mailbox mailbox;
	struct io wakeup; /* A read of the mailbox's eventfd, in flight until dispatcher_stop(). */
	uint64_t wakeup_count;
	bool is_stopped;
};

int dispatcher_init(struct dispatcher *dispatcher, struct engine *engine, struct list *pending,
		    const struct dispatcher_config *config);
int dispatcher_wait(struct dispatcher *dispatcher, uint64_t timeout_ns);
void dispatcher_stop(struct dispatcher *dispatcher);
void dispatcher_free(struct dispatcher *dispatcher);

void io_submit(struct dispatcher *dispatcher, struct io *io);
void io_cancel(struct dispatcher *dispatcher, struct io *io);

static inline bool dispatcher_is_forked(const struct dispatcher *dispatcher)
{
	return dispatcher->fork_generation != fork_generation;
}

/* After dispatcher_stop(), the loop has to run until this is false. */
static inline bool dispatcher_is_stopping(const struct dispatcher *dispatcher)
{
	return dispatcher->is_stopped && io_is_busy(&dispatcher->wakeup);
}

/* Finish an io that has not been submitted, with a result that is known already. */
static inline void io_complete_now(struct dispatcher *dispatcher, struct io *io, int result)
{
	io_finish(dispatcher->pending, io, result);
}

#endif
