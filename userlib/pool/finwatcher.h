/* SPDX-License-Identifier: MIT */
/*
 * Watching connections with finwatch, an optional kernel module that reports a FIN, an error or
 * data on an idle socket. One read of its device delivers the events of a whole pool.
 */
#ifndef POOL_FINWATCHER_H
#define POOL_FINWATCHER_H

#include <finloop/watch.h>

#include "loop/handle.h"

struct finwatcher;

/* @time_ns is the kernel's time of the event. The event may have been dealt with since. */
typedef void (*finwatcher_cb)(struct fin_watch *watch, uint64_t time_ns);

int finwatcher_open(struct finwatcher **result, struct handle *owner, uint32_t max_watches,
		    finwatcher_cb on_event);
int finwatcher_add(struct finwatcher *finwatcher, struct fin_watch *watch, int fd);
void finwatcher_remove(struct finwatcher *finwatcher, struct fin_watch *watch);
void finwatcher_stop(struct finwatcher *finwatcher);
void finwatcher_close(struct finwatcher *finwatcher);

#endif
