// SPDX-License-Identifier: MIT
/* A round of the tracker, on a worker: it reads events, and then does the lookups that they call for. */
#include <string.h>
#include <unistd.h>

#include "monitor/tracker.h"

/* These bound a round, so that a large tree holds up neither other monitors nor a close. */
#define ROUND_EVENTS	   4096
#define ROUND_TURNS	   4096
#define ROUND_REPORT_BYTES (1 << 20)

void tracker_init(struct tracker *tracker)
{
	watches_init(&tracker->watches);
	forest_init(&tracker->forest, &tracker->watches);
	paths_init(&tracker->paths, &tracker->watches);
	list_init(&tracker->members);
	list_init(&tracker->turns);
	list_init(&tracker->joining);
	list_init(&tracker->leaving);
	list_init(&tracker->failed);
}

void tracked_init(struct tracked *tracked, struct tracker *tracker, const char *path,
		  unsigned int flags)
{
	subject_init(&tracked->subject, path, flags, &tracker->turns, &tracker->reports);
	tree_init(&tracked->tree, &tracker->forest, &tracked->subject);
	path_init(&tracked->path, &tracker->paths, &tracked->subject, &tracked->tree);
	list_init(&tracked->link);
	list_init(&tracked->leaving);
}

/* Add to the buffer, which moves the events in it. Returns whether there were more. */
static bool read_events(struct tracker *tracker)
{
	size_t kept = tracker->events_end - tracker->events_start;
	ssize_t len;

	memmove(tracker->events, tracker->events + tracker->events_start, kept);
	len = read(tracker->watches.fd, tracker->events + kept, sizeof(tracker->events) - kept);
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
	to_watch = to ? watch_find(&tracker->watches, to->wd) : NULL;
	if (!to_watch) {
		trees_handle_event(watch, from->mask, from->name);
		return;
	}
	paths_handle_event(&tracker->paths, to_watch, to->mask, to->name);
	trees_handle_rename(watch, from->name, to_watch, to->name, from->mask & IN_ISDIR);
	to->mask = 0;
}

static void handle_overflow(struct tracker *tracker)
{
	struct list *link;

	list_for_each(link, &tracker->members) {
		struct tracked *tracked = container_of(link, struct tracked, link);

		report_path(&tracked->subject, FIN_CHANGE_OVERFLOW, tracked->tree.root);
		path_follow_later(&tracked->path);
		tree_list_again(&tracked->tree);
	}
}

static void handle_first_event(struct tracker *tracker)
{
	const struct inotify_event *event = event_at(tracker, tracker->events_start);
	struct watch *watch = event->mask ? watch_find(&tracker->watches, event->wd) : NULL;
	const char *name = event->len ? event->name : "";
	size_t size = event_size(event);

	if (event->mask & IN_Q_OVERFLOW) {
		handle_overflow(tracker);
	} else if (watch) {
		paths_handle_event(&tracker->paths, watch, event->mask, name);
		if ((event->mask & IN_MOVED_FROM) && !list_empty(&watch->listeners))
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
	for (int n = 0; n < ROUND_EVENTS && tracker->reports.len < ROUND_REPORT_BYTES; n++) {
		if (!has_events(tracker) && !read_events(tracker))
			break;
		handle_first_event(tracker);
	}
	forest_unblock(&tracker->forest);
}

static void stop(struct tracked *tracked)
{
	path_forget(&tracked->path);
	list_remove(&tracked->subject.turn);
	list_remove(&tracked->link);
}

static void take_turn(struct tracker *tracker, struct tracked *tracked)
{
	struct subject *subject = &tracked->subject;

	list_move_to_end(&tracker->turns, &subject->turn);
	if (subject->error) {
		stop(tracked);
		list_append(&tracker->failed, &tracked->link);
	} else if (tracked->path.needs_resolving) {
		path_follow(&tracked->path);
	} else if (!list_empty(&tracked->tree.unchecked)) {
		tree_check_next(&tracked->tree);
	} else if (!subject->is_ready) {
		subject->is_ready = true;
		report_path(subject, FIN_CHANGE_READY, tracked->tree.root);
	} else {
		list_remove(&subject->turn);
	}
}

/* They have a share of the reports to themselves, so that a flood of events cannot starve them. */
static void take_turns(struct tracker *tracker)
{
	size_t limit = tracker->reports.len + ROUND_REPORT_BYTES;

	for (int n = 0; n < ROUND_TURNS && tracker->reports.len < limit; n++) {
		if (list_empty(&tracker->turns))
			break;
		take_turn(tracker, container_of(tracker->turns.next, struct tracked, subject.turn));
	}
}

static void stop_leavers(struct tracker *tracker)
{
	struct list *link;

	list_for_each(link, &tracker->leaving)
		stop(container_of(link, struct tracked, leaving));
}

/* There is no inotify instance or no worker. Then no subject has watches, so this cannot wait. */
void tracker_refuse_round(struct tracker *tracker, int error)
{
	stop_leavers(tracker);
	while (!list_empty(&tracker->joining)) {
		struct list *link = list_pop(&tracker->joining);

		container_of(link, struct tracked, link)->subject.error = error;
		list_append(&tracker->failed, link);
	}
}

void tracker_run_round(struct tracker *tracker)
{
	stop_leavers(tracker);
	watches_remove_unused(&tracker->watches);
	if (tracker->watches.fd < 0 && !list_empty(&tracker->joining)) {
		int err = watches_open(&tracker->watches);

		if (err)
			tracker_refuse_round(tracker, err);
	}
	if (tracker->watches.fd < 0)
		return;
	handle_events(tracker);
	while (!list_empty(&tracker->joining)) {
		struct list *link = list_pop(&tracker->joining);

		list_append(&tracker->members, link);
		subject_wake(&container_of(link, struct tracked, link)->subject);
	}
	take_turns(tracker);
	watches_remove_unused(&tracker->watches);
	if (list_empty(&tracker->members)) {
		watches_close(&tracker->watches);
		tracker->events_start = tracker->events_end;
	}
}

/* Whether another round is needed, even if the kernel has no more events. */
bool tracker_has_work(const struct tracker *tracker)
{
	return has_events(tracker) || !list_empty(&tracker->turns);
}

void tracker_free(struct tracker *tracker)
{
	watches_free(&tracker->watches);
	paths_free(&tracker->paths);
	reports_free(&tracker->reports);
}
