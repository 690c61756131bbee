/* SPDX-License-Identifier: MIT */
/* Creating a child, on a worker. */
#ifndef PROCESS_SPAWN_H
#define PROCESS_SPAWN_H

#include "process/child.h"

/* Returns once the program runs, with pid and pidfd set; or with error and step set, and no child. */
void spawn(struct child *child);

#endif
