/* SPDX-License-Identifier: MIT */
/* The pipes through which bytes go from one socket to another without a copy. */
#ifndef NET_PIPE_H
#define NET_PIPE_H

#include "loop/loop.h"

#define PIPE_CAPACITY (512 << 10)

struct fin_pipe {
	struct fin_pipe *next; /* While it is spare. */
	int read_fd;
	int write_fd;
	size_t len;
};

/* A loop's pipes that no write has. */
struct pipe_pool {
	struct fin_pipe *spare;
	struct fin_pipe *offered; /* The one that a &fin_pipe_cb has, until that writes it. */
	struct alarm trim;
	uint64_t refused_until_ns; /* The kernel has refused a pipe. */
};

void pipes_init(struct pipe_pool *pool);
bool pipe_is_available(const struct fin_loop *loop, const struct pipe_pool *pool);
struct fin_pipe *pipe_get(struct fin_loop *loop, struct pipe_pool *pool);
void pipe_put(struct fin_loop *loop, struct pipe_pool *pool, struct fin_pipe *pipe);
void pipes_close_spare(struct pipe_pool *pool);

#endif
