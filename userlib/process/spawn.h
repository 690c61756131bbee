/* SPDX-License-Identifier: MIT */
/* Creating a child, on a thread that then stays as its parent. */
#ifndef PROCESS_SPAWN_H
#define PROCESS_SPAWN_H

#include <semaphore.h>

#include "process/child.h"

/*
 * The caller shares this with the thread until spawn_release(). It may use child.pidfd at once, and
 * the rest of child after spawn_is_over(). If it closes a descriptor, it sets the member to -1.
 */
struct spawn {
	struct child child;
	sem_t released;
	bool has_thread;
};

/*
 * Returns once the child exists, or has failed to. Either way, child.event_fd becomes readable when
 * the start is over. On success the caller of fin_process_spawn() has its streams.
 */
int spawn_start(struct fin_loop *loop, struct spawn **spawn, const struct fin_process_opts *opts);
/* Whether the program runs, or child.error says why not. Once it is true, do not ask again. */
bool spawn_is_over(struct spawn *spawn);
/* The thread frees what is left, after waiting for the child if child.pidfd is still open. */
void spawn_release(struct spawn *spawn);

#endif
