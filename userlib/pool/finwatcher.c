// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "pool/finwatcher.h"

#define MIN_SLOTS 1024 /* These fill one page of the module's table. */
#define MAX_SLOTS 65536
#define RETRY_NS  FIN_MS(10)

struct finwatcher {
	struct handle *owner; /* The pool's handle, which is held while the read is in flight. */
	finwatcher_cb on_event;
	struct fin_watchset *set;
	struct io read;
	struct alarm retry;
	struct fin_watch_event events[64];
	struct fin_watch *by_slot[];
};

/* If the module does not take the socket, @watch can still be used to poll it. */
int finwatcher_add(struct finwatcher *finwatcher, struct fin_watch *watch, int fd)
{
	int err = fin_watch_add(finwatcher->set, watch, fd, FIN_WATCH_REAP, 0);

	if (!err)
		finwatcher->by_slot[watch->slot] = watch;
	return err;
}

void finwatcher_remove(struct finwatcher *finwatcher, struct fin_watch *watch)
{
	finwatcher->by_slot[watch->slot] = NULL;
	fin_watch_remove(finwatcher->set, watch);
}

static void read_events(struct finwatcher *finwatcher)
{
	handle_submit(finwatcher->owner, &finwatcher->read);
}

static void events_read(struct task *task)
{
	struct finwatcher *finwatcher = container_of(task, struct finwatcher, read.task);
	int len = handle_take(finwatcher->owner, &finwatcher->read);

	if (finwatcher->owner->closing)
		return;
	if (len <= 0) {
		alarm_start(finwatcher->owner->loop, &finwatcher->retry, RETRY_NS);
		return;
	}
	for (size_t i = 0; i < len / sizeof(finwatcher->events[0]); i++) {
		const struct fin_watch_event *event = &finwatcher->events[i];
		struct fin_watch *watch = finwatcher->by_slot[event->slot];

		if (watch && watch->generation == event->generation)
			finwatcher->on_event(watch, event->time_ns);
	}
	read_events(finwatcher);
}

static void retry(struct alarm *alarm)
{
	read_events(container_of(alarm, struct finwatcher, retry));
}

int finwatcher_open(struct finwatcher **result, struct handle *owner, uint32_t max_watches,
		    finwatcher_cb on_event)
{
	size_t slots = min_size(max_watches > MIN_SLOTS ? max_watches : MIN_SLOTS, MAX_SLOTS);
	struct finwatcher *finwatcher = calloc(1, sizeof(*finwatcher) + slots * sizeof(void *));
	int err = finwatcher ? fin_watchset_open(&finwatcher->set, slots) : -ENOMEM;

	if (err) {
		free(finwatcher);
		return err;
	}
	finwatcher->owner = owner;
	finwatcher->on_event = on_event;
	io_init_reader(&finwatcher->read, fin_watchset_fd(finwatcher->set), finwatcher->events,
		       sizeof(finwatcher->events), events_read);
	/* The watch set closes its own descriptor, so the engine must not remember it. */
	finwatcher->read.hints = IO_POLLABLE;
	alarm_init(&finwatcher->retry, retry);
	read_events(finwatcher);
	*result = finwatcher;
	return 0;
}

void finwatcher_stop(struct finwatcher *finwatcher)
{
	alarm_stop(finwatcher->owner->loop, &finwatcher->retry);
	io_cancel(&finwatcher->owner->loop->io, &finwatcher->read);
}

void finwatcher_close(struct finwatcher *finwatcher)
{
	fin_watchset_close(finwatcher->set);
	free(finwatcher);
}
