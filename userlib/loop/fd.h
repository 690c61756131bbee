/* SPDX-License-Identifier: MIT */
/*
 * The descriptor table: which operations name each descriptor. The kernel looks a number up only
 * when it starts an operation, so a close that came too early would send that operation to the
 * number's next owner.
 */
#ifndef LOOP_FD_H
#define LOOP_FD_H

#include "loop/op.h"

/* An operation that may wait on a descriptor for ever, and so is cancelled when its owner closes. */
struct fd_waiter {
	struct list link;
	struct op *op;
};

int fd_hold(struct fin_loop *loop, int fd);
void fd_put(struct fin_loop *loop, int fd);
void fd_add_waiter(struct fin_loop *loop, int fd, struct fd_waiter *waiter);
void fd_cancel_waiters(struct fin_loop *loop, int fd);

int fd_begin_close(struct fin_loop *loop, int fd, fin_cb on_unused, void *ctx);
void fd_end_close(struct fin_loop *loop, int fd);
int fd_close_when_unused(struct fin_loop *loop, struct op *close);
void fds_free(struct fin_loop *loop);

#endif
