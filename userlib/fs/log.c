// SPDX-License-Identifier: MIT
/*
 * A log is a queue of batches and commands, worked off one at a time. Records join the last batch
 * until it is full or on its way, so the slower the disk, the larger the writes.
 */
#include <limits.h>
#include <string.h>

#include <finloop/log.h>

#include "fs/fs.h"
#include "loop/handle.h"
#include "loop/options.h"

#define BATCH_SIZE ((64 << 10) - sizeof(struct batch))

#define SMALL_BATCH_SIZE (256 - sizeof(struct batch))

enum item_kind {
	ITEM_BATCH,
	ITEM_OPEN,
	ITEM_FLUSH,
	ITEM_SYNC,
};

struct item {
	struct list link;
	enum item_kind kind;
};

struct batch {
	struct item item;
	size_t len;
	size_t capacity;
	char data[];
};

/* Holds the log until its callback. */
struct command {
	struct op op; /* its block is the path to open */
	struct item item;
	struct fin_log *log;
	int result;
};

OP_FITS(struct command);

struct fin_log {
	struct handle handle;
	struct fin_log_opts opts;
	struct list items;
	struct item
		*current; /* off the list, and the io is for it; NULL while that is for old_fd */
	struct io io;
	struct task start;
	size_t left; /* of the current batch */
	size_t queued;
	int fd;
	int error;  /* for the next flush */
	int old_fd; /* still to be closed */
	bool has_path;
	bool is_pipe;
	bool unsynced;
};

static struct batch *to_batch(struct item *item)
{
	return container_of(item, struct batch, item);
}

static struct command *to_command(struct item *item)
{
	return container_of(item, struct command, item);
}

static void report(struct task *task)
{
	struct command *command = op_of(task);

	handle_put(&command->log->handle);
	op_finish(&command->op, command->result);
}

static void finish_command(struct command *command, int result)
{
	command->result = result;
	task_queue(&command->op.loop->pending, &command->op.io.task);
}

static void finish_flush(struct fin_log *log, struct item *item, int result)
{
	finish_command(to_command(item), log->error ?: result);
	log->error = 0;
}

static void io_done(struct task *task);

static void submit(struct fin_log *log, struct item *item, struct io io)
{
	log->current = item;
	log->io = io;
	task_init(&log->io.task, io_done);
	handle_submit(&log->handle, &log->io);
}

/* After a rotation no flush can reach the old file, so it is synced now. */
static void switch_file(struct fin_log *log, int fd)
{
	struct stat st;

	if (fd >= 0 && log->unsynced && !log->is_pipe)
		submit(log, NULL, (struct io){ .kind = IO_FDATASYNC, .fd = log->fd });
	log->old_fd = log->fd;
	log->fd = fd;
	log->is_pipe = fd >= 0 && !fstat(fd, &st) && !S_ISREG(st.st_mode);
	log->unsynced = false;
}

/* A pipe mixes the writes of different loops, unless they are this short. */
static void write_piece(struct fin_log *log, struct item *item)
{
	char *data = to_batch(item)->data + to_batch(item)->len - log->left;
	const char *line_end = log->is_pipe && log->left > PIPE_BUF ?
				       memrchr(data, '\n', PIPE_BUF) :
				       NULL;

	submit(log, item,
	       (struct io){ .kind = IO_WRITE,
			    .fd = log->fd,
			    .addr = data,
			    .len = line_end ? (size_t)(line_end + 1 - data) :
					      min_size(log->left, IO_MAX_LEN),
			    .offset = IO_POSITION });
	log->unsynced = log->fd >= 0;
}

static void start_item(struct fin_log *log, struct item *item)
{
	switch (item->kind) {
	case ITEM_BATCH:
		log->left = to_batch(item)->len;
		write_piece(log, item);
		break;
	case ITEM_OPEN:
		submit(log, item,
		       (struct io){ .kind = IO_OPEN,
				    .fd = AT_FDCWD,
				    .path = to_command(item)->op.block,
				    .flags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY |
					     O_NONBLOCK,
				    .len = log->opts.mode });
		break;
	case ITEM_SYNC:
	case ITEM_FLUSH:
		if (item->kind == ITEM_SYNC && log->unsynced && !log->is_pipe)
			submit(log, item, (struct io){ .kind = IO_FDATASYNC, .fd = log->fd });
		else
			finish_flush(log, item, 0);
		break;
	}
}

static void work_off(struct fin_log *log)
{
	while (!io_is_busy(&log->io)) {
		if (log->old_fd >= 0) {
			submit(log, NULL, (struct io){ .kind = IO_CLOSE, .fd = log->old_fd });
			log->old_fd = -1;
		} else if (!list_empty(&log->items)) {
			start_item(log, container_of(list_pop(&log->items), struct item, link));
		} else if (log->handle.closing && log->fd >= 0) {
			switch_file(log, -1);
		} else {
			break;
		}
	}
	handle_set_active(&log->handle, io_is_busy(&log->io));
}

/* Returns the error if the batch is lost. */
static int wrote(struct fin_log *log, struct batch *batch, int result)
{
	int error = result > 0 ? 0 : result ?: -EIO;

	if (!error && (size_t)result < log->left) {
		log->left -= result;
		write_piece(log, &batch->item);
		return 0;
	}
	log->error = log->error ?: error;
	log->queued -= batch->len;
	block_put(&log->handle.loop->blocks, batch);
	return error;
}

static void io_done(struct task *task)
{
	struct fin_log *log = container_of(task, struct fin_log, io.task);
	int result = io_take(&log->io), lost = 0;
	struct item *item = log->current;

	if (!item) {
		/* Some file systems report a failed write only at a sync or the close. */
		lost = result;
		log->error = log->error ?: result;
	} else if (item->kind == ITEM_BATCH) {
		lost = wrote(log, to_batch(item), result);
	} else if (item->kind == ITEM_SYNC) {
		log->unsynced = result;
		finish_flush(log, item, result);
	} else {
		finish_command(to_command(item), result < 0 ? result : 0);
		if (result >= 0)
			switch_file(log, result);
	}
	work_off(log);
	handle_put(&log->handle);
	if (lost && log->opts.on_error)
		log->opts.on_error(log->opts.ctx, lost);
}

static void run_start(struct task *task)
{
	work_off(container_of(task, struct fin_log, start));
}

/* Work starts just before the poll, so that an iteration's records go together. */
static void enqueue(struct fin_log *log, struct item *item, enum item_kind kind)
{
	item->kind = kind;
	list_append(&log->items, &item->link);
	task_queue(&log->handle.loop->flush, &log->start);
	handle_set_active(&log->handle, true);
}

static void log_stop(struct handle *handle)
{
	struct fin_log *log = container_of(handle, struct fin_log, handle);

	task_unqueue(&log->start);
	work_off(log);
}

static const struct handle_type log_type = { .name = "log", .stop = log_stop, .closes_last = true };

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
	log->fd = -1;
	log->old_fd = -1;
	list_init(&log->items);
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

static struct batch *batch_with_room(struct fin_log *log, size_t len)
{
	struct item *last = container_of(log->items.prev, struct item, link);
	size_t capacity = BATCH_SIZE;
	struct batch *batch;

	/* Behind a command they start small, or a flush for each record would waste a whole one. */
	if (!list_empty(&log->items) && last->kind != ITEM_BATCH) {
		capacity = SMALL_BATCH_SIZE;
	} else if (!list_empty(&log->items)) {
		if (to_batch(last)->capacity - to_batch(last)->len >= len)
			return to_batch(last);
		capacity = min_size(4 * to_batch(last)->capacity, BATCH_SIZE);
	}
	if (capacity < len)
		capacity = len;
	batch = block_get(&log->handle.loop->blocks, sizeof(*batch) + capacity);
	if (!batch)
		return NULL;
	batch->len = 0;
	batch->capacity = capacity;
	enqueue(log, &batch->item, ITEM_BATCH);
	return batch;
}

int fin_log_write(struct fin_log *log, const void *data, size_t len)
{
	struct batch *batch;
	int err = refusal(log) ?: log->has_path ? 0 : -EBADF;

	if (err || !len)
		return err;
	if (len > log->opts.max_queued - log->queued)
		return -ENOBUFS;
	batch = batch_with_room(log, len);
	if (!batch)
		return -ENOMEM;
	memcpy(batch->data + batch->len, data, len);
	batch->len += len;
	log->queued += len;
	return 0;
}

static void abort_flush(struct op *op)
{
	struct command *command = op_of(op);

	/* A shutdown waits for the records anyway. */
	if (list_empty(&command->item.link) || op->loop->shutting_down)
		return;
	list_remove(&command->item.link);
	finish_command(command, op->aborted);
}

static const struct op_type open_type = { .name = "fin_log_open" };
static const struct op_type flush_type = { .name = "fin_log_flush", .abort = abort_flush };

static fin_op add_command(struct fin_log *log, enum item_kind kind, const char *path,
			  fin_result_cb cb, void *ctx)
{
	int err = refusal(log);
	struct command *command = err ? NULL :
					op_new(log->handle.loop, path ? &open_type : &flush_type,
					       report, &err);

	if (!command)
		return err;
	err = path ? fs_copy_path(&command->op, path) : 0;
	if (err) {
		op_free(&command->op);
		return err;
	}
	command->log = log;
	command->op.cb = cb;
	command->op.ctx = ctx;
	handle_hold(&log->handle);
	log->has_path |= kind == ITEM_OPEN;
	enqueue(log, &command->item, kind);
	return op_number(&command->op);
}

fin_op fin_log_open(struct fin_log *log, const char *path, fin_result_cb cb, void *ctx)
{
	return add_command(log, ITEM_OPEN, path, cb, ctx);
}

int fin_log_adopt(struct fin_log *log, int fd)
{
	int err = refusal(log) ?: log->has_path ? -EBUSY : 0;

	if (err)
		return err;
	if (fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_APPEND))
		return -errno;
	log->has_path = true;
	switch_file(log, fd);
	return 0;
}

fin_op fin_log_flush(struct fin_log *log, bool durably, fin_result_cb cb, void *ctx)
{
	return add_command(log, durably ? ITEM_SYNC : ITEM_FLUSH, NULL, cb, ctx);
}
