// SPDX-License-Identifier: MIT
/*
 * Waiting for input on a socket that is bound to a port. A request on the ring would hold the
 * socket, and a ring outlives its process by some milliseconds: long enough for a restarted server
 * to find its port taken. An epoll set holds nothing, so the ring waits on one of those instead.
 */
#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "net/socket.h"

static struct doorway *to_doorway(struct handle *handle)
{
	return container_of(handle, struct doorway, handle);
}

void doorway_arm(struct doorway *doorway)
{
	if (doorway->handle.active && !io_is_busy(&doorway->poll))
		handle_submit(&doorway->handle, &doorway->poll);
}

static void polled(struct task *task)
{
	struct doorway *doorway = container_of(task, struct doorway, poll.task);

	handle_take(&doorway->handle, &doorway->poll);
	if (doorway->handle.active)
		doorway->ready(doorway);
}

/* As handle_new(), for a struct that starts with a doorway. Takes over @fd, unless it fails. */
void *doorway_new(struct fin_loop *loop, const struct handle_type *type, size_t size, int fd,
		  int *err)
{
	struct epoll_event input = { .events = EPOLLIN };
	int epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	struct doorway *doorway = NULL;

	if (epoll_fd < 0 || epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &input))
		*err = -errno;
	else
		doorway = handle_new(loop, type, size, err);
	if (!doorway) {
		if (epoll_fd >= 0)
			close(epoll_fd);
		return NULL;
	}
	doorway->fd = fd;
	doorway->epoll_fd = epoll_fd;
	doorway->poll =
		(struct io){ .kind = IO_POLL, .lasting = true, .fd = epoll_fd, .flags = POLLIN };
	task_init(&doorway->poll.task, polled);
	return doorway;
}

void doorway_stop(struct handle *handle)
{
	handle_set_active(handle, false);
	io_cancel(handle->loop, &to_doorway(handle)->poll);
}

int doorway_fd(const struct handle *handle)
{
	return container_of(handle, struct doorway, handle)->fd;
}

void doorway_release(struct handle *handle)
{
	io_forget(handle->loop, to_doorway(handle)->epoll_fd);
	close(to_doorway(handle)->epoll_fd);
	close(to_doorway(handle)->fd);
	to_doorway(handle)->fd = -1;
}
