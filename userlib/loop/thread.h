/* SPDX-License-Identifier: MIT */
/* Posts and groups, as the rest of the library sees them. */
#ifndef LOOP_THREAD_H
#define LOOP_THREAD_H

#include <finloop/thread.h>

#include "loop/loop.h"

/* State that a higher layer keeps for a whole group. A group has room for one. */
struct group_state_type {
	void *(*create)(struct fin_group *group); /* Called under the group's lock. */
	void (*destroy)(void *state); /* Called by fin_group_join(), once all the loops are gone. */
};

int loop_post(struct fin_loop *loop, struct task *task);
struct fin_group *loop_group(const struct fin_loop *loop, unsigned int *index);
struct fin_loop *group_running_loop(void);
void *group_state(struct fin_group *group, const struct group_state_type *type);

#endif
