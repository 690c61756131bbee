// SPDX-License-Identifier: MIT
#include <assert.h>
#include <fcntl.h>

#include "io/dispatch.h"
#include "util/clock.h"

/* The budget of a round. What is left over waits for the next, which comes without a sleep. */
#define ROUND_CALLS 256
#define ROUND_BYTES (1 << 20)

/*
 * With more calls than this in a round, the other tiers are faster where they can share one system
 * call among them all, or spread them over several CPUs.
 */
#define MAX_INLINE_BATCH 8

#define MISSES_BEFORE_BACKOFF 4
#define CALLS_SKIPPED	      16

/* While inline calls keep the loop busy, a poll that would start nothing is made only this often. */
#define POLL_PERIOD_NS FIN_US(100)

static void count_call(struct dispatcher *dispatcher, const struct io *io, enum io_tier tier)
{
	dispatcher->file_calls[tier] += io_kinds[io->kind].pool == IO_POOL_FILE;
}

static void submit_to_engine(struct dispatcher *dispatcher, struct io *io, bool may_block)
{
	io->may_block = may_block;
	dispatcher->engine_has_work = true;
	dispatcher->engine->ops->submit(dispatcher->engine, io);
}

static bool has_path(const struct io *io)
{
	return io_takes(io, IO_ARGS_FILE) && io->file->path && io->file->path[0];
}

/* After a failure the workers' rights count as unknown, so the next call that needs them tries again. */
static int renew_pools(struct dispatcher *dispatcher)
{
	dispatcher->confinement = CONFINEMENT_UNKNOWN;
	dispatcher->is_confinement_checked = false;
	for (int pool = 0; pool < NR_IO_POOLS; pool++) {
		int err = thread_pool_renew(&dispatcher->pools[pool]);

		if (err)
			return err;
	}
	dispatcher->confinement = confinement_of_caller();
	return 0;
}

int dispatcher_renew_workers(struct dispatcher *dispatcher)
{
	kernel_workers_outdate();
	return renew_pools(dispatcher);
}

/*
 * No worker may do what its caller no longer can. A read, a write, a sync or a close needs no check,
 * since the right to it came with the descriptor. The calls of one round share a check.
 */
static int follow_confinement(struct dispatcher *dispatcher, const struct io *io)
{
	struct confinement now;
	int err = 0;

	if (dispatcher->is_confinement_checked ||
	    !(io_takes(io, IO_ARGS_FILE) || io_takes(io, IO_ARGS_JOB)))
		return 0;
	now = confinement_since(&dispatcher->confinement);
	if (!confinement_equal(&now, &dispatcher->confinement))
		err = renew_pools(dispatcher);
	dispatcher->is_confinement_checked = !err;
	return err;
}

/* A call that needs no check may have started the worker, with rights that the others lack. */
static void note_new_worker(struct dispatcher *dispatcher)
{
	struct confinement now = confinement_of_caller();

	if (!confinement_equal(&now, &dispatcher->confinement))
		dispatcher->confinement = CONFINEMENT_UNKNOWN;
}

static void submit_to_worker(struct dispatcher *dispatcher, struct io *io)
{
	const struct io_kind_info *kind = &io_kinds[io->kind];
	int err;

	count_call(dispatcher, io, TIER_WORKER);
	io->state = IO_ON_WORKER;
	err = thread_pool_submit(&dispatcher->pools[kind->pool], io);
	if (err > 0)
		note_new_worker(dispatcher);
	if (err >= 0)
		return;
	if (io_has(io, IO_MUST_RUN))
		err = io_result_of(kind->blocking(io));
	io_finish(&dispatcher->engine->done, io, err);
}

/* The ring of Linux 6.1 refuses a link from an empty path, whatever the flags say. */
static bool links_descriptor(const struct io *io)
{
	return io->kind == IO_LINK && (io->file->flags & AT_EMPTY_PATH);
}

static bool engine_takes_file(const struct dispatcher *dispatcher, const struct io *io)
{
	return dispatcher->engine->takes_files[io->kind] && !dispatcher->files_on_workers &&
	       !(has_path(io) && kernel_workers_are_outdated());
}

/* Unless @may_block, the engine may try the call on the loop's thread, in its no-wait mode. */
static void submit_file_call(struct dispatcher *dispatcher, struct io *io, bool may_block)
{
	int err = follow_confinement(dispatcher, io);

	if (err) {
		io_finish(&dispatcher->engine->done, io, err);
	} else if (engine_takes_file(dispatcher, io) && !links_descriptor(io)) {
		count_call(dispatcher, io, TIER_ENGINE);
		kernel_workers_note_use();
		submit_to_engine(dispatcher, io, may_block);
	} else {
		submit_to_worker(dispatcher, io);
	}
}

/* Returns false if @result says that the inline form has not made the call. */
static bool finish_inline(struct dispatcher *dispatcher, struct io *io, int result)
{
	if (result == -EAGAIN)
		return false;
	count_call(dispatcher, io, TIER_INLINE);
	io_finish(&dispatcher->engine->done, io, result);
	return true;
}

/* Whether an earlier read of this round has shown that the engine can try this one too. */
static bool can_batch_read(const struct dispatcher *dispatcher, const struct io *io,
			   const struct fd_facts *facts)
{
	return io_has(io, IO_INPUT) && io->offset >= 0 && engine_takes_file(dispatcher, io) &&
	       facts->storage == STORAGE_DISK && !facts->updates_atime && !facts->needs_block_map &&
	       facts->times_ns && facts->confirmed_round == dispatcher->context.round;
}

/* For a read or a write of a file that cannot be polled, with fresh @facts. */
static void submit_file_transfer(struct dispatcher *dispatcher, struct io *io,
				 struct fd_facts *facts)
{
	bool at_position = io->offset == IO_POSITION;
	bool is_direct = engine_takes_file(dispatcher, io) &&
			 facts_say_direct(&dispatcher->context, io, facts, at_position);

	io->loads_block_map = io_has(io, IO_INPUT) && facts->needs_block_map;
	/* The ring would poll a FUSE file on this thread, and loses the position of direct I/O. */
	if (facts->storage == STORAGE_UNKNOWN || io->loads_block_map || (is_direct && at_position))
		submit_to_worker(dispatcher, io);
	else if (facts->storage == STORAGE_DISK)
		submit_file_call(dispatcher, io,
				 io_has(io, IO_INPUT) ? facts->updates_atime : !is_direct);
	else
		submit_file_call(dispatcher, io, facts->storage != STORAGE_DEVICE);
}

static void dispatch_transfer(struct dispatcher *dispatcher, struct io *io, bool in_batch)
{
	struct inline_context *context = &dispatcher->context;
	struct fd_facts *facts;
	int err = fd_get_facts(dispatcher->fds, io->fd, &facts);

	if (err) {
		io_finish(&dispatcher->engine->done, io, err);
		return;
	}
	if (in_batch && can_batch_read(dispatcher, io, facts)) {
		submit_file_call(dispatcher, io, false);
		return;
	}
	if (!dispatcher->files_on_workers &&
	    finish_inline(dispatcher, io, inline_transfer(context, io, facts)))
		return;
	facts_refresh(context, io, facts);
	/* A worker must never wait for a peer. */
	if (facts->storage == STORAGE_NONE)
		submit_to_engine(dispatcher, io, false);
	else
		submit_file_transfer(dispatcher, io, facts);
}

/* A call with no path is always tried. That is cheap, and a prompt close frees its number. */
static int call_inline_form(struct dispatcher *dispatcher, struct io *io, bool in_batch)
{
	int (*form)(struct inline_context *, struct io *) = io_kinds[io->kind].inline_form;
	struct inline_backoff *backoff = &dispatcher->backoff[io->kind];
	int result;

	if (!has_path(io))
		return form(&dispatcher->context, io);
	if (in_batch && !io_has(io, IO_INLINE_IN_BATCH))
		return -EAGAIN;
	if (backoff->calls_to_skip) {
		backoff->calls_to_skip--;
		return -EAGAIN;
	}
	result = form(&dispatcher->context, io);
	if (result != -EAGAIN)
		backoff->misses = 0;
	else if (backoff->misses < MISSES_BEFORE_BACKOFF)
		backoff->misses++;
	else
		backoff->calls_to_skip = CALLS_SKIPPED;
	return result;
}

static void begin_round(struct inline_context *context, uint64_t now_ns)
{
	context->round++;
	context->now_ns = now_ns;
	context->copied = 0;
}

static void note_change(struct inline_context *context, const struct io *io)
{
	if (io_has(io, IO_CHANGES_FILE | IO_RETURNS_FD))
		context->changed_ns = context->now_ns;
}

static void run_round(struct dispatcher *dispatcher, uint64_t now_ns)
{
	struct inline_context *context = &dispatcher->context;
	bool in_batch = dispatcher->nr_undecided > MAX_INLINE_BATCH;

	begin_round(context, now_ns);
	for (int n = 0;
	     dispatcher->nr_undecided && n < ROUND_CALLS && context->copied < ROUND_BYTES; n++) {
		struct io *io = to_io(list_pop(&dispatcher->undecided));

		dispatcher->nr_undecided--;
		note_change(context, io);
		if (io_is_transfer(io))
			dispatch_transfer(dispatcher, io, in_batch);
		else if (!finish_inline(dispatcher, io, call_inline_form(dispatcher, io, in_batch)))
			submit_file_call(dispatcher, io, true);
	}
}

/* Cannot fail. The io's task runs later, from the loop, even if the result is known at once. */
void io_submit(struct dispatcher *dispatcher, struct io *io)
{
	const struct io_kind_info *kind = &io_kinds[io->kind];

	assert(!io_is_busy(io));
	io->cancelled = false;
	io->loads_block_map = false;
	dispatcher->is_confinement_checked = false;
	if (kind->pool == IO_POOL_NONE || (io->hints & IO_POLLABLE)) {
		submit_to_engine(dispatcher, io, false);
	} else if (io_is_transfer(io) || (kind->inline_form && !dispatcher->files_on_workers)) {
		io->state = IO_UNDECIDED;
		list_append(&dispatcher->undecided, &io->task.link);
		dispatcher->nr_undecided++;
	} else {
		submit_file_call(dispatcher, io, true);
	}
	if (io->state != IO_ON_WORKER)
		notify(&dispatcher->notifier);
}

/* Make the call now, in a round of its own. Returns its result, or -EAGAIN if it could wait. */
int io_try_inline(struct dispatcher *dispatcher, struct io *io, uint64_t now_ns)
{
	struct fd_facts *facts;
	int result;

	if (dispatcher->files_on_workers)
		return -EAGAIN;
	begin_round(&dispatcher->context, now_ns);
	note_change(&dispatcher->context, io);
	if (!io_is_transfer(io))
		result = call_inline_form(dispatcher, io, false);
	else if (fd_get_facts(dispatcher->fds, io->fd, &facts))
		result = -EAGAIN;
	else
		result = inline_transfer(&dispatcher->context, io, facts);
	if (result != -EAGAIN)
		count_call(dispatcher, io, TIER_INLINE);
	return result;
}

/* The io still completes, with -ECANCELED or its real result. An idle io stays idle. */
void io_cancel(struct dispatcher *dispatcher, struct io *io)
{
	/* The engine's state, and a lock that may have been held at the fork, are the parent's. */
	if (dispatcher_is_forked(dispatcher))
		return;
	if (io_is_busy(io))
		notify(&dispatcher->notifier);
	if (io->state == IO_UNDECIDED) {
		io->cancelled = true;
		dispatcher->nr_undecided--;
		io_finish(&dispatcher->engine->done, io, -ECANCELED);
	} else if (io->state == IO_ON_WORKER) {
		io->cancelled = true;
		if (thread_pool_cancel(&dispatcher->pools[io_kinds[io->kind].pool], io))
			io_complete_now(dispatcher, io, -ECANCELED);
	} else {
		dispatcher->engine_has_work |= io_is_busy(io);
		dispatcher->engine->ops->cancel(dispatcher->engine, io);
	}
}

/* For a shutdown: cancel the io, and do not wait for a call that its job has marked as abandonable. */
void io_abandon(struct dispatcher *dispatcher, struct io *io)
{
	io_cancel(dispatcher, io);
	if (io->state == IO_ON_WORKER &&
	    thread_pool_abandon(&dispatcher->pools[io_kinds[io->kind].pool], io))
		io_complete_now(dispatcher, io, -ECANCELED);
}

/* Start what is queued, and wait up to @timeout_ns for an io to appear on the engine's done list. */
int dispatcher_wait(struct dispatcher *dispatcher, uint64_t now_ns, uint64_t timeout_ns)
{
	struct engine *engine = dispatcher->engine;
	uint64_t inline_calls = dispatcher->file_calls[TIER_INLINE];
	int err;

	if (dispatcher->nr_undecided)
		run_round(dispatcher, now_ns);
	if (dispatcher->file_calls[TIER_INLINE] != inline_calls && !dispatcher->engine_has_work &&
	    now_ns - dispatcher->polled_ns < POLL_PERIOD_NS)
		return 0;
	dispatcher->polled_ns = now_ns;
	dispatcher->engine_has_work = false;
	err = engine->ops->wait(engine, dispatcher->nr_undecided ? 0 : timeout_ns);
	while (!list_empty(&engine->declined))
		submit_to_worker(dispatcher, to_io(list_pop(&engine->declined)));
	return err;
}

/* The engine reads the mailbox too, but the ring is slow to tell of that: see ring_expose(). */
int dispatcher_expose(struct dispatcher *dispatcher, int set_fd)
{
	return add_to_set(set_fd, dispatcher->mailbox.event_fd) ?:
		       dispatcher->engine->ops->expose(dispatcher->engine, set_fd);
}

/* Whether there is work that the exposed descriptors may not show. */
bool dispatcher_has_work(const struct dispatcher *dispatcher)
{
	const struct engine *engine = dispatcher->engine;

	return dispatcher->nr_undecided || !list_empty(&engine->done) ||
	       engine->ops->has_work(engine);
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
		    struct fd_table *fds, const struct dispatcher_config *config)
{
	static const char *const names[NR_IO_POOLS] = {
		[IO_POOL_FILE] = "finloop-file",
		[IO_POOL_RESOLVER] = "finloop-resolve",
		[IO_POOL_CPU] = "finloop-cpu",
	};
	int err = mailbox_init(&dispatcher->mailbox);

	if (err)
		return err;
	dispatcher->engine = engine;
	dispatcher->pending = pending;
	dispatcher->fds = fds;
	list_init(&dispatcher->undecided);
	dispatcher->files_on_workers = config->files_on_workers;
	dispatcher->fork_generation = fork_generation;
	dispatcher->confinement = confinement_of_caller();
	for (int pool = 0; pool < NR_IO_POOLS; pool++)
		thread_pool_init(&dispatcher->pools[pool], names[pool], config->max_workers[pool],
				 &dispatcher->mailbox);
	io_init_reader(&dispatcher->wakeup, dispatcher->mailbox.event_fd, &dispatcher->wakeup_count,
		       sizeof(dispatcher->wakeup_count), woken);
	dispatcher->wakeup.hints |= IO_ONE_READ_EMPTIES;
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
