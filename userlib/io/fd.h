/* SPDX-License-Identifier: MIT */
/*
 * What is known of a descriptor, and the one path that closes it.
 *
 * The kernel looks a number up only when it starts an operation, so a close that came too early
 * would send that operation to the number's next owner. Each operation that names a user's
 * descriptor therefore holds it in this table, and a close waits for the holds.
 */
#ifndef IO_FD_H
#define IO_FD_H

#include "io/engine.h"

/* What the dispatcher has learnt of a descriptor. It may be out of date: see inline_transfer.c. */
struct fd_facts {
	uint64_t refreshed_round; /* The round that last looked up the storage. */
	uint64_t confirmed_round; /* The last round in which a call confirmed the storage. */
	uint64_t times_ns;	  /* When updates_atime and needs_block_map were set, or 0. */
	uint64_t flags_ns;	  /* When is_direct was set. */
	uint8_t storage;	  /* An enum storage. */
	bool updates_atime;	  /* A read would write a new access time to the disk. */
	bool needs_block_map;	  /* See block_map.h. */
	bool is_direct;
	bool is_held;	 /* An operation holds the descriptor, so its number cannot be reused. */
	bool is_certain; /* It has been held ever since storage was looked up. */
};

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
void fd_close(struct fd_table *table, struct engine *engine, int fd);
void fd_table_free(struct fd_table *table);

int fd_get_facts(struct fd_table *table, int fd, struct fd_facts **facts);
mode_t fd_type(int fd);

/* A regular file or a block device always polls as ready. An eventfd and its like have no type. */
static inline bool mode_is_pollable(mode_t mode)
{
	return S_ISFIFO(mode) || S_ISSOCK(mode) || S_ISCHR(mode) || !(mode & S_IFMT);
}

#endif
