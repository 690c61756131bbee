// SPDX-License-Identifier: MIT
#include <errno.h>
#include <sys/eventfd.h>

#include "util/fork.h"
#include "util/notifier.h"

/* The caller closes event_fd. */
int notifier_init(struct notifier *notifier)
{
	*notifier = (struct notifier){ .event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
				       .fork_generation = fork_generation };
	return notifier->event_fd < 0 ? -errno : 0;
}

/* A child of fork() shares the eventfd, and its parent would never know to clear it. */
void notifier_set(struct notifier *notifier)
{
	if (!notifier->is_set && notifier->fork_generation == fork_generation)
		eventfd_write(notifier->event_fd, 1);
	notifier->is_set = true;
	notifier->is_armed = false;
}

/* The loop has nothing to do. Clear the eventfd, until the next notify(). */
void notifier_arm(struct notifier *notifier)
{
	eventfd_t count;

	if (notifier->is_set)
		eventfd_read(notifier->event_fd, &count);
	notifier->is_set = false;
	notifier->is_armed = true;
}
