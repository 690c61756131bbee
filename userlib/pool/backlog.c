// SPDX-License-Identifier: MIT
#include "pool/backlog.h"

#define FIRST_DELAY_NS FIN_US(100)
#define LAST_DELAY_NS  FIN_MS(20)

static bool is_first(const struct backlog_queue *queue, const struct task *connect)
{
	return queue->connects.next == &connect->link;
}

static void retry_first(struct alarm *alarm)
{
	struct backlog_queue *queue = container_of(alarm, struct backlog_queue, retry);
	struct task *connect = container_of(queue->connects.next, struct task, link);

	connect->run(connect);
}

void backlog_init(struct backlog_queue *queue, struct fin_loop *loop)
{
	queue->loop = loop;
	list_init(&queue->connects);
	alarm_init(&queue->retry, retry_first);
}

/* @connect has found the backlog full, or is new and must not overtake those that have. */
void backlog_wait(struct backlog_queue *queue, struct task *connect)
{
	task_queue(&queue->connects, connect);
	if (!is_first(queue, connect))
		return;
	queue->delay_ns = min_time(2 * queue->delay_ns ?: FIRST_DELAY_NS, LAST_DELAY_NS);
	alarm_start(queue->loop, &queue->retry, queue->delay_ns);
}

/* Returns true if @connect was the first in the queue and another has taken its place. */
static bool dequeue(struct backlog_queue *queue, struct task *connect)
{
	bool was_first = is_first(queue, connect);

	task_unqueue(connect);
	if (!was_first)
		return false;
	queue->delay_ns = 0;
	alarm_stop(queue->loop, &queue->retry);
	return backlog_is_full(queue);
}

/* @connect has succeeded, so there may be room for the next too. It need not have been queued. */
void backlog_connected(struct backlog_queue *queue, struct task *connect)
{
	if (dequeue(queue, connect))
		retry_first(&queue->retry);
}

/* @connect is being given up, perhaps with all the others, so the next starts from the timer. */
void backlog_remove(struct backlog_queue *queue, struct task *connect)
{
	if (dequeue(queue, connect))
		alarm_start(queue->loop, &queue->retry, 0);
}
