/* SPDX-License-Identifier: MIT */
/*
 * An eventfd that tells the host of an embedded loop that work has been queued. It is for the loop's
 * own thread, and other threads use the mailbox. A zeroed notifier does nothing.
 */
#ifndef UTIL_NOTIFIER_H
#define UTIL_NOTIFIER_H

#include <stdbool.h>

struct notifier {
	int event_fd;
	unsigned int fork_generation; /* Of the process that created it. */
	bool is_set;		      /* True while event_fd is readable. */
	bool is_armed;		      /* True while the host may be sleeping. */
};

int notifier_init(struct notifier *notifier);
void notifier_set(struct notifier *notifier);
void notifier_arm(struct notifier *notifier);

/* Whatever queues work for the loop calls this. */
static inline void notify(struct notifier *notifier)
{
	if (notifier->is_armed)
		notifier_set(notifier);
}

#endif
