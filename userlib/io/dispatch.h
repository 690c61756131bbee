/* SPDX-License-Identifier: MIT */
/*
 * The dispatcher decides where an io runs. A file call is inline, on the loop's thread, if the kernel
 * shows that it will not wait. If it has to wait for the disk, the engine takes it where it can. The
 * rest go to workers. docs/architecture.md says which calls do not come this way.
 */
#ifndef IO_DISPATCH_H
#define IO_DISPATCH_H

#include "io/fd.h"
#include "io/inline.h"
#include "io/workers.h"
#include "util/fork.h"
#include "util/notifier.h"

enum io_tier {
	TIER_INLINE,
	TIER_ENGINE,
	TIER_WORKER,
	NR_TIERS,
};

struct dispatcher_config {
	uint32_t max_workers[NR_IO_POOLS];
	bool files_on_workers; /* Use only the last tier. */
	bool has_fixed_rights;
};

struct dispatcher {
	struct engine *engine;
	struct list *pending; /* The queue for the tasks of ios that workers carry out. */
	struct fd_table *fds;
	bool files_on_workers;
	unsigned int fork_generation; /* Of the process that created it. */

	struct list undecided; /* The file calls of the next round. */
	size_t nr_undecided;
	size_t nr_returned; /* The file calls that workers have returned since the last round. */
	struct inline_context context;
	uint8_t last_need[NR_IO_KINDS]; /* Of the last call on a path that was looked at. */
	uint64_t file_calls[NR_TIERS];
	uint64_t polled_ns;   /* When the engine was last asked to wait. */
	bool engine_has_work; /* It has been given an io or a cancel since then. */

	struct notifier notifier;
	struct io wakeup; /* A read of the mailbox's eventfd, in flight until dispatcher_stop(). */
	uint64_t wakeup_count;
	bool is_stopped;
	struct workers workers;
};

int dispatcher_init(struct dispatcher *dispatcher, struct engine *engine, struct list *pending,
		    struct fd_table *fds, const struct dispatcher_config *config);
int dispatcher_wait(struct dispatcher *dispatcher, uint64_t now_ns, uint64_t timeout_ns);
void dispatcher_collect(struct dispatcher *dispatcher);
int dispatcher_expose(struct dispatcher *dispatcher, int set_fd);
bool dispatcher_begin_sleep(struct dispatcher *dispatcher);
void dispatcher_stop(struct dispatcher *dispatcher);
void dispatcher_free(struct dispatcher *dispatcher);

void io_submit(struct dispatcher *dispatcher, struct io *io);
void io_submit_with_need(struct dispatcher *dispatcher, struct io *io, enum io_need need);
void io_cancel(struct dispatcher *dispatcher, struct io *io);
void io_abandon(struct dispatcher *dispatcher, struct io *io);
bool io_pages_are_ready(struct dispatcher *dispatcher, int fd, uint64_t start, size_t len);
int io_try_inline(struct dispatcher *dispatcher, struct io *io, uint64_t now_ns);

static inline bool dispatcher_is_forked(const struct dispatcher *dispatcher)
{
	return dispatcher->fork_generation != fork_generation;
}

/* After dispatcher_stop(), the loop has to run until this is false. */
static inline bool dispatcher_is_stopping(const struct dispatcher *dispatcher)
{
	return dispatcher->is_stopped && io_is_busy(&dispatcher->wakeup);
}

/* Whether the kernel is known to be still waiting for the io's descriptor. */
static inline bool io_is_known_to_wait(const struct dispatcher *dispatcher, const struct io *io)
{
	const struct engine *engine = dispatcher->engine;

	return io->state == IO_RUNNING && !io->cancelled && engine->ops->is_quiet &&
	       engine->ops->is_quiet(engine);
}

/* Finish an io that has not been submitted, with a result that is known already. */
static inline void io_complete_now(struct dispatcher *dispatcher, struct io *io, int result)
{
	io_finish(dispatcher->pending, io, result);
	notify(&dispatcher->notifier);
}

#endif
