// SPDX-License-Identifier: MIT
/*
 * A log is a queue of batches and commands, worked off one at a time. Records join the last batch
 * until it is full or on its way, so the slower the output, the larger the writes.
 *
 * Durable flushes share a sync. The first to reach the head of the queue puts the sync behind the
 * last that is queued by then, and flushes step aside to wait for it. Later ones do not move it.
 *
 * Each step is a blocking call on another thread, which has the outputs to itself meanwhile. The
 * ring is not used: it continues a short write on its own, and does not tell where that ended.
 */
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include <finloop/log.h>

#include "log/output.h"
#include "log/thread.h"
#include "loop/handle.h"
#include "loop/op.h"
#include "util/options.h"

#define BATCH_SIZE	 ((64 << 10) - sizeof(struct log_batch))
#define SMALL_BATCH_SIZE (256 - sizeof(struct log_batch))

enum log_step {
	STEP_IDLE,
	STEP_OPEN,
	STEP_WRITE,
	STEP_SYNC,
	STEP_CLOSE,
};

/* Failures are numbered from 1, in the order in which they happen. */
struct failures {
	uint64_t count;
	uint64_t reported; /* A flush's callback has been told of those up to this one. */
	int error;	   /* This is from the first that came after all others were reported. */
};

/* A flush answers for the failures from the last reported when it was made, to its own turn. */
struct failure_range {
	uint64_t after;
	uint64_t last;
};

/* An open or a flush. It holds the log until its callback. */
struct command {
	struct op op; /* Its block is the path to open. */
	struct log_item item;
	struct fin_log *log;
	struct failure_range failures;
	struct failure_range sync_failures;
	uint32_t nr_writes; /* The log's count when the flush began to wait for a sync. */
	int result;
};

OP_FITS(struct command);

struct fin_log {
	struct handle handle;
	struct fin_log_opts opts;
	struct list items;
	size_t queued;
	bool has_path;
	bool is_text; /* Every record so far ends in a newline. */
	struct task start;

	struct log_item sync;	   /* It is among the items while flushes gather for it. */
	struct list awaiting_sync; /* Those flushes, in order. Their records have been written. */
	uint32_t nr_writes;
	size_t nr_unsynced; /* A sync or close that fails loses this many records. */

	enum log_step step;
	struct log_item *current; /* The item that the step is for. It is off the list. */
	struct io io;
	bool on_own_thread;
	struct log_thread thread;
	struct output output;
	struct output next_output;    /* It is open, and waits for the output to be closed. */
	struct log_batch *torn_batch; /* It is kept for as long as a fragment points into it. */

	struct failures failures;
	/* Those of syncs and closes are counted again, so that no plain flush uses them up. */
	struct failures sync_failures;
};

static struct log_batch *to_batch(struct log_item *item)
{
	return container_of(item, struct log_batch, item);
}

static struct command *to_command(struct log_item *item)
{
	return container_of(item, struct command, item);
}

static void add_failure(struct failures *failures, int error)
{
	if (failures->count++ == failures->reported)
		failures->error = error;
}

/* End @range at the latest failure, and return an error if it holds any. */
static int end_range(const struct failures *failures, struct failure_range *range)
{
	range->last = failures->count;
	return range->last > range->after ? failures->error : 0;
}

static void mark_reported(struct failures *failures, const struct failure_range *range)
{
	if (failures->reported < range->last)
		failures->reported = range->last;
}

static void report(struct task *task)
{
	struct command *command = op_of(task);
	struct fin_log *log = command->log;

	/* The ranges of an open, and of a flush that was cancelled, are empty. */
	if (command->op.cb) {
		mark_reported(&log->failures, &command->failures);
		mark_reported(&log->sync_failures, &command->sync_failures);
	}
	handle_put(&log->handle);
	op_finish(&command->op, command->result);
}

static void finish_command(struct command *command, int result)
{
	list_remove(&command->item.link);
	command->result = result;
	loop_defer(command->op.loop, &command->op.io.task);
}

/* End the flush's ranges at the latest failures, and return its result. */
static int end_ranges(struct fin_log *log, struct command *flush)
{
	int err = end_range(&log->failures, &flush->failures), sync_err = 0;

	if (flush->item.kind == LOG_DURABLE_FLUSH)
		sync_err = end_range(&log->sync_failures, &flush->sync_failures);
	return err ?: sync_err;
}

/* Queue the sync behind the last durable flush from @first on that is for the same output. */
static void queue_sync(struct fin_log *log, struct log_item *first)
{
	struct list *last = &first->link;

	for (struct list *link = last; link != &log->items; link = link->next) {
		enum log_item_kind kind = container_of(link, struct log_item, link)->kind;

		if (kind == LOG_OPEN)
			break;
		if (kind == LOG_DURABLE_FLUSH)
			last = link;
	}
	list_prepend(last, &log->sync.link);
}

/* A plain flush waits for a queued sync too, so that flushes end in order. */
static void start_flush(struct fin_log *log, struct command *flush)
{
	bool needs_sync = flush->item.kind == LOG_DURABLE_FLUSH && output_needs_sync(&log->output);

	if (needs_sync && list_empty(&log->sync.link))
		queue_sync(log, &flush->item);
	flush->result = end_ranges(log, flush);
	flush->nr_writes = log->nr_writes;
	if (list_empty(&log->sync.link))
		finish_command(flush, flush->result);
	else
		list_move_to_end(&log->awaiting_sync, &flush->item.link);
}

/*
 * A sync that fails also loses the records behind a flush, which that flush does not cover. Such a
 * flush gets the error without using it up, so that a flush which covers them gets it too.
 */
static void end_sync(struct fin_log *log, int result)
{
	while (!list_empty(&log->awaiting_sync)) {
		struct command *flush = container_of(log->awaiting_sync.next, struct command,
						     item.link);
		int err = flush->nr_writes == log->nr_writes ? end_ranges(log, flush) : result;

		finish_command(flush, flush->result ?: err);
	}
}

/* This runs on a file worker or on the log's own thread. */
static int make_step(struct io *io)
{
	struct fin_log *log = container_of(io, struct fin_log, io);

	switch (log->step) {
	case STEP_OPEN:
		return output_open(&log->next_output, to_command(log->current)->op.block,
				   log->opts.mode);
	case STEP_WRITE:
		return output_write(&log->output, to_batch(log->current));
	case STEP_SYNC:
		return output_sync(&log->output);
	default:
		return output_close(&log->output);
	}
}

static ssize_t run_step(struct io *io)
{
	return set_errno(make_step(io));
}

static void step_done(struct task *task);

static void start_step(struct fin_log *log, enum log_step step, struct log_item *item)
{
	if (item)
		list_remove(&item->link);
	log->step = step;
	log->current = item;
	log->on_own_thread = step != STEP_OPEN && log->output.kind != OUTPUT_FILE;
	if (log->on_own_thread) {
		log_thread_run(&log->thread, &log->io, make_step, step_done);
	} else {
		log->io = (struct io){ .kind = step == STEP_SYNC ? IO_LONG_JOB : IO_FILE_JOB,
				       .fd = -1,
				       .job = run_step };
		task_init(&log->io.task, step_done);
	}
	handle_submit(&log->handle, &log->io);
}

static void start_item(struct fin_log *log, struct log_item *item)
{
	if (item->kind == LOG_BATCH)
		start_step(log, STEP_WRITE, item);
	else if (item->kind == LOG_OPEN)
		start_step(log, STEP_OPEN, item);
	else if (item->kind != LOG_SYNC)
		start_flush(log, to_command(item));
	else if (!list_empty(&log->awaiting_sync))
		start_step(log, STEP_SYNC, item);
	else
		list_remove(&item->link);
}

static void close_output(struct task *task)
{
	struct fin_log *log = container_of(task, struct fin_log, io.task);

	fd_end_close(&log->handle.loop->fds, log->output.fd);
	start_step(log, STEP_CLOSE, NULL);
	handle_put(&log->handle);
}

/* The last operation's callback runs first, so that it is still refused if it starts another. */
static void output_unused(void *ctx)
{
	struct fin_log *log = ctx;

	task_init(&log->io.task, close_output);
	loop_defer(log->handle.loop, &log->io.task);
}

/* The user's own operations may name a descriptor that was adopted. */
static void start_close(struct fin_log *log)
{
	output_prepare_close(&log->output, &log->next_output);
	log->step = STEP_CLOSE;
	handle_hold(&log->handle);
	if (fd_begin_close(&log->handle.loop->fds, log->output.fd, output_unused, log) ==
	    -EINPROGRESS)
		fd_cancel_waiters(&log->handle.loop->fds, log->output.fd);
	else
		close_output(&log->io.task);
}

static void work_off(struct fin_log *log)
{
	while (log->step == STEP_IDLE) {
		bool rotating = log->next_output.fd >= 0;

		if (rotating && log->output.fd < 0)
			output_switch(&log->output, &log->next_output);
		else if (!rotating && !list_empty(&log->items))
			start_item(log, container_of(log->items.next, struct log_item, link));
		else if ((rotating || log->handle.closing) && log->output.fd >= 0)
			start_close(log);
		else
			break;
	}
	handle_set_active(&log->handle, log->step != STEP_IDLE);
}

static int start_thread_for(struct fin_log *log, const struct output *out)
{
	return out->kind == OUTPUT_FILE ? 0 : log_thread_start(&log->thread);
}

static void opened(struct fin_log *log, struct command *command, int result)
{
	int err = result ?: start_thread_for(log, &log->next_output);

	if (err && !result) {
		close(log->next_output.fd);
		log->next_output = NO_OUTPUT;
	}
	finish_command(command, err);
}

/* Returns how many of its records were not written. */
static size_t release_batch(struct fin_log *log, struct log_batch *batch)
{
	size_t nr_lost = batch->nr_records - batch->nr_written;

	if (log->output.is_storage)
		log->nr_unsynced += batch->nr_written;
	log->queued -= batch->len;
	log->nr_writes++;
	if (batch == log->output.fragment.batch) {
		block_put(&log->handle.loop->blocks, log->torn_batch);
		log->torn_batch = batch;
	} else {
		block_put(&log->handle.loop->blocks, batch);
	}
	return nr_lost;
}

/* Returns the error if records are lost, or may be, and sets *@nr_lost to their number. */
static int end_step(struct fin_log *log, int result, size_t *nr_lost)
{
	enum log_step step = log->step;

	log->step = STEP_IDLE;
	if (step == STEP_OPEN) {
		opened(log, to_command(log->current), result);
		return 0;
	}
	if (step == STEP_WRITE) {
		*nr_lost = release_batch(log, to_batch(log->current));
	} else {
		*nr_lost = log->nr_unsynced;
		log->nr_unsynced = 0;
	}
	/* The call was not made if no worker could be started. A close has to be made anyway. */
	if (step == STEP_SYNC)
		log->output.unsynced = false;
	if (step == STEP_CLOSE && log->output.fd >= 0)
		result = output_close(&log->output);
	if (result)
		add_failure(&log->failures, result);
	if (result && step != STEP_WRITE)
		add_failure(&log->sync_failures, result);
	if (step == STEP_SYNC)
		end_sync(log, result);
	return result;
}

static void step_done(struct task *task)
{
	struct fin_log *log = container_of(task, struct fin_log, io.task);
	int result = io_take(&log->io);
	size_t nr_lost = 0;

	if (log->on_own_thread && !log_thread_result(&log->thread, &result)) {
		io_submit(&log->handle.loop->io, &log->io);
		return;
	}
	result = end_step(log, result, &nr_lost);
	work_off(log);
	handle_put(&log->handle);
	if (result && nr_lost && log->opts.on_lost)
		log->opts.on_lost(log->opts.ctx, (ssize_t)nr_lost);
	if (result && log->opts.on_error)
		log->opts.on_error(log->opts.ctx, result);
}

static void run_start(struct task *task)
{
	work_off(container_of(task, struct fin_log, start));
}

/* Work starts just before the poll, so that an iteration's records go together. */
static void enqueue(struct fin_log *log, struct log_item *item, enum log_item_kind kind)
{
	item->kind = kind;
	list_append(&log->items, &item->link);
	loop_queue(log->handle.loop, &log->handle.loop->flush, &log->start);
	handle_set_active(&log->handle, true);
}

static void log_stop(struct handle *handle)
{
	struct fin_log *log = container_of(handle, struct fin_log, handle);

	task_unqueue(&log->start);
	work_off(log);
}

static void log_release(struct handle *handle)
{
	struct fin_log *log = container_of(handle, struct fin_log, handle);

	log_thread_stop(&log->thread, handle->loop);
	block_put(&handle->loop->blocks, log->torn_batch);
}

static const struct handle_type log_type = {
	.name = "log",
	.stop = log_stop,
	.release = log_release,
	.closes_last = true,
};

int fin_log_new(struct fin_loop *loop, struct fin_log **result,
		const struct fin_log_opts *user_opts)
{
	struct fin_log_opts opts;
	int err = fin_opts_read(&opts, sizeof(opts), user_opts);
	struct fin_log *log = err ? NULL : handle_new(loop, &log_type, sizeof(*log), &err);

	if (!log)
		return err;
	opts.max_queued = opts.max_queued ?: 4 << 20;
	opts.mode = opts.mode ?: 0644;
	log->opts = opts;
	log->output = NO_OUTPUT;
	log->next_output = NO_OUTPUT;
	log->is_text = true;
	list_init(&log->items);
	log->sync.kind = LOG_SYNC;
	list_init(&log->sync.link);
	list_init(&log->awaiting_sync);
	task_init(&log->start, run_start);
	*result = log;
	return 0;
}

static int refusal(const struct fin_log *log)
{
	if (loop_is_forked(log->handle.loop))
		return -FIN_EFORKED;
	return log->handle.closing ? -FIN_ECLOSED : 0;
}

static struct log_batch *batch_with_room(struct fin_log *log, size_t len)
{
	struct log_item *last = container_of(log->items.prev, struct log_item, link);
	size_t capacity = BATCH_SIZE, needed = record_cost(len);
	struct log_batch *batch;

	/* Behind a command they start small, or a flush for each record would waste a whole one. */
	if (!list_empty(&log->items) && last->kind != LOG_BATCH) {
		capacity = SMALL_BATCH_SIZE;
	} else if (!list_empty(&log->items)) {
		batch = to_batch(last);
		if (batch_room(batch) >= needed)
			return batch;
		capacity = min_size(4 * batch->capacity, BATCH_SIZE);
	}
	if (capacity < needed)
		capacity = needed + needed % 2;
	batch = block_get(&log->handle.loop->blocks, sizeof(*batch) + capacity);
	if (!batch)
		return NULL;
	*batch = (struct log_batch){ .capacity = capacity };
	enqueue(log, &batch->item, LOG_BATCH);
	return batch;
}

int fin_log_write(struct fin_log *log, const void *data, size_t len)
{
	struct log_batch *batch;
	int err = refusal(log);

	if (!err && !log->has_path)
		err = -EBADF;
	if (err || !len)
		return err;
	if (len > log->opts.max_queued - log->queued)
		return -ENOBUFS;
	batch = batch_with_room(log, len);
	if (!batch)
		return -ENOMEM;
	log->is_text &= ((const char *)data)[len - 1] == '\n';
	batch->is_text = log->is_text;
	batch_add(batch, data, len);
	log->queued += len;
	return 0;
}

static void abort_flush(struct op *op)
{
	struct command *command = op_of(op);

	/* A shutdown waits for the records anyway. */
	if (list_empty(&command->item.link) || op->loop->shutting_down)
		return;
	command->failures.last = 0;
	command->sync_failures.last = 0;
	finish_command(command, op->aborted);
}

static const struct op_type open_type = { .name = "fin_log_open" };
static const struct op_type flush_type = { .name = "fin_log_flush", .abort = abort_flush };

static int copy_path(struct op *op, const char *path)
{
	size_t size = strnlen(path, PATH_MAX) + 1;

	if (size > PATH_MAX)
		return -ENAMETOOLONG;
	op->block = block_copy(&op->loop->blocks, path, size);
	return op->block ? 0 : -ENOMEM;
}

static fin_op add_command(struct fin_log *log, enum log_item_kind kind, const char *path,
			  fin_result_cb cb, void *ctx)
{
	int err = refusal(log);
	struct command *command = err ? NULL :
					op_new(log->handle.loop, path ? &open_type : &flush_type,
					       report, &err);

	if (!command)
		return err;
	err = path ? copy_path(&command->op, path) : 0;
	if (err) {
		op_free(&command->op);
		return err;
	}
	command->log = log;
	command->failures = (struct failure_range){ .after = log->failures.reported };
	command->sync_failures = (struct failure_range){ .after = log->sync_failures.reported };
	command->op.cb = cb;
	command->op.ctx = ctx;
	handle_hold(&log->handle);
	log->has_path |= kind == LOG_OPEN;
	enqueue(log, &command->item, kind);
	return op_number(&command->op);
}

fin_op fin_log_open(struct fin_log *log, const char *path, fin_result_cb cb, void *ctx)
{
	return add_command(log, LOG_OPEN, path, cb, ctx);
}

int fin_log_adopt(struct fin_log *log, int fd)
{
	struct output out;
	int err = refusal(log);

	if (!err && log->has_path)
		err = -EBUSY;
	if (!err)
		err = output_adopt(&out, fd);
	if (!err)
		err = start_thread_for(log, &out);
	if (err)
		return err;
	log->has_path = true;
	log->output = out;
	return 0;
}

fin_op fin_log_flush(struct fin_log *log, bool durably, fin_result_cb cb, void *ctx)
{
	return add_command(log, durably ? LOG_DURABLE_FLUSH : LOG_FLUSH, NULL, cb, ctx);
}
