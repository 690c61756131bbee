/* SPDX-License-Identifier: MIT */
/* What a child does between its clone and its exec. */
#ifndef PROCESS_CHILD_H
#define PROCESS_CHILD_H

#include <signal.h>

#include "process/plan.h"

/* The kernel's set of signals is smaller than the C library's. */
#define KERNEL_SIGSET_SIZE (NSIG / 8)

/* The child shares this memory with its parent, and leaves the reason for a failure in it. */
struct child {
	struct plan *plan;
	const char *step;
	int error;
	bool has_closed_fds; /* It has only those of the plan. Read this with an atomic load. */
	pid_t pid;
	int pidfd;
	int event_fd; /* A semaphore, to which the child adds one as soon as it exists. */
};

int child_main(void *child);

#endif
