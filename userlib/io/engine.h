/* SPDX-License-Identifier: MIT */
/*
 * What an engine does: it carries out ios on the loop's thread, and sleeps until one is done. It
 * gives each io one result. The caller handles deadlines and continues short writes.
 */
#ifndef IO_ENGINE_H
#define IO_ENGINE_H

#include <sys/epoll.h>

#include "io/buffer_pool.h"
#include "io/io.h"

struct engine;

struct engine_ops {
	const char *name;
	/* Cannot fail. The io starts no later than the next wait(). */
	void (*submit)(struct engine *engine, struct io *io);
	/*
	 * The io still completes, with -ECANCELED or its real result. The owner of an IO_ON_DEMAND
	 * io calls this, even if the io is idle, before it frees the io or closes its descriptor.
	 */
	void (*cancel)(struct engine *engine, struct io *io);
	/*
	 * Start what is queued, wait up to @timeout_ns if the done list is empty, and add to that
	 * list. It may return early. The first call binds the engine to its thread. A stream's
	 * input leaves its socket only in here, so between calls a peek sees all input but that of
	 * ios which are done.
	 */
	int (*wait)(struct engine *engine, uint64_t timeout_ns);
	/*
	 * For a loop that is embedded in another, which sleeps on the epoll set @set_fd. Add to that
	 * what is readable from when the kernel has something for wait() until wait() has taken it.
	 * After a failure it may be called again.
	 */
	int (*expose)(struct engine *engine, int set_fd);
	/* Whether wait() has something to do that the exposed descriptors may not show. */
	bool (*has_work)(const struct engine *engine);
	/* Whether it can tell, with no system call, that no running io has had an event. May be NULL. */
	bool (*is_quiet)(const struct engine *engine);
	/* A descriptor with IO_LONG_LIVED ios is about to be closed. May be NULL. */
	void (*forget)(struct engine *engine, int fd);
	/* No io may be queued or running. */
	void (*destroy)(struct engine *engine);
};

struct engine {
	const struct engine_ops *ops;
	struct buffer_pool *buffers;
	/*
	 * Every engine takes the kinds that have no thread pool, and reads and writes of descriptors
	 * that can be polled. These are the kinds that it takes for a disk as well. With NEEDS_DISK
	 * it does not start them on the loop's thread.
	 */
	bool takes_files[NR_IO_KINDS];
	bool reads_only_if_ready; /* A read that waits costs nothing if others take its input. */
	struct list done;	  /* The tasks of the ios that have completed, oldest first. */
	/* Ios that wait() has left to a worker, such as for a device that is ready. None has had any effect. */
	struct list declined;
};

static inline void engine_init(struct engine *engine, const struct engine_ops *ops,
			       struct buffer_pool *buffers)
{
	engine->ops = ops;
	engine->buffers = buffers;
	list_init(&engine->done);
	list_init(&engine->declined);
}

/* Make the epoll set @set_fd readable for as long as @fd is. */
static inline int add_to_set(int set_fd, int fd)
{
	return io_result_of(
		epoll_ctl(set_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){ .events = EPOLLIN }));
}

#endif
