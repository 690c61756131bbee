// SPDX-License-Identifier: MIT
/*
 * A sender stores its message and then loads is_asleep. The loop stores is_asleep and then loads the
 * messages. All four are sequentially consistent, so at least one side sees the other's store: either
 * the loop stays awake, or the sender wakes it.
 */
#include <sys/eventfd.h>
#include <unistd.h>

#include "io/mailbox.h"

int mailbox_init(struct mailbox *mailbox)
{
	mailbox->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (mailbox->event_fd < 0)
		return -errno;
	pthread_mutex_init(&mailbox->lock, NULL);
	list_init(&mailbox->posts);
	return 0;
}

void mailbox_free(struct mailbox *mailbox)
{
	close(mailbox->event_fd);
	pthread_mutex_destroy(&mailbox->lock);
}

/* Wake the loop if it sleeps while it has mail. It joins its workers before it frees the mailbox. */
void mailbox_wake(struct mailbox *mailbox)
{
	if (mailbox->is_asleep && mailbox_has_mail(mailbox) &&
	    atomic_exchange(&mailbox->is_asleep, false))
		eventfd_write(mailbox->event_fd, 1);
}

/* Returns false if posts are refused. */
bool mailbox_post(struct mailbox *mailbox, struct task *task)
{
	bool accepted;

	pthread_mutex_lock(&mailbox->lock);
	accepted = !mailbox->is_closed;
	if (accepted) {
		list_append(&mailbox->posts, &task->link);
		mailbox->has_posts = true;
		/* This is under the lock, since the loop may be freed once it has seen the post. */
		mailbox_wake(mailbox);
	}
	pthread_mutex_unlock(&mailbox->lock);
	return accepted;
}

/* Takes all of @ios, which has the newest first. The worker goes on to call mailbox_wake(). */
void mailbox_return_ios(struct mailbox *mailbox, struct list *ios)
{
	struct list *newest = ios->next, *oldest = ios->prev;

	list_init(ios);
	oldest->next = NULL;
	/* The swap releases all that the jobs have written to the exchange in mailbox_collect(). */
	while (!atomic_compare_exchange_weak(&mailbox->finished, &oldest->next, newest))
		continue;
}

/* Ask to be woken for the next message. Returns false if there is one already. */
bool mailbox_begin_sleep(struct mailbox *mailbox)
{
	mailbox->is_asleep = true;
	return !mailbox_has_mail(mailbox);
}

/*
 * For a loop that has slept outside its engine. Clearing the eventfd here costs less than to end the
 * engine's read and start another. That read finds a wake-up which this misses.
 */
void mailbox_take_wakeup(struct mailbox *mailbox)
{
	eventfd_t count;

	if (!mailbox->is_asleep)
		eventfd_read(mailbox->event_fd, &count);
}

/*
 * Append the posts to @posts, and put the ios on @ios, which is empty, oldest first. The ios are taken
 * first, so none comes before a post that its job has made.
 */
void mailbox_collect(struct mailbox *mailbox, struct list *posts, struct list *ios)
{
	for (struct list *link = atomic_exchange(&mailbox->finished, NULL), *next; link;
	     link = next) {
		next = link->next;
		list_prepend(ios, link);
	}
	if (!mailbox->has_posts)
		return;
	pthread_mutex_lock(&mailbox->lock);
	list_append_all(posts, &mailbox->posts);
	mailbox->has_posts = false;
	pthread_mutex_unlock(&mailbox->lock);
}

/* Posts that were accepted earlier are still collected. */
void mailbox_refuse_posts(struct mailbox *mailbox)
{
	pthread_mutex_lock(&mailbox->lock);
	mailbox->is_closed = true;
	pthread_mutex_unlock(&mailbox->lock);
}
