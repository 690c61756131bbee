// SPDX-License-Identifier: MIT
#include <assert.h>

#include "io/dispatch.h"
#include "io/whole_file.h"
#include "util/disk.h"

/* The budget of a round. What is left over waits for the next, which comes without a sleep. */
#define ROUND_CALLS 256
#define ROUND_BYTES (1 << 20)

/* With this many file calls in flight, their checks would cost more than waking a worker. */
#define MIN_BATCH 16

/* While calls end without a sleep, a poll that would start nothing is made only this often. */
#define POLL_PERIOD_NS FIN_US(100)

static void count_call(struct dispatcher *dispatcher, const struct io *io, enum io_tier tier)
{
	dispatcher->file_calls[tier] += io_pool_of(io) == IO_POOL_FILE;
}

static void submit_to_engine(struct dispatcher *dispatcher, struct io *io)
{
	dispatcher->engine_has_work = true;
	dispatcher->engine->ops->submit(dispatcher->engine, io);
}

static bool has_path(const struct io *io)
{
	return io_takes(io, IO_ARGS_FILE) && io->file->path && io->file->path[0];
}

/* The right to a read, a write, a sync or a close came with its descriptor. */
static bool uses_callers_rights(const struct io *io)
{
	return io_takes(io, IO_ARGS_FILE) || io_takes(io, IO_ARGS_JOB);
}

static bool is_whole_file(const struct io *io)
{
	return io->kind == IO_READ_FILE || io->kind == IO_READ_BENEATH;
}

static bool waits_for_disk(const struct io *io)
{
	return io->need == NEEDS_DISK || io->need == NEEDS_DISK_NOWAIT;
}

static bool is_miss(const struct io *io)
{
	return waits_for_disk(io) && (io_has(io, IO_INPUT) || is_whole_file(io));
}

/* The io has its result. This may be called more than once. */
static void end_miss(struct io *io)
{
	if (!is_miss(io))
		return;
	nr_misses--;
	io->need = NEEDS_NOTHING;
}

static void finish_job(struct dispatcher *dispatcher, struct io *io, int result)
{
	end_miss(io);
	io_complete_now(dispatcher, io, result);
}

static void add_job(struct dispatcher *dispatcher, struct list *jobs, struct io *io)
{
	count_call(dispatcher, io, TIER_WORKER);
	workers_add(&dispatcher->workers, jobs, io);
}

static bool engine_takes_file(const struct dispatcher *dispatcher, const struct io *io,
			      enum io_kind kind)
{
	return waits_for_disk(io) && dispatcher->engine->takes_files[kind] &&
	       !dispatcher->files_on_workers && !(has_path(io) && kernel_workers_are_outdated());
}

/* Send the io where its need says, or add it to @jobs. */
static void route(struct dispatcher *dispatcher, struct io *io, struct list *jobs)
{
	struct list *done = &dispatcher->engine->done;
	int err;

	if (io->need == NEEDS_NOTHING) {
		count_call(dispatcher, io, TIER_INLINE);
		io_finish(done, io, io->result);
		return;
	}
	if (is_miss(io))
		nr_misses++;
	err = uses_callers_rights(io) ? workers_follow_confinement(&dispatcher->workers) : 0;
	if (err) {
		io_finish(done, io, err);
	} else if (io->need == NEEDS_PEER) {
		submit_to_engine(dispatcher, io);
	} else if (engine_takes_file(dispatcher, io, io->kind)) {
		count_call(dispatcher, io, TIER_ENGINE);
		kernel_workers_note_use();
		submit_to_engine(dispatcher, io);
	} else if (is_whole_file(io) && engine_takes_file(dispatcher, io, IO_OPEN)) {
		((struct whole_file *)io->file->out)->need = io->need;
		io_finish(done, io, WHOLE_FILE_IN_STEPS);
	} else {
		add_job(dispatcher, jobs, io);
	}
}

/* A call that has no inline form, such as a sync, is for the engine if that can take it. */
static enum io_need try_inline(struct dispatcher *dispatcher, struct io *io)
{
	const struct io_kind_info *kind = &io_kinds[io->kind];

	if (!io_is_transfer(io))
		dispatcher->context.last_read.fd = -1;
	if (!kind->inline_form)
		return NEEDS_DISK;
	if (dispatcher->files_on_workers)
		return io_is_transfer(io) ? need_of_descriptor(io, fd_type(io->fd)) : NEEDS_THREAD;
	return kind->inline_form(&dispatcher->context, io);
}

/*
 * Where to note what the last call like this one needed, or NULL if the call is always looked at. A
 * transfer at an offset fails on a pipe, a socket or a terminal, so it cannot keep a worker waiting for
 * those even if close(2) has given its number to one.
 */
static uint8_t *find_last_need(struct dispatcher *dispatcher, const struct io *io)
{
	struct fd_table *fds = dispatcher->fds;

	if (io_is_transfer(io))
		return io->offset == IO_POSITION ? NULL : fd_last_need(fds, io->fd);
	return io_has(io, IO_BATCHES) && has_path(io) ? &dispatcher->last_need[io->kind] : NULL;
}

/*
 * A worker can make any call, and under load that costs less than finding out where else it can run.
 * So a call is not looked at if the last one like it had a need in the set @batched.
 */
static enum io_need find_need(struct dispatcher *dispatcher, struct io *io, unsigned int batched)
{
	uint8_t *last_need = find_last_need(dispatcher, io);

	if (!last_need)
		return try_inline(dispatcher, io);
	if (!(batched & 1U << *last_need))
		return *last_need = try_inline(dispatcher, io);
	dispatcher->context.last_read.fd = -1;
	return NEEDS_UNKNOWN;
}

static void begin_round(struct inline_context *context, uint64_t now_ns)
{
	context->now_ns = now_ns;
	context->copied = 0;
}

static void run_round(struct dispatcher *dispatcher, uint64_t now_ns)
{
	struct workers *workers = &dispatcher->workers;
	bool is_deep = dispatcher->nr_undecided + workers->nr_jobs[IO_POOL_FILE] >= MIN_BATCH;
	bool may_batch = (is_deep || dispatcher->nr_undecided > 1) &&
			 workers_keep_up(workers, IO_POOL_FILE);
	unsigned int batched = may_batch && is_deep ? 1U << NEEDS_NOTHING | 1U << NEEDS_THREAD : 0;
	struct inline_context *context = &dispatcher->context;
	struct list jobs;

	list_init(&jobs);
	begin_round(context, now_ns);
	for (int n = 0;
	     dispatcher->nr_undecided && n < ROUND_CALLS && context->copied < ROUND_BYTES; n++) {
		struct io *io = to_io(list_pop(&dispatcher->undecided));

		dispatcher->nr_undecided--;
		io->need = find_need(dispatcher, io, batched);
		if (may_batch && io->need == NEEDS_THREAD)
			batched |= 1U << NEEDS_THREAD;
		route(dispatcher, io, &jobs);
	}
	workers_hand_over(workers, &jobs);
}

/*
 * A round comes before the poll. But once the callbacks have started as many calls as workers last
 * returned, few more are likely, and these can run during the rest of the callback.
 */
static void add_to_round(struct dispatcher *dispatcher, struct io *io)
{
	io->state = IO_UNDECIDED;
	list_append(&dispatcher->undecided, &io->task.link);
	if (++dispatcher->nr_undecided != dispatcher->nr_returned)
		return;
	dispatcher->nr_returned = 0;
	run_round(dispatcher, clock_ns(CLOCK_MONOTONIC));
}

/* Cannot fail. The io's task runs later, from the loop, even if the result is known at once. */
void io_submit(struct dispatcher *dispatcher, struct io *io)
{
	enum io_pool pool = io_pool_of(io);

	if (pool == IO_POOL_NONE || (io->hints & IO_POLLABLE))
		io_submit_with_need(dispatcher, io, NEEDS_PEER);
	else
		io_submit_with_need(dispatcher, io,
				    pool == IO_POOL_FILE ? NEEDS_UNKNOWN : NEEDS_THREAD);
}

/* The same, for an owner that has been told what the io needs. */
void io_submit_with_need(struct dispatcher *dispatcher, struct io *io, enum io_need need)
{
	struct list jobs;

	assert(!io_is_busy(io));
	io->cancelled = false;
	io->need = need;
	dispatcher->workers.is_confinement_checked = false;
	if (need == NEEDS_PEER) {
		submit_to_engine(dispatcher, io);
	} else if (need == NEEDS_UNKNOWN) {
		add_to_round(dispatcher, io);
	} else {
		list_init(&jobs);
		route(dispatcher, io, &jobs);
		workers_hand_over(&dispatcher->workers, &jobs);
	}
	if (need != NEEDS_THREAD || io->state != IO_ON_WORKER || dispatcher->workers.spin.ends_ns)
		notify(&dispatcher->notifier);
}

/* Make the call now, in a round of its own. Returns its result, or -EAGAIN if it could wait. */
int io_try_inline(struct dispatcher *dispatcher, struct io *io, uint64_t now_ns)
{
	begin_round(&dispatcher->context, now_ns);
	if (try_inline(dispatcher, io) != NEEDS_NOTHING)
		return -EAGAIN;
	count_call(dispatcher, io, TIER_INLINE);
	return io->result;
}

/* Whether the caller may send this part of a file on the loop's thread. That counts as an inline call. */
bool io_pages_are_ready(struct dispatcher *dispatcher, int fd, uint64_t start, size_t len)
{
	bool are_ready = !dispatcher->files_on_workers &&
			 pages_are_ready(&dispatcher->context, fd, start, len);

	dispatcher->file_calls[TIER_INLINE] += are_ready;
	return are_ready;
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
		if (workers_take_back(&dispatcher->workers, io, thread_pool_cancel))
			finish_job(dispatcher, io, -ECANCELED);
	} else {
		dispatcher->engine_has_work |= io_is_busy(io);
		dispatcher->engine->ops->cancel(dispatcher->engine, io);
	}
}

/* For a shutdown: cancel the io, and do not wait for a call that its job has marked as abandonable. */
void io_abandon(struct dispatcher *dispatcher, struct io *io)
{
	io_cancel(dispatcher, io);
	if (workers_take_back(&dispatcher->workers, io, thread_pool_abandon))
		finish_job(dispatcher, io, -ECANCELED);
}

/*
 * Whether a worker has left the io undone. Either its device was not ready, or it has not been looked at
 * and may do better elsewhere.
 */
static bool needs_another_try(const struct io *io)
{
	bool is_refused = io->job_state == JOB_REFUSED;

	if (io->need == NEEDS_DEVICE)
		return io->result == -EAGAIN && !is_refused;
	return io->need == NEEDS_UNKNOWN &&
	       (is_refused || (io->result == -ESPIPE && io_is_transfer(io)));
}

static void try_again(struct dispatcher *dispatcher, struct io *io)
{
	if (io->need == NEEDS_DEVICE) {
		submit_to_engine(dispatcher, io);
		return;
	}
	*find_last_need(dispatcher, io) = NEEDS_UNKNOWN;
	add_to_round(dispatcher, io);
}

/* Queue the tasks of the posts that have come, and of the ios that workers have run. */
void dispatcher_collect(struct dispatcher *dispatcher)
{
	struct list ios;

	if (!mailbox_has_mail(&dispatcher->workers.mailbox))
		return;
	list_init(&ios);
	workers_collect(&dispatcher->workers, dispatcher->pending, &ios);
	while (!list_empty(&ios)) {
		struct io *io = to_io(list_pop(&ios));

		dispatcher->nr_returned += io_pool_of(io) == IO_POOL_FILE;
		if (!needs_another_try(io))
			finish_job(dispatcher, io, io->result);
		else if (io->cancelled)
			finish_job(dispatcher, io, -ECANCELED);
		else
			try_again(dispatcher, io);
	}
}

static int poll_engine(struct dispatcher *dispatcher, uint64_t now_ns, uint64_t timeout_ns)
{
	struct engine *engine = dispatcher->engine;
	struct list jobs;
	int err;

	dispatcher->polled_ns = now_ns;
	dispatcher->engine_has_work = false;
	if (timeout_ns && !mailbox_begin_sleep(&dispatcher->workers.mailbox))
		timeout_ns = 0;
	err = engine->ops->wait(engine, timeout_ns);
	mailbox_end_sleep(&dispatcher->workers.mailbox);
	list_init(&jobs);
	while (!list_empty(&engine->declined))
		add_job(dispatcher, &jobs, to_io(list_pop(&engine->declined)));
	workers_hand_over(&dispatcher->workers, &jobs);
	return err;
}

static bool has_results(struct dispatcher *dispatcher)
{
	return !list_empty(&dispatcher->engine->done) ||
	       mailbox_has_mail(&dispatcher->workers.mailbox);
}

/* The loop spins only while it has nothing else to do, so it looks at the engine too. */
static int wait_for_results(struct dispatcher *dispatcher, uint64_t now_ns, uint64_t timeout_ns)
{
	while (timeout_ns > SPIN_NS + WAKE_DELAY_NS && !has_results(dispatcher) &&
	       spin_goes_on(&dispatcher->workers.spin)) {
		int err = poll_engine(dispatcher, now_ns, 0);

		if (err)
			return err;
		cpu_relax();
	}
	if (has_results(dispatcher)) {
		if (!dispatcher->engine_has_work && now_ns - dispatcher->polled_ns < POLL_PERIOD_NS)
			return 0;
		timeout_ns = 0;
	}
	return poll_engine(dispatcher, now_ns, timeout_ns);
}

/* Start what is queued, and wait up to @timeout_ns for a task on the engine's done list or pending. */
int dispatcher_wait(struct dispatcher *dispatcher, uint64_t now_ns, uint64_t timeout_ns)
{
	struct list *pos;
	int err;

	mailbox_end_sleep(&dispatcher->workers.mailbox);
	dispatcher->nr_returned = 0;
	if (dispatcher->nr_undecided)
		run_round(dispatcher, now_ns);
	if (dispatcher->nr_undecided || !list_empty(dispatcher->pending))
		timeout_ns = 0;
	err = wait_for_results(dispatcher, now_ns, timeout_ns);
	dispatcher_collect(dispatcher);
	if (nr_misses)
		list_for_each(pos, &dispatcher->engine->done)
			end_miss(to_io(pos));
	return err;
}

/* The engine reads the mailbox too, but the ring is slow to tell of that: see ring_expose(). */
int dispatcher_expose(struct dispatcher *dispatcher, int set_fd)
{
	return add_to_set(set_fd, dispatcher->workers.mailbox.event_fd) ?:
		       dispatcher->engine->ops->expose(dispatcher->engine, set_fd);
}

/*
 * For an embedded loop. Returns false if there is work that the exposed descriptors may not show. That
 * is also how such a loop spins: its host goes on polling, and does its own work meanwhile.
 */
bool dispatcher_begin_sleep(struct dispatcher *dispatcher)
{
	const struct engine *engine = dispatcher->engine;

	if (dispatcher->nr_undecided || !list_empty(&engine->done) ||
	    engine->ops->has_work(engine) || spin_goes_on(&dispatcher->workers.spin))
		return false;
	/* Whatever wakes the host stays readable until the engine has been polled. */
	dispatcher->engine_has_work = true;
	return mailbox_begin_sleep(&dispatcher->workers.mailbox);
}

static void woken(struct task *task)
{
	struct dispatcher *dispatcher = container_of(task, struct dispatcher, wakeup.task);

	io_take(&dispatcher->wakeup);
	if (!dispatcher->is_stopped)
		io_submit(dispatcher, &dispatcher->wakeup);
}

/* Takes over @engine, unless it fails. */
int dispatcher_init(struct dispatcher *dispatcher, struct engine *engine, struct list *pending,
		    struct fd_table *fds, const struct dispatcher_config *config)
{
	int err = workers_init(&dispatcher->workers, config->max_workers);

	if (err)
		return err;
	dispatcher->engine = engine;
	dispatcher->pending = pending;
	dispatcher->fds = fds;
	list_init(&dispatcher->undecided);
	dispatcher->context.last_read.fd = -1;
	dispatcher->files_on_workers = config->files_on_workers;
	dispatcher->workers.has_fixed_rights = config->has_fixed_rights;
	dispatcher->fork_generation = fork_generation;
	io_init_reader(&dispatcher->wakeup, dispatcher->workers.mailbox.event_fd,
		       &dispatcher->wakeup_count, sizeof(dispatcher->wakeup_count), woken);
	dispatcher->wakeup.hints |= IO_ONE_READ_EMPTIES;
	io_submit(dispatcher, &dispatcher->wakeup);
	return 0;
}

/* Every other io must have ended. */
void dispatcher_stop(struct dispatcher *dispatcher)
{
	workers_stop(&dispatcher->workers);
	dispatcher->is_stopped = true;
	io_cancel(dispatcher, &dispatcher->wakeup);
}

void dispatcher_free(struct dispatcher *dispatcher)
{
	dispatcher->engine->ops->destroy(dispatcher->engine);
	mailbox_free(&dispatcher->workers.mailbox);
}
