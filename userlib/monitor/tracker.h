/* SPDX-License-Identifier: MIT */
/*
 * All monitors of a loop use one tracker, which has the inotify instance. Adding or removing a watch
 * can wait for storage, so the tracker works in rounds on a worker, and the loop delivers the reports
 * of one round before it starts the next. The tracker and all that it is made of belong to the worker
 * during a round and to the loop in between, so there is no lock.
 */
#ifndef MONITOR_TRACKER_H
#define MONITOR_TRACKER_H

#include "monitor/path.h"

#define EVENT_BUFFER_SIZE (32 << 10)

/* The tracker's part of one monitor. */
struct tracked {
	struct subject subject;
	struct tree tree;
	struct path path;
	struct list link; /* On the tracker's joining, members or failed. */
	struct list leaving;
};

struct tracker {
	struct watch_table watches;
	struct forest forest;
	struct path_table paths;
	struct list members;
	struct list turns; /* The subjects that have work to do. */

	/* The loop fills these in before a round. */
	struct list joining;
	struct list leaving;

	/* These are the results of a round. */
	struct list failed;
	struct report_buffer reports;

	size_t events_start;
	size_t events_end;
	_Alignas(struct inotify_event) char events[EVENT_BUFFER_SIZE];
};

/* Both structs start out zeroed. */
void tracker_init(struct tracker *tracker);
void tracked_init(struct tracked *tracked, struct tracker *tracker, const char *path,
		  unsigned int flags);

void tracker_run_round(struct tracker *tracker);
void tracker_refuse_round(struct tracker *tracker, int error);
bool tracker_has_work(const struct tracker *tracker);
void tracker_free(struct tracker *tracker);

#endif
