// SPDX-License-Identifier: MIT
/* A round of the tracker, on a worker: it reads events, and then does the lookups that they call for. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "monitor/monitor.h"

/* These bound a round, so that a large tree holds up neither other monitors nor a close. */
#define ROUND_EVENTS	   4096
#define ROUND_TURNS	   4096
#define ROUND_REPORT_BYTES (1 << 20)

void tracker_init(struct tracker *tracker)
{
	tracker->fd = -1;
	list_init(&tracker->unused_watches);
	list_init(&tracker->subjects);
	list_init(&tracker->busy);
	list_init(&tracker->blocked);
	list_init(&tracker->joining);
	list_init(&tracker->leaving);
	list_init(&tracker->failed);
}

void subject_init(struct subject *subject, struct tracker *tracker, const char *path,
		  unsigned int flags)
{
	subject->tracker = tracker;
	subject->path = path;
	subject->flags = flags & FIN_MONITOR_OPEN ? flags | FIN_MONITOR_EXISTING : flags;
	subject->needs_resolving = true;
	list_init(&subject->link);
	list_init(&subject->busy);
	list_init(&subject->leaving);
	list_init(&subject->steps);
	list_init(&subject->unchecked);
}

/* Add to the buffer, which moves the events in it. Returns whether there were more. */
static bool read_events(struct tracker *tracker)
{
	size_t kept = tracker->events_end - tracker->events_start;
	ssize_t len;

	memmove(tracker->events, tracker->events + tracker->events_start, kept);
	len = read(tracker->fd, tracker->events + kept, sizeof(tracker->events) - kept);
	tracker->events_start = 0;
	tracker->events_end = kept + (len > 0 ? (size_t)len : 0);
	return len > 0;
}

static struct inotify_event *event_at(struct tracker *tracker, size_t offset)
{
	return (struct inotify_event *)(tracker->events + offset);
}

static size_t event_size(const struct inotify_event *event)
{
	return sizeof(*event) + event->len;
}

static struct inotify_event *find_moved_to(struct tracker *tracker, uint32_t cookie)
{
	for (size_t at = tracker->events_start; at < tracker->events_end;) {
		struct inotify_event *event = event_at(tracker, at);

		if ((event->mask & IN_MOVED_TO) && event->cookie == cookie)
			return event;
		at += event_size(event);
	}
	return NULL;
}

/*
 * Whether the rename of the first event is known to be over, which saves a wait that lists all of
 * an overlay's directory. A rename holds the directory's lock, so no later one there can overtake it.
 */
static bool has_later_move(struct tracker *tracker)
{
	const struct inotify_event *first = event_at(tracker, tracker->events_start);

	for (size_t at = tracker->events_start + event_size(first); at < tracker->events_end;) {
		const struct inotify_event *event = event_at(tracker, at);

		if (event->wd == first->wd && (event->mask & IN_MOVED_FROM))
			return true;
		at += event_size(event);
	}
	return false;
}

/* The first event is an IN_MOVED_FROM. If its other half is watched, that is handled with it. */
static void handle_move(struct tracker *tracker, struct watch *watch)
{
	uint32_t cookie = event_at(tracker, tracker->events_start)->cookie;
	struct inotify_event *from, *to = find_moved_to(tracker, cookie);
	struct watch *to_watch;

	if (!to && !has_later_move(tracker)) {
		trees_await_renames(watch);
		read_events(tracker);
		to = find_moved_to(tracker, cookie);
	}
	from = event_at(tracker, tracker->events_start);
	to_watch = to ? watch_find(tracker, to->wd) : NULL;
	if (!to_watch) {
		trees_handle_event(watch, from->mask, from->name);
		return;
	}
	paths_handle_event(tracker, to_watch, to->mask, to->name);
	trees_handle_rename(watch, from->name, to_watch, to->name, from->mask & IN_ISDIR);
	to->mask = 0;
}

static void handle_overflow(struct tracker *tracker)
{
	struct list *link;

	list_for_each(link, &tracker->subjects) {
		struct subject *subject = container_of(link, struct subject, link);

		report_path(subject, FIN_CHANGE_OVERFLOW, subject->root);
		subject->needs_resolving = true;
		subject_wake(subject);
		tree_list_again(subject);
	}
}

static void handle_first_event(struct tracker *tracker)
{
	const struct inotify_event *event = event_at(tracker, tracker->events_start);
	struct watch *watch = event->mask ? watch_find(tracker, event->wd) : NULL;
	const char *name = event->len ? event->name : "";
	size_t size = event_size(event);

	if (event->mask & IN_Q_OVERFLOW) {
		handle_overflow(tracker);
	} else if (watch) {
		paths_handle_event(tracker, watch, event->mask, name);
		if ((event->mask & IN_MOVED_FROM) && !list_empty(&watch->nodes))
			handle_move(tracker, watch);
		else
			trees_handle_event(watch, event->mask, name);
	}
	tracker->events_start += size;
}

static bool has_events(const struct tracker *tracker)
{
	return tracker->events_start < tracker->events_end;
}

static void handle_events(struct tracker *tracker)
{
	for (int n = 0; n < ROUND_EVENTS && tracker->reports_len < ROUND_REPORT_BYTES; n++) {
		if (!has_events(tracker) && !read_events(tracker))
			break;
		handle_first_event(tracker);
	}
	trees_unblock(tracker);
}

static void subject_stop(struct subject *subject)
{
	path_forget(subject);
	list_remove(&subject->busy);
	list_remove(&subject->link);
}

static void take_turn(struct subject *subject)
{
	list_move_to_end(&subject->tracker->busy, &subject->busy);
	if (subject->error) {
		subject_stop(subject);
		list_append(&subject->tracker->failed, &subject->link);
	} else if (subject->needs_resolving) {
		path_resolve(subject);
	} else if (!list_empty(&subject->unchecked)) {
		tree_check_next(subject);
	} else if (!subject->is_ready) {
		subject->is_ready = true;
		report_path(subject, FIN_CHANGE_READY, subject->root);
	} else {
		list_remove(&subject->busy);
	}
}

/* They have a share of the reports to themselves, so that a flood of events cannot starve them. */
static void take_turns(struct tracker *tracker)
{
	size_t limit = tracker->reports_len + ROUND_REPORT_BYTES;

	for (int n = 0; n < ROUND_TURNS && tracker->reports_len < limit; n++) {
		if (list_empty(&tracker->busy))
			break;
		take_turn(container_of(tracker->busy.next, struct subject, busy));
	}
}

static void stop_leavers(struct tracker *tracker)
{
	struct list *link;

	list_for_each(link, &tracker->leaving)
		subject_stop(container_of(link, struct subject, leaving));
}

/* There is no inotify instance or no worker. Then no subject has watches, so this cannot wait. */
void tracker_refuse_round(struct tracker *tracker, int error)
{
	stop_leavers(tracker);
	while (!list_empty(&tracker->joining)) {
		struct list *link = list_pop(&tracker->joining);

		container_of(link, struct subject, link)->error = error;
		list_append(&tracker->failed, link);
	}
}

static void close_instance(struct tracker *tracker)
{
	close(tracker->fd);
	tracker->fd = -1;
	tracker->events_start = tracker->events_end;
}

void tracker_run_round(struct tracker *tracker)
{
	stop_leavers(tracker);
	watches_remove_unused(tracker);
	if (tracker->fd < 0 && !list_empty(&tracker->joining)) {
		tracker->fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
		if (tracker->fd < 0)
			tracker_refuse_round(tracker, -errno);
	}
	if (tracker->fd < 0)
		return;
	handle_events(tracker);
	while (!list_empty(&tracker->joining)) {
		struct list *link = list_pop(&tracker->joining);

		list_append(&tracker->subjects, link);
		subject_wake(container_of(link, struct subject, link));
	}
	take_turns(tracker);
	watches_remove_unused(tracker);
	if (list_empty(&tracker->subjects))
		close_instance(tracker);
}

/* Whether another round is needed, even if the kernel has no more events. */
bool tracker_has_work(const struct tracker *tracker)
{
	return has_events(tracker) || !list_empty(&tracker->busy);
}

void tracker_free(struct tracker *tracker)
{
	hash_table_free(&tracker->watches);
	hash_table_free(&tracker->watched_names);
	free(tracker->reports);
}
