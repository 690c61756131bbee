// SPDX-License-Identifier: MIT
/*
 * A stream has a pipe only while there are bytes in it. A peer that stalls keeps one, so the process has
 * a limited number, and without one bytes are copied.
 */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "net/pipe.h"

/* These are half of what a user may have by default, before all of its new pipes are made small. */
#define MAX_PIPES 64

/* The process has this many descriptors for each of its pipes. */
#define DESCRIPTORS_PER_PIPE 64

#define SPARE_NS   FIN_MS(500)
#define REFUSAL_NS FIN_MS(500)

static atomic_uint nr_pipes;

static void pipe_close(struct fin_pipe *pipe)
{
	close(pipe->read_fd);
	close(pipe->write_fd);
	free(pipe);
	nr_pipes--;
}

static struct fin_pipe *pipe_open(void)
{
	size_t limit = min_size(getdtablesize() / DESCRIPTORS_PER_PIPE, MAX_PIPES);
	struct fin_pipe *pipe = ++nr_pipes <= limit ? malloc(sizeof(*pipe)) : NULL;
	int fds[2];

	if (!pipe || pipe2(fds, O_CLOEXEC | O_NONBLOCK)) {
		free(pipe);
		nr_pipes--;
		return NULL;
	}
	*pipe = (struct fin_pipe){ .read_fd = fds[0], .write_fd = fds[1] };
	if (fcntl(pipe->write_fd, F_SETPIPE_SZ, PIPE_CAPACITY) >= 0)
		return pipe;
	pipe_close(pipe);
	return NULL;
}

bool pipe_is_available(const struct fin_loop *loop, const struct pipe_pool *pool)
{
	return pool->spare || loop->counters.polled_ns >= pool->refused_until_ns;
}

/* Returns an empty pipe, or NULL. */
struct fin_pipe *pipe_get(struct fin_loop *loop, struct pipe_pool *pool)
{
	struct fin_pipe *pipe = pool->spare ?: pipe_open();

	if (pipe)
		pool->spare = pipe->next;
	else
		pool->refused_until_ns = loop->counters.polled_ns + REFUSAL_NS;
	return pipe;
}

void pipes_close_spare(struct pipe_pool *pool)
{
	for (struct fin_pipe *next; pool->spare; pool->spare = next) {
		next = pool->spare->next;
		pipe_close(pool->spare);
	}
}

static void trim(struct alarm *alarm)
{
	pipes_close_spare(container_of(alarm, struct pipe_pool, trim));
}

/* @pool starts out zeroed. */
void pipes_init(struct pipe_pool *pool)
{
	alarm_init(&pool->trim, trim);
}

/* Any bytes that are left in it are dropped. */
void pipe_put(struct fin_loop *loop, struct pipe_pool *pool, struct fin_pipe *pipe)
{
	if (pipe->len) {
		pipe_close(pipe);
		return;
	}
	pipe->next = pool->spare;
	pool->spare = pipe;
	if (!alarm_is_set(&pool->trim))
		alarm_start(loop, &pool->trim, SPARE_NS);
}
