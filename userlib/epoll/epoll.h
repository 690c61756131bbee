/* SPDX-License-Identifier: MIT */
/* The engine for where the ring is refused. It does no file calls, so those go to workers. */
#ifndef EPOLL_EPOLL_H
#define EPOLL_EPOLL_H

#include "io/engine.h"

int epoll_engine_create(struct engine **engine, struct buffer_pool *buffers);

#endif
