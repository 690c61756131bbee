// SPDX-License-Identifier: MIT
#include <assert.h>
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "io/dispatch.h"
#include "io/fd.h"
#include "util/iov.h"

#define SECTOR_SIZE 512

/* The ring does not advance a file's position after direct I/O, which comes in whole sectors. */
static bool is_direct_at_position(const struct io *io)
{
	ssize_t len = io_takes(io, IO_ARGS_VECTOR) ? iov_total(io->buf, io->len) : io->len;

	return io->offset == IO_POSITION && len % SECTOR_SIZE == 0 &&
	       (fcntl(io->fd, F_GETFL) & O_DIRECT) && lseek(io->fd, 0, SEEK_CUR) >= 0;
}

static bool runs_on_engine(const struct dispatcher *dispatcher, const struct io *io)
{
	bool engine_takes_files = dispatcher->engine->takes_files[io->kind] &&
				  !dispatcher->files_on_workers;

	/* A worker must never wait for a peer, and cannot reach a file in the ring's own table. */
	if (io_kinds[io->kind].pool == IO_POOL_NONE || (io->hints & (IO_POLLABLE | IO_RING_SLOT)))
		return true;
	if (!io_is_transfer(io))
		return engine_takes_files;
	return engine_takes_files ? !is_direct_at_position(io) : fd_is_pollable(io->fd);
}

static void submit_to_worker(struct dispatcher *dispatcher, struct io *io)
{
	const struct io_kind_info *kind = &io_kinds[io->kind];
	int err;

	io->state = IO_ON_WORKER;
	err = thread_pool_submit(&dispatcher->pools[kind->pool], io);
	if (!err)
		return;
	if (io_has(io, IO_MUST_RUN))
		err = io_result_of(kind->blocking(io));
	io_complete_now(dispatcher, io, err);
}

/* Cannot fail. The io's task runs later, from the loop, even if the result is known at once. */
void io_submit(struct dispatcher *dispatcher, struct io *io)
{
	assert(!io_is_busy(io));
	io->cancelled = false;
	if (runs_on_engine(dispatcher, io))
		dispatcher->engine->ops->submit(dispatcher->engine, io);
	else
		submit_to_worker(dispatcher, io);
}

/* The io still completes, with -ECANCELED or its real result. An idle io stays idle. */
void io_cancel(struct dispatcher *dispatcher, struct io *io)
{
	/* The engine's state, and a lock that may have been held at the fork, are the parent's. */
	if (dispatcher_is_forked(dispatcher))
		return;
	if (io->state != IO_ON_WORKER) {
		dispatcher->engine->ops->cancel(dispatcher->engine, io);
		return;
	}
	io->cancelled = true;
	if (thread_pool_cancel(&dispatcher->pools[io_kinds[io->kind].pool], io))
		io_complete_now(dispatcher, io, -ECANCELED);
}

/* Start what is queued, and wait up to @timeout_ns for an io to appear on the engine's done list. */
int dispatcher_wait(struct dispatcher *dispatcher, uint64_t timeout_ns)
{
	struct engine *engine = dispatcher->engine;
	int err = engine->ops->wait(engine, timeout_ns);

	while (!list_empty(&engine->declined))
		submit_to_worker(dispatcher, to_io(list_pop(&engine->declined)));
	return err;
}

static void woken(struct task *task)
{
	struct dispatcher *dispatcher = container_of(task, struct dispatcher, wakeup.task);

	io_take(&dispatcher->wakeup);
	mailbox_collect(&dispatcher->mailbox, dispatcher->pending);
	if (!dispatcher->is_stopped)
		io_submit(dispatcher, &dispatcher->wakeup);
}

/* Takes over @engine, unless it fails. */
int dispatcher_init(struct dispatcher *dispatcher, struct engine *engine, struct list *pending,
		    const struct dispatcher_config *config)
{
	static const char *const names[NR_IO_POOLS] = {
		[IO_POOL_FILE] = "finloop-file",
		[IO_POOL_LONG] = "finloop-file",
		[IO_POOL_RESOLVER] = "finloop-resolve",
		[IO_POOL_CPU] = "finloop-cpu",
	};
	int err = mailbox_init(&dispatcher->mailbox);

	if (err)
		return err;
	dispatcher->engine = engine;
	dispatcher->pending = pending;
	dispatcher->files_on_workers = config->files_on_workers;
	dispatcher->fork_generation = fork_generation;
	for (int pool = 0; pool < NR_IO_POOLS; pool++)
		thread_pool_init(&dispatcher->pools[pool], names[pool], config->max_workers[pool],
				 &dispatcher->mailbox);
	io_init_reader(&dispatcher->wakeup, dispatcher->mailbox.event_fd, &dispatcher->wakeup_count,
		       sizeof(dispatcher->wakeup_count), woken);
	io_submit(dispatcher, &dispatcher->wakeup);
	return 0;
}

/* Every other io must have ended. */
void dispatcher_stop(struct dispatcher *dispatcher)
{
	for (int pool = 0; pool < NR_IO_POOLS; pool++)
		thread_pool_stop(&dispatcher->pools[pool]);
	dispatcher->is_stopped = true;
	io_cancel(dispatcher, &dispatcher->wakeup);
}

void dispatcher_free(struct dispatcher *dispatcher)
{
	dispatcher->engine->ops->destroy(dispatcher->engine);
	mailbox_free(&dispatcher->mailbox);
}
