/* SPDX-License-Identifier: MIT */
/* A c-ares channel on a loop. Link with -lcares. */
#ifndef FINLOOP_ADAPTERS_CARES_H
#define FINLOOP_ADAPTERS_CARES_H

#include <sys/select.h>

#include <ares.h>

#include <finloop/adapters/driver.h>

struct fin_cares;

/**
 * fin_cares_new() - Create a c-ares channel, and a handle that owns and runs it.
 * @loop: the loop
 * @cares: receives the handle
 * @channel: receives the channel, on which the loop's thread may start a query at any time
 * @options: as for ares_init_options(), or NULL
 * @optmask: as for ares_init_options(), or 0
 *
 * The channel keeps the loop alive while it has a query. Do not call ares_destroy(), ares_dup() or
 * ares_set_socket_callback() on it. fin_close() on the handle is safe from a query's callback too.
 * It destroys the channel in a close phase, and the queries that are left get ARES_EDESTRUCTION.
 *
 * ARES_FLAG_STAYOPEN is ignored, because c-ares would not tell the loop of a query on an idle
 * socket. A timeout that is shorter than 100 ms can take that long. If there is no memory to watch
 * a socket, c-ares treats its server as one that refused.
 *
 * Return: 0; -EINVAL for ARES_OPT_SOCK_STATE_CB, ARES_OPT_EVENT_THREAD or an option that c-ares
 * refuses; -EIO if it cannot read its configuration; -ENOMEM, -FIN_ECLOSED or -FIN_EFORKED.
 */
static inline int fin_cares_new(struct fin_loop *loop, struct fin_cares **cares,
				ares_channel *channel, const struct ares_options *options,
				int optmask);

/* The rest of this file is not for programs to name. */

/*
 * c-ares does not tell of a query that shares the socket of an earlier one, and the later query
 * may be due first. So while there are queries, the timer never sleeps longer than this.
 */
#define FINLOOP_CARES_MAX_SLEEP_US 100000

struct finloop_cares {
	struct finloop_driver driver;
	ares_channel channel;
};

static inline void finloop_cares_process(struct finloop_cares *cares, int read_fd, int write_fd)
{
	struct timeval left;

	ares_process_fd(cares->channel, read_fd, write_fd);
	if (!ares_timeout(cares->channel, NULL, &left)) {
		/*
		 * Some versions close idle sockets before they end queries that have timed out, and
		 * would then send the next query on such a socket without telling.
		 */
		ares_process_fd(cares->channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
		fin_timer_stop(cares->driver.timer);
		return;
	}
	if (left.tv_sec || left.tv_usec > FINLOOP_CARES_MAX_SLEEP_US)
		left.tv_usec = FINLOOP_CARES_MAX_SLEEP_US;
	/* Older versions round down to a millisecond, during which the loop would spin. */
	fin_timer_start(cares->driver.timer, FIN_US(left.tv_usec) + FIN_MS(1), 0);
}

/* If the poller has failed, the socket's queries end by their timeouts. */
static inline void finloop_cares_ready(struct finloop_driver *driver, int fd, int events)
{
	if (events < 0)
		return;
	finloop_cares_process((struct finloop_cares *)driver,
			      events & (POLLIN | POLLERR | POLLHUP) ? fd : ARES_SOCKET_BAD,
			      events & POLLOUT ? fd : ARES_SOCKET_BAD);
}

static inline void finloop_cares_expired(void *data)
{
	finloop_cares_process((struct finloop_cares *)data, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
}

/* Only this callback can refuse a socket, so it allocates all that watching the socket takes. */
static inline int finloop_cares_opened(ares_socket_t fd, int type, void *data)
{
	struct finloop_driver *driver = (struct finloop_driver *)data;

	(void)type;
	if (finloop_driver_watch(driver, fd, POLLIN))
		return -1;
	return finloop_driver_watch(driver, fd, 0);
}

static inline void finloop_cares_changed(void *data, ares_socket_t fd, int readable, int writable)
{
	struct finloop_driver *driver = (struct finloop_driver *)data;

	finloop_driver_watch(driver, fd, (readable ? POLLIN : 0) | (writable ? POLLOUT : 0));
	/* A query is beginning or ending, and ares_timeout() does not show that yet. */
	fin_timer_start(driver->timer, 0, 0);
}

static inline void finloop_cares_release(struct finloop_driver *driver)
{
	struct finloop_cares *cares = (struct finloop_cares *)driver;

	if (cares->channel)
		ares_destroy(cares->channel);
}

static inline int finloop_cares_init(struct finloop_cares *cares,
				     const struct ares_options *options, int optmask)
{
	struct ares_options ours;
	ares_channel channel;
	int status;

	if (options)
		ours = *options;
	else
		memset(&ours, 0, sizeof(ours));
	if (optmask & ARES_OPT_FLAGS)
		ours.flags &= ~ARES_FLAG_STAYOPEN;
	ours.sock_state_cb = finloop_cares_changed;
	ours.sock_state_cb_data = cares;
	status = ares_init_options(&channel, &ours, optmask | ARES_OPT_SOCK_STATE_CB);
	if (status != ARES_SUCCESS)
		return status == ARES_ENOMEM ? -ENOMEM : status == ARES_EFILE ? -EIO : -EINVAL;
	ares_set_socket_callback(channel, finloop_cares_opened, cares);
	cares->channel = channel;
	return 0;
}

static inline int fin_cares_new(struct fin_loop *loop, struct fin_cares **cares,
				ares_channel *channel, const struct ares_options *options,
				int optmask)
{
	static const struct finloop_driver_type type = {
		{ sizeof(struct fin_handle_type), "c-ares", sizeof(struct finloop_cares),
		  finloop_driver_stop, NULL, NULL },
		finloop_cares_ready,
		finloop_cares_expired,
		finloop_cares_release,
	};
	struct finloop_driver *driver;
	int err;

	if ((optmask & ARES_OPT_SOCK_STATE_CB) || (optmask && !options))
		return -EINVAL;
#ifdef ARES_OPT_EVENT_THREAD
	if (optmask & ARES_OPT_EVENT_THREAD)
		return -EINVAL;
#endif
	err = finloop_driver_new(loop, &driver, &type);
	if (err)
		return err;
	err = finloop_cares_init((struct finloop_cares *)driver, options, optmask);
	if (err) {
		fin_close(driver->handle);
		return err;
	}
	*cares = (struct fin_cares *)driver->handle;
	*channel = ((struct finloop_cares *)driver)->channel;
	return 0;
}

#endif
