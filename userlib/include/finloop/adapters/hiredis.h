/* SPDX-License-Identifier: MIT */
/* An asynchronous connection of hiredis on a loop. Link with -lhiredis. */
#ifndef FINLOOP_ADAPTERS_HIREDIS_H
#define FINLOOP_ADAPTERS_HIREDIS_H

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>

#include <hiredis/async.h>

#include <finloop/event.h>
#include <finloop/extend.h>
#include <finloop/handle.h>
#include <finloop/timer.h>

/**
 * fin_hiredis_attach() - Run a connection of hiredis on a loop.
 * @loop: the loop
 * @redis: from redisAsyncConnect() or one of its relatives
 *
 * There is nothing to close. The context ends as it always does: by redisAsyncDisconnect() or
 * redisAsyncFree(), or by itself after an error. If fin_loop_close() comes first, it only detaches
 * the context, and redisAsyncFree() then gives the commands that are left a NULL reply.
 *
 * The connection keeps the loop alive while it connects, awaits a reply, subscribes or monitors.
 * The timeouts for connecting and for commands work from hiredis 1.0, which introduced them. Ignore
 * SIGPIPE, which hiredis raises if it writes to a broken connection.
 *
 * Return: 0; -ENOTCONN if @redis has failed, and its errstr says why; -EEXIST if it is attached;
 * -ENOMEM, as for a @redis of NULL; -FIN_ECLOSED or -FIN_EFORKED. After an error it is as it was.
 */
static inline int fin_hiredis_attach(struct fin_loop *loop, redisAsyncContext *redis);

/* The rest of this file is not for programs to name. */

/* As the data of a handle, this outlasts any callback in which hiredis frees its context. */
struct finloop_hiredis {
	void *handle;
	redisAsyncContext *redis; /* It is NULL once the two have parted. */
	struct fin_poller *poller;
	struct fin_timer *timer;
	unsigned int events;
};

static inline void finloop_hiredis_update(struct finloop_hiredis *self)
{
	const redisAsyncContext *redis = self->redis;

	if (!redis)
		return;
	/* This allocates only the first time, which is in fin_hiredis_attach(). */
	fin_poller_start(self->poller, redis->c.fd, self->events);
	if ((self->events & POLLOUT) || redis->replies.head ||
	    (redis->c.flags & (REDIS_SUBSCRIBED | REDIS_MONITORING)))
		fin_ref(self->poller);
	else
		fin_unref(self->poller);
}

static inline void finloop_hiredis_change(void *data, unsigned int add, unsigned int remove)
{
	struct finloop_hiredis *self = (struct finloop_hiredis *)data;

	self->events = (self->events | add) & ~remove;
	finloop_hiredis_update(self);
}

static inline void finloop_hiredis_add_read(void *data)
{
	finloop_hiredis_change(data, POLLIN, 0);
}

static inline void finloop_hiredis_del_read(void *data)
{
	finloop_hiredis_change(data, 0, POLLIN);
}

static inline void finloop_hiredis_add_write(void *data)
{
	finloop_hiredis_change(data, POLLOUT, 0);
}

static inline void finloop_hiredis_del_write(void *data)
{
	finloop_hiredis_change(data, 0, POLLOUT);
}

static inline void finloop_hiredis_cleanup(void *data)
{
	fin_close(((struct finloop_hiredis *)data)->handle);
}

static inline void finloop_hiredis_stop(void *data)
{
	struct finloop_hiredis *self = (struct finloop_hiredis *)data;

	fin_close(self->poller);
	fin_close(self->timer);
	if (self->redis) {
		self->redis->ev.data = NULL;
		self->redis->ev.addRead = self->redis->ev.delRead = NULL;
		self->redis->ev.addWrite = self->redis->ev.delWrite = NULL;
		self->redis->ev.cleanup = NULL;
#if HIREDIS_MAJOR >= 1
		self->redis->ev.scheduleTimer = NULL;
#endif
	}
	self->redis = NULL;
}

#if HIREDIS_MAJOR >= 1

static inline void finloop_hiredis_set_timer(void *data, struct timeval timeout)
{
	fin_timer_start(((struct finloop_hiredis *)data)->timer,
			FIN_SEC(timeout.tv_sec) + FIN_US(timeout.tv_usec), 0);
}

static inline void finloop_hiredis_expired(void *data)
{
	redisAsyncHandleTimeout(((struct finloop_hiredis *)data)->redis);
}

static inline int finloop_hiredis_add_timer(struct fin_loop *loop, struct finloop_hiredis *self,
					    redisAsyncContext *redis)
{
	const struct timeval *timeout = redis->c.connect_timeout;
	int err = fin_timer_new(loop, &self->timer, finloop_hiredis_expired, self);

	if (err)
		return err;
	fin_unref(self->timer);
	redis->ev.scheduleTimer = finloop_hiredis_set_timer;
	/* hiredis starts this only when it is given a command or a callback, as it may have been. */
	if (timeout && (timeout->tv_sec || timeout->tv_usec) && !(redis->c.flags & REDIS_CONNECTED))
		finloop_hiredis_set_timer(self, *timeout);
	return 0;
}

#endif

static inline void finloop_hiredis_connect(struct finloop_hiredis *self)
{
	redisAsyncContext *redis = self->redis;

#if HIREDIS_MAJOR * 100 + HIREDIS_MINOR >= 101
	redisAsyncHandleWrite(redis);
#else
	/* These versions use a context that its connect callback has freed, so put the free off. */
	redis->c.flags |= REDIS_IN_CALLBACK;
	redisAsyncHandleWrite(redis);
	if (!self->redis)
		return;
	redis->c.flags &= ~REDIS_IN_CALLBACK;
	if (redis->c.flags & REDIS_FREEING)
		redisAsyncFree(redis);
	else if (redis->c.flags & REDIS_DISCONNECTING)
		redisAsyncDisconnect(redis);
#endif
}

/* The socket can no longer be watched, so end the connection as an error of its own would. */
static inline void finloop_hiredis_fail(struct finloop_hiredis *self, int err)
{
	redisAsyncContext *redis = self->redis;

	redis->err = redis->c.err = REDIS_ERR_OTHER;
	snprintf(redis->c.errstr, sizeof(redis->c.errstr), "%s", fin_strerror(err));
	if (redis->c.flags & REDIS_CONNECTED) {
		redisAsyncHandleRead(redis);
		return;
	}
#if HIREDIS_MAJOR >= 1
	/* This reports the error that the context already has. */
	redisAsyncHandleTimeout(redis);
#else
	shutdown(redis->c.fd, SHUT_RDWR);
	finloop_hiredis_connect(self);
#endif
}

static inline void finloop_hiredis_ready(void *data, ssize_t events)
{
	struct finloop_hiredis *self = (struct finloop_hiredis *)data;

	if (events < 0) {
		finloop_hiredis_fail(self, (int)events);
	} else if (!(self->redis->c.flags & REDIS_CONNECTED)) {
		finloop_hiredis_connect(self);
	} else {
		if (events & (POLLIN | POLLERR | POLLHUP))
			redisAsyncHandleRead(self->redis);
		if (self->redis && (events & POLLOUT))
			redisAsyncHandleWrite(self->redis);
	}
	finloop_hiredis_update(self);
}

static inline int fin_hiredis_attach(struct fin_loop *loop, redisAsyncContext *redis)
{
	static const struct fin_handle_type type = {
		sizeof(type),	      "hiredis", sizeof(struct finloop_hiredis),
		finloop_hiredis_stop, NULL,	 NULL
	};
	struct finloop_hiredis *self;
	void *handle;
	int err;

	if (!redis)
		return -ENOMEM;
	if (redis->err || redis->ev.data)
		return redis->err ? -ENOTCONN : -EEXIST;
	err = fin_handle_new(loop, &handle, &type);
	if (err)
		return err;
	self = (struct finloop_hiredis *)fin_handle_data(handle);
	self->handle = handle;
	/* The first write ends the connect, and sends the commands that were given before this. */
	self->events = POLLOUT;
	err = fin_poller_new(loop, &self->poller, finloop_hiredis_ready, self);
	if (!err)
		err = fin_poller_start(self->poller, redis->c.fd, self->events);
#if HIREDIS_MAJOR >= 1
	if (!err)
		err = finloop_hiredis_add_timer(loop, self, redis);
#endif
	if (err) {
		fin_close(handle);
		return err;
	}
	self->redis = redis;
	redis->ev.data = self;
	redis->ev.addRead = finloop_hiredis_add_read;
	redis->ev.delRead = finloop_hiredis_del_read;
	redis->ev.addWrite = finloop_hiredis_add_write;
	redis->ev.delWrite = finloop_hiredis_del_write;
	redis->ev.cleanup = finloop_hiredis_cleanup;
	return 0;
}

#endif
