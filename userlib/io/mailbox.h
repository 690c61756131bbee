/* SPDX-License-Identifier: MIT */
/* Messages from other threads to a loop. Only the first since the last collect costs a wake-up. */
#ifndef IO_MAILBOX_H
#define IO_MAILBOX_H

#include <pthread.h>

#include "io/io.h"

struct mailbox {
	/* Guards posts, finished, is_signalled and is_closed. No other lock is taken under it. */
	pthread_mutex_t lock;
	struct list posts;    /* Tasks from any thread. */
	struct list finished; /* Ios that workers have run. */
	bool is_signalled;    /* True if event_fd has been written since the lists were emptied. */
	bool is_closed;	      /* True once posts are refused. */
	int event_fd;
};

int mailbox_init(struct mailbox *mailbox);
void mailbox_free(struct mailbox *mailbox);
bool mailbox_post(struct mailbox *mailbox, struct task *task);
void mailbox_return_io(struct mailbox *mailbox, struct io *io);
void mailbox_collect(struct mailbox *mailbox, struct list *queue);
void mailbox_refuse_posts(struct mailbox *mailbox);

#endif
