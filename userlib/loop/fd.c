// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "loop/fd.h"

struct fd_use {
	size_t holds;
	struct io *close; /* to submit when the last hold goes */
};

static int grow(struct fd_table *table, int fd)
{
	size_t size = 2 * (size_t)fd + 64;
	struct fd_use *uses;

	/* Do not size the table by a number that is merely wrong. */
	if (fcntl(fd, F_GETFD) < 0)
		return -errno;
	uses = reallocarray(table->uses, size, sizeof(*uses));
	if (!uses)
		return -ENOMEM;
	memset(uses + table->size, 0, (size - table->size) * sizeof(*uses));
	table->uses = uses;
	table->size = size;
	return 0;
}

int fd_hold(struct fin_loop *loop, int fd)
{
	int err = (size_t)fd < loop->fds.size ? 0 : grow(&loop->fds, fd);

	if (err)
		return err;
	if (loop->fds.uses[fd].close)
		return -EBADF;
	loop->fds.uses[fd].holds++;
	return 0;
}

void fd_put(struct fin_loop *loop, int fd)
{
	struct fd_use *use = &loop->fds.uses[fd];

	if (--use->holds || !use->close)
		return;
	io_submit(loop, use->close);
	use->close = NULL;
}

int fd_close_when_unused(struct fin_loop *loop, struct io *close)
{
	struct fd_use *use = (size_t)close->fd < loop->fds.size ? &loop->fds.uses[close->fd] : NULL;

	if (!use || !use->holds)
		io_submit(loop, close);
	else if (use->close)
		return -EBADF;
	else
		use->close = close;
	return 0;
}

void fds_free(struct fin_loop *loop)
{
	free(loop->fds.uses);
}
