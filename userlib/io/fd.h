/* SPDX-License-Identifier: MIT */
/*
 * Which operations name a descriptor, and the one path that closes it.
 *
 * The kernel looks a number up only when it starts an operation, so a close that came too early
 * would send that operation to the number's next owner. Each operation that names a user's
 * descriptor therefore holds it in this table, and a close waits for the holds.
 */
#ifndef IO_FD_H
#define IO_FD_H

#include "io/engine.h"

struct fd_table {
	struct fd_entry *entries; /* They are indexed by descriptor. */
	size_t size;
};

/* An operation that may wait on a descriptor for ever, and so is cancelled when its owner closes. */
struct fd_waiter {
	struct list link;
	void (*cancel)(struct fd_waiter *waiter);
};

int fd_hold(struct fd_table *table, int fd);
bool fd_is_held(const struct fd_table *table, int fd);
void fd_put(struct fd_table *table, int fd);
void fd_add_waiter(struct fd_table *table, int fd, struct fd_waiter *waiter);
bool fd_has_waiter(const struct fd_table *table, int fd, void (*cancel)(struct fd_waiter *waiter));
void fd_cancel_waiters(struct fd_table *table, int fd);

int fd_begin_close(struct fd_table *table, int fd, void (*on_unused)(void *ctx), void *ctx);
void fd_end_close(struct fd_table *table, int fd);
void fd_forget(struct fd_table *table, struct engine *engine, int fd);
void fd_close(struct fd_table *table, struct engine *engine, int fd);
void fd_table_free(struct fd_table *table);

uint8_t *fd_last_need(struct fd_table *table, int fd);
mode_t fd_type(int fd);

/* A regular file or a block device always polls as ready. An eventfd and its like have no type. */
static inline bool mode_is_pollable(mode_t mode)
{
	return S_ISFIFO(mode) || S_ISSOCK(mode) || S_ISCHR(mode) || !(mode & S_IFMT);
}

#endif
