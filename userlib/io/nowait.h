/* SPDX-License-Identifier: MIT */
/*
 * The no-wait forms: each kind as a call that returns -EAGAIN where it would have to wait. For a
 * kind that borrows a buffer, the caller has put that buffer in buf and len.
 */
#ifndef IO_NOWAIT_H
#define IO_NOWAIT_H

#include "io/io.h"

int nowait_poll(struct io *io);
int nowait_connect(struct io *io);
int nowait_accept(struct io *io);
int nowait_recv(struct io *io);
int nowait_recvmmsg(struct io *io);
int nowait_send(struct io *io);
int nowait_sendmsg(struct io *io);
int nowait_sendmmsg(struct io *io);
int nowait_transfer(struct io *io);

bool io_awaits_first_writer(const struct io *io);
bool io_has_lost_reader(const struct io *io);

#endif
