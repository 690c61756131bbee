/* SPDX-License-Identifier: MIT */
/*
 * The acquires that wait on one route, oldest first.
 *
 * A connection is not tied to the acquire that caused it to be opened: whichever is ready first goes
 * to the oldest. So if N connections are expected, the N oldest waiters are "matched", and only the
 * others need a connection to be opened for them.
 */
#ifndef POOL_WAIT_QUEUE_H
#define POOL_WAIT_QUEUE_H

#include <finloop/pool.h>

#include "loop/op.h"

/* A waiter is queued by op.io.task.link. Aborting its operation takes it off the queue. */
struct waiter {
	struct op op;
	uint64_t arrival; /* Its place in the order of all the acquires of its pool. */
	uint64_t started_ns;
	enum fin_acquire_stage stage;
	bool is_matched;
	bool wants_new; /* An idle connection will not do. */
};

struct wait_queue {
	struct list matched;
	struct list unmatched;
	uint32_t nr_matched;
};

void wait_queue_init(struct wait_queue *queue);
void wait_queue_add(struct wait_queue *queue, struct waiter *waiter);
void wait_queue_remove(struct wait_queue *queue, struct waiter *waiter);
void wait_queue_match(struct wait_queue *queue, uint32_t nr_expected);
struct waiter *wait_queue_first_for_idle(const struct wait_queue *queue);

static inline struct waiter *wait_queue_first_unmatched(const struct wait_queue *queue)
{
	return list_empty(&queue->unmatched) ? NULL : op_of(queue->unmatched.next);
}

static inline struct waiter *wait_queue_first(const struct wait_queue *queue)
{
	return queue->nr_matched ? op_of(queue->matched.next) : wait_queue_first_unmatched(queue);
}

#endif
