/* SPDX-License-Identifier: MIT */
/*
 * Who is using each of the caller's descriptors. The kernel looks a number up only when it starts
 * an operation, so closing one too early would send that operation to the number's next owner.
 */
#ifndef LOOP_FD_H
#define LOOP_FD_H

#include "loop/loop.h"

int fd_hold(struct fin_loop *loop, int fd);
void fd_put(struct fin_loop *loop, int fd);
int fd_close_when_unused(struct fin_loop *loop, struct io *close);
void fds_free(struct fin_loop *loop);

#endif
