// SPDX-License-Identifier: MIT
/*
 * Running inside another loop, the host. It polls one epoll set, which holds the engine's
 * descriptors, a timerfd for the first alarm, and the notifier for work that is already queued.
 */
#include <sys/timerfd.h>
#include <unistd.h>

#include "loop/loop.h"

static bool has_work(const struct fin_loop *loop)
{
	return loop_has_ready_callbacks(loop) || !list_empty(&loop->idle) ||
	       !list_empty(&loop->flush);
}

/* Setting a timerfd also clears it. One that keeps its time is still due, if it was. */
static void set_timer(struct embedding *embedding, uint64_t due_ns)
{
	struct itimerspec timer = { 0 };

	if (due_ns == embedding->timer_due_ns)
		return;
	if (due_ns != FIN_NEVER)
		timer.it_value = (struct timespec){ (time_t)(due_ns / NS_PER_SEC),
						    (long)(due_ns % NS_PER_SEC) };
	timerfd_settime(embedding->timer_fd, TFD_TIMER_ABSTIME, &timer, NULL);
	embedding->timer_due_ns = due_ns;
}

/* A run begins. The host's time since the last one does not count as the loop's lag. */
void embedding_enter(struct fin_loop *loop)
{
	if (loop->io.notifier.is_armed && loop->io.engine->reads_only_if_ready &&
	    !loop_is_forked(loop))
		mailbox_take_wakeup(&loop->io.workers.mailbox);
	loop->io.notifier.is_armed = false;
	loop->counters.in_host_ns += fin_now() - loop->embedding.left_ns;
}

/* The host may sleep from now on, so make the set show all that the loop has to do. */
void embedding_leave(struct fin_loop *loop)
{
	loop->embedding.left_ns = fin_now();
	if (has_work(loop) || !dispatcher_begin_sleep(&loop->io)) {
		notifier_set(&loop->io.notifier);
		return;
	}
	set_timer(&loop->embedding, wheel_next(&loop->wheel));
	notifier_arm(&loop->io.notifier);
}

void embedding_free(struct fin_loop *loop)
{
	const int fds[] = { loop->embedding.set_fd, loop->embedding.timer_fd,
			    loop->io.notifier.event_fd };

	for (size_t i = 0; i < ARRAY_SIZE(fds); i++) {
		if (fds[i] >= 0)
			close(fds[i]);
	}
	loop->embedding = (struct embedding){ .set_fd = -1 };
}

static int embedding_init(struct fin_loop *loop)
{
	struct embedding *embedding = &loop->embedding;
	int err = notifier_init(&loop->io.notifier);

	embedding->timer_due_ns = FIN_NEVER;
	embedding->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
	embedding->set_fd = embedding->timer_fd < 0 ? -1 : epoll_create1(EPOLL_CLOEXEC);
	if (err || embedding->set_fd < 0)
		return err ?: -errno;
	err = add_to_set(embedding->set_fd, loop->io.notifier.event_fd);
	err = err ?: add_to_set(embedding->set_fd, embedding->timer_fd);
	return err ?: dispatcher_expose(&loop->io, embedding->set_fd);
}

int fin_loop_fd(struct fin_loop *loop)
{
	int err = loop_check_thread(loop);

	if (err || loop_is_embedded(loop))
		return err ?: loop->embedding.set_fd;
	err = embedding_init(loop);
	if (err) {
		embedding_free(loop);
		return err;
	}
	if (!loop->running)
		embedding_leave(loop);
	return loop->embedding.set_fd;
}
