// SPDX-License-Identifier: MIT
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
	list_init(&mailbox->finished);
	return 0;
}

void mailbox_free(struct mailbox *mailbox)
{
	close(mailbox->event_fd);
	pthread_mutex_destroy(&mailbox->lock);
}

/* From any thread. Returns false if posts are refused. */
bool mailbox_post(struct mailbox *mailbox, struct task *task)
{
	bool accepted;

	pthread_mutex_lock(&mailbox->lock);
	accepted = !mailbox->is_closed;
	if (accepted) {
		list_append(&mailbox->posts, &task->link);
		/* This is under the lock, since the loop may be freed once it has seen the post. */
		if (!mailbox->is_signalled)
			eventfd_write(mailbox->event_fd, 1);
		mailbox->is_signalled = true;
	}
	pthread_mutex_unlock(&mailbox->lock);
	return accepted;
}

/* From a worker. The loop joins its workers before it frees the mailbox. */
void mailbox_return_io(struct mailbox *mailbox, struct io *io)
{
	bool was_signalled;

	pthread_mutex_lock(&mailbox->lock);
	list_append(&mailbox->finished, &io->task.link);
	was_signalled = mailbox->is_signalled;
	mailbox->is_signalled = true;
	pthread_mutex_unlock(&mailbox->lock);
	if (!was_signalled)
		eventfd_write(mailbox->event_fd, 1);
}

/* Move all messages to @queue. Posts go first, since a job's callback may free what its posts use. */
void mailbox_collect(struct mailbox *mailbox, struct list *queue)
{
	pthread_mutex_lock(&mailbox->lock);
	list_append_all(queue, &mailbox->posts);
	while (!list_empty(&mailbox->finished)) {
		struct io *io = to_io(mailbox->finished.next);

		io_finish(queue, io, io->result);
	}
	mailbox->is_signalled = false;
	pthread_mutex_unlock(&mailbox->lock);
}

/* Posts that were accepted earlier are still collected. */
void mailbox_refuse_posts(struct mailbox *mailbox)
{
	pthread_mutex_lock(&mailbox->lock);
	mailbox->is_closed = true;
	pthread_mutex_unlock(&mailbox->lock);
}
