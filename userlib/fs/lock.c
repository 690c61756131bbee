// SPDX-License-Identifier: MIT
/*
 * Locks of open file descriptions.
 *
 * Only a signal ends a wait in F_OFD_SETLKW, and Linux has no event for a lock that is released.
 * So a worker only tries the lock, and the operation waits on the loop's timer between tries. Even
 * a try is left to a worker, because on a network file system it asks the server.
 */
#include "fs/fs.h"

#define FIRST_PAUSE_MS	 1
#define LONGEST_PAUSE_MS 32

struct lock_op {
	struct op op; /* Its block is the struct flock. */
	struct fd_waiter waiter;
	struct alarm retry;
	uint32_t pause_ms; /* The next pause, or 0 if the operation does not wait. */
};

OP_FITS(struct lock_op);

static ssize_t try_lock(struct io *io)
{
	struct op *op = op_of(io);

	return fcntl(io->fd, F_OFD_SETLK, op->block);
}

static void abort_lock(struct op *op)
{
	struct lock_op *lock = op_of(op);

	if (alarm_is_set(&lock->retry)) {
		alarm_stop(op->loop, &lock->retry);
		io_complete_now(&op->loop->io, &op->io, -ECANCELED);
	} else {
		op_cancel_io(op);
	}
}

static const struct op_type lock_type = { .name = "fin_fs_lock", .abort = abort_lock };
/* An unlock that a shutdown cancelled would leave others waiting. */
static const struct op_type unlock_type = { .name = "fin_fs_unlock" };

static void cancel_lock(struct fd_waiter *waiter)
{
	op_abort(&container_of(waiter, struct lock_op, waiter)->op, -ECANCELED);
}

/* fin_fs_close() cancels no waiter, but the table refuses a hold while it waits. */
static bool is_closing(struct fd_table *fds, int fd)
{
	if (fd_hold(fds, fd))
		return true;
	fd_put(fds, fd);
	return false;
}

static void retry(struct alarm *alarm)
{
	op_submit(&container_of(alarm, struct lock_op, retry)->op);
}

static void tried(struct task *task)
{
	struct lock_op *lock = op_of(task);
	struct op *op = &lock->op;
	int result = op_take_result(op);

	if (result == -EAGAIN && lock->pause_ms) {
		if (!op->aborted && !is_closing(&op->loop->fds, op->io.fd)) {
			alarm_start(op->loop, &lock->retry, FIN_MS(lock->pause_ms));
			lock->pause_ms = min_size(2 * (size_t)lock->pause_ms, LONGEST_PAUSE_MS);
			return;
		}
		result = op->aborted ?: -ECANCELED;
	}
	list_remove(&lock->waiter.link);
	fd_put(&op->loop->fds, op->io.fd);
	op_finish(op, result);
}

static fin_op start(struct fin_loop *loop, int fd, const struct flock *range, bool waits,
		    fin_result_cb cb, void *ctx)
{
	int err;
	struct lock_op *lock = op_new(loop, range->l_type == F_UNLCK ? &unlock_type : &lock_type,
				      tried, &err);
	struct op *op = (struct op *)lock;

	if (!lock)
		return err;
	op->block = block_copy(&loop->blocks, range, sizeof(*range));
	err = op->block ? fd_hold(&loop->fds, fd) : -ENOMEM;
	if (err) {
		op_free(op);
		return err;
	}
	lock->pause_ms = waits ? FIRST_PAUSE_MS : 0;
	lock->waiter.cancel = cancel_lock;
	fd_add_waiter(&loop->fds, fd, &lock->waiter);
	alarm_init(&lock->retry, retry);
	op->cb = cb;
	op->ctx = ctx;
	op->io.kind = IO_FILE_JOB;
	op->io.fd = fd;
	op->io.job = try_lock;
	op_submit(op);
	return op_number(op);
}

fin_op fin_fs_lock(struct fin_loop *loop, int fd, int64_t offset, int64_t len, unsigned int flags,
		   fin_result_cb cb, void *ctx)
{
	const struct flock range = { .l_type = (flags & FIN_LOCK_SHARED) ? F_RDLCK : F_WRLCK,
				     .l_start = offset,
				     .l_len = len };

	if ((flags & ~FIN_LOCK_TRY) > FIN_LOCK_EXCLUSIVE)
		return -EINVAL;
	return start(loop, fd, &range, !(flags & FIN_LOCK_TRY), cb, ctx);
}

fin_op fin_fs_unlock(struct fin_loop *loop, int fd, int64_t offset, int64_t len, fin_result_cb cb,
		     void *ctx)
{
	const struct flock range = { .l_type = F_UNLCK, .l_start = offset, .l_len = len };

	return start(loop, fd, &range, false, cb, ctx);
}
