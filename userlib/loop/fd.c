// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <stdlib.h>

#include "loop/fd.h"

struct fd_use {
	size_t holds;
	struct list waiters;
	fin_cb on_unused; /* Set while a close is pending, which refuses further holds. */
	void *ctx;
};

/* NULL for a descriptor that no operation has named. */
static struct fd_use *find_use(const struct fin_loop *loop, int fd)
{
	return (size_t)fd < loop->fds.size ? &loop->fds.uses[fd] : NULL;
}

static int grow(struct fd_table *table, int fd)
{
	size_t size = 2 * (size_t)fd + 64;
	struct fd_use *uses;

	/* Do not size the table by a number that is merely wrong. */
	if (fcntl(fd, F_GETFD) < 0)
		return -errno;
	uses = calloc(size, sizeof(*uses));
	if (!uses)
		return -ENOMEM;
	for (size_t i = 0; i < size; i++) {
		if (i < table->size)
			uses[i] = table->uses[i];
		list_init(&uses[i].waiters);
		if (i < table->size)
			list_splice(&uses[i].waiters, &table->uses[i].waiters);
	}
	free(table->uses);
	table->uses = uses;
	table->size = size;
	return 0;
}

int fd_hold(struct fin_loop *loop, int fd)
{
	int err = find_use(loop, fd) ? 0 : grow(&loop->fds, fd);

	if (err)
		return err;
	if (loop->fds.uses[fd].on_unused)
		return -EBADF;
	loop->fds.uses[fd].holds++;
	return 0;
}

void fd_put(struct fin_loop *loop, int fd)
{
	struct fd_use *use = &loop->fds.uses[fd];

	if (!--use->holds && use->on_unused)
		use->on_unused(use->ctx);
}

/* For an operation that holds @fd. It unlinks the waiter before it puts the hold. */
void fd_add_waiter(struct fin_loop *loop, int fd, struct fd_waiter *waiter)
{
	list_append(&loop->fds.uses[fd].waiters, &waiter->link);
}

void fd_cancel_waiters(struct fin_loop *loop, int fd)
{
	struct fd_use *use = find_use(loop, fd);

	while (use && !list_empty(&use->waiters))
		op_abort(container_of(list_pop(&use->waiters), struct fd_waiter, link)->op,
			 -ECANCELED);
}

/*
 * Returns 0 if no operation names @fd, so that it can be closed now. Returns -EINPROGRESS if
 * @on_unused will be called when the last has ended; new ones are then refused until
 * fd_end_close(). Returns -EBADF if another close is pending.
 */
int fd_begin_close(struct fin_loop *loop, int fd, fin_cb on_unused, void *ctx)
{
	struct fd_use *use = find_use(loop, fd);

	if (!use || !use->holds)
		return 0;
	if (use->on_unused)
		return -EBADF;
	use->on_unused = on_unused;
	use->ctx = ctx;
	return -EINPROGRESS;
}

/* The number is about to be free for its next owner. */
void fd_end_close(struct fin_loop *loop, int fd)
{
	struct fd_use *use = find_use(loop, fd);

	if (use)
		use->on_unused = NULL;
}

static void submit_close(void *ctx)
{
	struct op *close = ctx;

	fd_end_close(close->loop, close->io.fd);
	io_submit(close->loop, &close->io);
}

/* Submit an IO_CLOSE, now or when the last operation that names its descriptor has ended. */
int fd_close_when_unused(struct fin_loop *loop, struct op *close)
{
	int err = fd_begin_close(loop, close->io.fd, submit_close, close);

	if (!err)
		submit_close(close);
	return err == -EINPROGRESS ? 0 : err;
}

void fds_free(struct fin_loop *loop)
{
	free(loop->fds.uses);
}
