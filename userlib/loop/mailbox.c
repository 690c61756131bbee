// SPDX-License-Identifier: MIT
/* How other threads reach a loop. Only the first message since it last looked costs a wake-up. */
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <finloop/thread.h>

#include "loop/loop.h"

struct post {
	struct task task;
	fin_cb cb;
	void *ctx;
};

/* Under the lock, since the loop may be freed as soon as it has seen the message. */
static void mailbox_ring(struct mailbox *mailbox)
{
	if (!mailbox->rung)
		eventfd_write(mailbox->bell.fd, 1);
	mailbox->rung = true;
}

void mailbox_collect(struct fin_loop *loop)
{
	struct mailbox *mailbox = &loop->mailbox;

	pthread_mutex_lock(&mailbox->lock);
	/* First, since a job's callback may free what the job's posts use. */
	list_splice(loop->pending.prev, &mailbox->posts);
	while (!list_empty(&mailbox->finished)) {
		struct io *io = container_of(mailbox->finished.next, struct io, task.link);

		io_complete_now(loop, io, io->result);
	}
	mailbox->rung = false;
	pthread_mutex_unlock(&mailbox->lock);
}

static void bell_rang(struct task *task)
{
	struct fin_loop *loop = container_of(task, struct fin_loop, mailbox.bell.task);

	io_take(&loop->mailbox.bell);
	mailbox_collect(loop);
	if (loop->mailbox.stopped)
		loop->refs--;
	else
		io_submit(loop, &loop->mailbox.bell);
}

int mailbox_open(struct fin_loop *loop)
{
	struct mailbox *mailbox = &loop->mailbox;
	int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	if (fd < 0)
		return -errno;
	pthread_mutex_init(&mailbox->lock, NULL);
	list_init(&mailbox->posts);
	list_init(&mailbox->finished);
	io_init_reader(&mailbox->bell, fd, &mailbox->count, sizeof(mailbox->count), bell_rang);
	io_submit(loop, &mailbox->bell);
	return 0;
}

/* From any thread. */
int mailbox_post(struct fin_loop *loop, struct task *task)
{
	struct mailbox *mailbox = &loop->mailbox;
	int err = -FIN_ECLOSED;

	if (loop_is_forked(loop))
		return -FIN_EFORKED;
	pthread_mutex_lock(&mailbox->lock);
	if (!mailbox->closed) {
		list_append(&mailbox->posts, &task->link);
		mailbox_ring(mailbox);
		err = 0;
	}
	pthread_mutex_unlock(&mailbox->lock);
	return err;
}

static void run_post(struct task *task)
{
	struct post post = *container_of(task, struct post, task);

	free(task);
	if (post.cb)
		post.cb(post.ctx);
}

int fin_post(struct fin_loop *loop, fin_cb cb, void *ctx)
{
	struct post *post = malloc(sizeof(*post));
	int err;

	if (!post)
		return -ENOMEM;
	*post = (struct post){ .task.run = run_post, .cb = cb, .ctx = ctx };
	err = mailbox_post(loop, &post->task);
	if (err)
		free(post);
	return err;
}

/* Those already accepted still run. */
void mailbox_refuse_posts(struct fin_loop *loop)
{
	pthread_mutex_lock(&loop->mailbox.lock);
	loop->mailbox.closed = true;
	pthread_mutex_unlock(&loop->mailbox.lock);
	mailbox_collect(loop);
}

/* The loop stays alive until the read has come back. */
void mailbox_stop(struct fin_loop *loop)
{
	loop->mailbox.stopped = true;
	loop->refs += io_is_busy(&loop->mailbox.bell);
	io_cancel(loop, &loop->mailbox.bell);
}

void mailbox_close(struct fin_loop *loop)
{
	close(loop->mailbox.bell.fd);
	pthread_mutex_destroy(&loop->mailbox.lock);
}
