/* SPDX-License-Identifier: MIT */
/*
 * Messages from other threads to a loop. The loop looks for them in each iteration, so a sender has
 * to wake it only if it has said that it sleeps, and only the first does.
 */
#ifndef IO_MAILBOX_H
#define IO_MAILBOX_H

#include <pthread.h>
#include <stdatomic.h>

#include "io/io.h"

struct mailbox {
	/* Ios that workers have run, newest first, chained by task.link.next. */
	_Atomic(struct list *) finished;
	atomic_bool has_posts;
	atomic_bool is_asleep;
	int event_fd;

	pthread_mutex_t lock; /* Guards posts and is_closed. No other lock is taken under it. */
	struct list posts;    /* Tasks from any thread. */
	bool is_closed;	      /* True once posts are refused. */
};

int mailbox_init(struct mailbox *mailbox);
void mailbox_free(struct mailbox *mailbox);

/* From other threads. */
bool mailbox_post(struct mailbox *mailbox, struct task *task);
void mailbox_return_ios(struct mailbox *mailbox, struct list *ios);
void mailbox_wake(struct mailbox *mailbox);

/* From the loop's thread. */
bool mailbox_begin_sleep(struct mailbox *mailbox);
void mailbox_take_wakeup(struct mailbox *mailbox);
void mailbox_collect(struct mailbox *mailbox, struct list *posts, struct list *ios);
void mailbox_refuse_posts(struct mailbox *mailbox);

static inline bool mailbox_has_mail(struct mailbox *mailbox)
{
	return mailbox->finished || mailbox->has_posts;
}

/* No barrier is needed: a sender that misses this causes only a needless wake-up. */
static inline void mailbox_end_sleep(struct mailbox *mailbox)
{
	if (atomic_load_explicit(&mailbox->is_asleep, memory_order_relaxed))
		atomic_store_explicit(&mailbox->is_asleep, false, memory_order_relaxed);
}

#endif
