/* SPDX-License-Identifier: MIT */
/* The engine for where the ring is refused. It does no file calls, so those go to workers. */
#ifndef EPOLL_EPOLL_H
#define EPOLL_EPOLL_H

#include "engine.h"

/* engine.c */
int epoll_engine_create(struct engine **engine, const struct engine_config *config);

/* attempt.c */
int io_attempt(const struct io *io, void *lent, size_t lent_size);

#endif
