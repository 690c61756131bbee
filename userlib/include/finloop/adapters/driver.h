/* SPDX-License-Identifier: MIT */
/*
 * What curl.h and cares.h share: a handle with a timer, and a poller for each socket that the
 * library names. Nothing here is for programs to name.
 */
#ifndef FINLOOP_ADAPTERS_DRIVER_H
#define FINLOOP_ADAPTERS_DRIVER_H

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <finloop/event.h>
#include <finloop/extend.h>
#include <finloop/handle.h>
#include <finloop/timer.h>

struct finloop_driver;

struct finloop_driver_type {
	struct fin_handle_type handle;
	void (*ready)(struct finloop_driver *driver, int fd, int events);
	fin_cb expired;
	/* Frees the library's object. It runs in a close phase, so never inside the library. */
	void (*release)(struct finloop_driver *driver);
};

struct finloop_socket {
	struct finloop_driver *driver;
	struct fin_poller *poller;
	int fd;
};

/* This is the first member of the handle's data. */
struct finloop_driver {
	const struct finloop_driver_type *type;
	struct fin_loop *loop;
	void *handle;
	struct fin_timer *timer; /* Its close callback releases the library's object. */
	/* The index is the descriptor. An entry stays, for the next socket with that number. */
	struct finloop_socket **sockets;
	size_t nr_sockets;
};

static inline void finloop_socket_ready(void *ctx, ssize_t events)
{
	struct finloop_socket *sock = (struct finloop_socket *)ctx;

	sock->driver->type->ready(sock->driver, sock->fd, (int)events);
}

static inline int finloop_driver_grow(struct finloop_driver *driver, int fd)
{
	size_t count = 2 * (size_t)fd + 1, each = sizeof(struct finloop_socket *);
	struct finloop_socket **sockets = (struct finloop_socket **)calloc(count, each);

	if (!sockets)
		return -ENOMEM;
	if (driver->sockets)
		memcpy(sockets, driver->sockets, driver->nr_sockets * each);
	free(driver->sockets);
	driver->sockets = sockets;
	driver->nr_sockets = count;
	return 0;
}

static inline int finloop_driver_add(struct finloop_driver *driver, int fd)
{
	int err = (size_t)fd < driver->nr_sockets ? 0 : finloop_driver_grow(driver, fd);
	struct finloop_socket *sock;

	if (err)
		return err;
	sock = (struct finloop_socket *)malloc(sizeof(*sock));
	if (!sock)
		return -ENOMEM;
	err = fin_poller_new(driver->loop, &sock->poller, finloop_socket_ready, sock);
	if (err) {
		free(sock);
		return err;
	}
	/* It is requests that keep the loop alive, and not the sockets that a library keeps. */
	fin_unref(sock->poller);
	sock->driver = driver;
	sock->fd = fd;
	driver->sockets[fd] = sock;
	return 0;
}

/* With no @events this cannot fail, and the library may then close @fd. */
static inline int finloop_driver_watch(struct finloop_driver *driver, int fd, unsigned int events)
{
	if (fin_is_closing(driver->handle))
		return events ? -FIN_ECLOSED : 0;
	if ((size_t)fd >= driver->nr_sockets || !driver->sockets[fd]) {
		int err = events ? finloop_driver_add(driver, fd) : 0;

		if (err || !events)
			return err;
	}
	return fin_poller_start(driver->sockets[fd]->poller, fd, events);
}

static inline void finloop_driver_stop(void *data)
{
	struct finloop_driver *driver = (struct finloop_driver *)data;

	for (size_t fd = 0; fd < driver->nr_sockets; fd++) {
		if (driver->sockets[fd])
			fin_close(driver->sockets[fd]->poller);
	}
	fin_close(driver->timer);
}

static inline void finloop_driver_release(void *data)
{
	struct finloop_driver *driver = (struct finloop_driver *)data;

	driver->type->release(driver);
	for (size_t fd = 0; fd < driver->nr_sockets; fd++)
		free(driver->sockets[fd]);
	free(driver->sockets);
	fin_handle_put(driver->handle);
}

static inline int finloop_driver_new(struct fin_loop *loop, struct finloop_driver **result,
				     const struct finloop_driver_type *type)
{
	struct finloop_driver *driver;
	void *handle;
	int err = fin_handle_new(loop, &handle, &type->handle);

	if (err)
		return err;
	driver = (struct finloop_driver *)fin_handle_data(handle);
	driver->type = type;
	driver->loop = loop;
	driver->handle = handle;
	err = fin_timer_new(loop, &driver->timer, type->expired, driver);
	if (err) {
		fin_close(handle);
		return err;
	}
	fin_handle_hold(handle);
	fin_on_close(driver->timer, finloop_driver_release, driver);
	*result = driver;
	return 0;
}

#endif
