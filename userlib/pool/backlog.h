/* SPDX-License-Identifier: MIT */
/*
 * Waiting for room in the backlog of a Unix socket. The kernel has no event for that, so the
 * connects to one socket queue, and only the first of them tries again, after a delay that doubles.
 * Each success starts the next at once.
 */
#ifndef POOL_BACKLOG_H
#define POOL_BACKLOG_H

#include "loop/loop.h"

struct backlog_queue {
	struct fin_loop *loop;
	struct list connects; /* Their tasks, oldest first. Running one makes it try again. */
	struct alarm retry;
	uint64_t delay_ns;
};

void backlog_init(struct backlog_queue *queue, struct fin_loop *loop);
void backlog_wait(struct backlog_queue *queue, struct task *connect);
void backlog_connected(struct backlog_queue *queue, struct task *connect);
void backlog_remove(struct backlog_queue *queue, struct task *connect);

/* The socket's backlog is taken to be full for as long as any connect is waiting. */
static inline bool backlog_is_full(const struct backlog_queue *queue)
{
	return !list_empty(&queue->connects);
}

#endif
