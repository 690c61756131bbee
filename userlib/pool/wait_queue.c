// SPDX-License-Identifier: MIT
#include "pool/wait_queue.h"

void wait_queue_init(struct wait_queue *queue)
{
	list_init(&queue->matched);
	list_init(&queue->unmatched);
}

void wait_queue_add(struct wait_queue *queue, struct waiter *waiter)
{
	waiter->is_matched = false;
	list_append(&queue->unmatched, &waiter->op.io.task.link);
}

void wait_queue_remove(struct wait_queue *queue, struct waiter *waiter)
{
	task_unqueue(&waiter->op.io.task);
	queue->nr_matched -= waiter->is_matched;
}

/* Match as many of the oldest waiters as there are expected connections. */
void wait_queue_match(struct wait_queue *queue, uint32_t nr_expected)
{
	for (; queue->nr_matched < nr_expected && !list_empty(&queue->unmatched);
	     queue->nr_matched++) {
		wait_queue_first_unmatched(queue)->is_matched = true;
		list_move_to_end(&queue->matched, queue->unmatched.next);
	}
	for (; queue->nr_matched > nr_expected; queue->nr_matched--) {
		struct waiter *waiter = op_of(queue->matched.prev);

		waiter->is_matched = false;
		task_unqueue(&waiter->op.io.task);
		list_prepend(&queue->unmatched, &waiter->op.io.task.link);
	}
}

/* The oldest matched waiter that would take an idle connection, or NULL. */
struct waiter *wait_queue_first_for_idle(const struct wait_queue *queue)
{
	struct list *pos;

	list_for_each(pos, &queue->matched) {
		struct waiter *waiter = op_of(pos);

		if (!waiter->wants_new)
			return waiter;
	}
	return NULL;
}
