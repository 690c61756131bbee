/* SPDX-License-Identifier: MIT */
/* A task is a function to run later. It is on at most one queue at a time. */
#ifndef UTIL_TASK_H
#define UTIL_TASK_H

#include "util/list.h"

struct task {
	struct list link;
	void (*run)(struct task *task);
};

static inline void task_init(struct task *task, void (*run)(struct task *task))
{
	list_init(&task->link);
	task->run = run;
}

/* Does nothing if the task is queued already. */
static inline void task_queue(struct list *queue, struct task *task)
{
	if (list_empty(&task->link))
		list_append(queue, &task->link);
}

static inline void task_unqueue(struct task *task)
{
	list_remove(&task->link);
}

#endif
