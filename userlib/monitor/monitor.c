// SPDX-License-Identifier: MIT
/*
 * The monitor as a handle, and the loop's side of the tracker: starting rounds and delivering reports.
 *
 * Each file of this directory knows only those on the lines below it:
 *
 *   tracker.c           a round on a worker: reading events, and giving each monitor its turns
 *   path.c              following a path to its file or directory
 *   tree.c              the names below a directory
 *   subject.c, watch.c  the reports of a round, and the kernel's watches
 */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <finloop/fs.h>

#include "loop/handle.h"
#include "monitor/tracker.h"

#define KNOWN_FLAGS (FIN_MONITOR_TREE | FIN_MONITOR_EXISTING | FIN_MONITOR_OPEN)

/* If the engine cannot wait for the instance, as when it is out of memory, it is read this often. */
#define RETRY_NS FIN_MS(50)

/* A loop has one of these while it has monitors, each of which it holds. */
struct monitor_set {
	struct fin_loop *loop;
	struct monitor_set **slot; /* Where new monitors of the loop find this set. */
	size_t nr_monitors;
	struct list joining; /* The monitors that the next round adds. */
	struct list leaving; /* The monitors that the next round removes. */
	struct task advance;
	struct io round;
	struct io wait;
	struct alarm retry;
	bool may_have_events;
	size_t delivered; /* How many bytes of the tracker's reports. */
	struct tracker tracker;
};

struct fin_monitor {
	struct handle handle;
	struct monitor_set *set;
	fin_change_cb cb;
	void *ctx;
	struct tracked tracked;
	char path[];
};

static struct fin_monitor *monitor_of(struct tracked *tracked)
{
	return container_of(tracked, struct fin_monitor, tracked);
}

static void deliver_report(struct monitor_set *set)
{
	struct report *report = report_at(&set->tracker.reports, set->delivered);
	struct fin_monitor *monitor = container_of(report->subject, struct fin_monitor,
						   tracked.subject);
	int fd = report->change.fd;

	set->delivered += report->size;
	if (monitor->handle.active && monitor->cb)
		monitor->cb(monitor->ctx, &report->change);
	else if (fd >= 0 && fin_fs_close(set->loop, fd, NULL, NULL) < 0)
		close(fd);
}

/* This takes no memory, since the lack of it may be the failure. */
static void deliver_failure(struct monitor_set *set)
{
	struct tracked *tracked = container_of(list_pop(&set->tracker.failed), struct tracked,
					       link);
	struct fin_monitor *monitor = monitor_of(tracked);
	const struct fin_change change = {
		.kind = FIN_CHANGE_FAILED, .name = "", .error = tracked->subject.error, .fd = -1
	};

	if (!monitor->handle.active)
		return;
	handle_set_active(&monitor->handle, false);
	if (monitor->cb)
		monitor->cb(monitor->ctx, &change);
}

/* Returns false if some results of the last round remain. */
static bool deliver(struct monitor_set *set)
{
	for (int n = 0; n < LOOP_BUDGET && !loop_is_forked(set->loop); n++) {
		if (set->delivered < set->tracker.reports.len)
			deliver_report(set);
		else if (!list_empty(&set->tracker.failed))
			deliver_failure(set);
		else
			return true;
		loop_after_callback(set->loop);
	}
	return false;
}

static void release_leavers(struct monitor_set *set)
{
	while (!list_empty(&set->tracker.leaving)) {
		struct list *link = list_pop(&set->tracker.leaving);

		set->nr_monitors--;
		handle_put(&monitor_of(container_of(link, struct tracked, leaving))->handle);
	}
}

static void set_free(struct monitor_set *set)
{
	*set->slot = NULL;
	task_unqueue(&set->advance);
	tracker_free(&set->tracker);
	free(set);
}

static bool needs_round(const struct monitor_set *set)
{
	return set->may_have_events || !list_empty(&set->joining) || !list_empty(&set->leaving) ||
	       tracker_has_work(&set->tracker);
}

static void start_round(struct monitor_set *set)
{
	/* A round may close the instance, and an engine keeps even an idle wait until its cancel. */
	if (set->wait.fd >= 0)
		io_cancel(&set->loop->io, &set->wait);
	set->wait.fd = -1;
	alarm_stop(set->loop, &set->retry);
	set->may_have_events = false;
	list_append_all(&set->tracker.joining, &set->joining);
	list_append_all(&set->tracker.leaving, &set->leaving);
	io_submit(&set->loop->io, &set->round);
}

/* The set is in a round, delivering its results, or waiting. Only this moves it on. */
static void advance(struct task *task)
{
	struct monitor_set *set = container_of(task, struct monitor_set, advance);

	if (io_is_busy(&set->round))
		return;
	if (io_is_busy(&set->wait)) {
		if (needs_round(set))
			io_cancel(&set->loop->io, &set->wait);
		return;
	}
	if (!deliver(set)) {
		loop_defer(set->loop, task);
		return;
	}
	set->delivered = 0;
	reports_clear(&set->tracker.reports);
	release_leavers(set);
	if (!set->nr_monitors) {
		set_free(set);
	} else if (needs_round(set)) {
		start_round(set);
	} else if (set->tracker.watches.fd >= 0) {
		set->wait.fd = set->tracker.watches.fd;
		io_submit(&set->loop->io, &set->wait);
	}
}

static ssize_t run_round(struct io *io)
{
	tracker_run_round(&container_of(io, struct monitor_set, round)->tracker);
	return 0;
}

static void round_ended(struct task *task)
{
	struct monitor_set *set = container_of(task, struct monitor_set, round.task);
	int err = io_take(&set->round);

	if (err)
		tracker_refuse_round(&set->tracker, err);
	advance(&set->advance);
}

static void wait_ended(struct task *task)
{
	struct monitor_set *set = container_of(task, struct monitor_set, wait.task);

	set->may_have_events |= io_take(&set->wait) >= 0;
	if (needs_round(set))
		advance(&set->advance);
	else
		alarm_start(set->loop, &set->retry, RETRY_NS);
}

static void retry(struct alarm *alarm)
{
	struct monitor_set *set = container_of(alarm, struct monitor_set, retry);

	set->may_have_events = true;
	loop_defer(set->loop, &set->advance);
}

/* Find the loop's set, or create it. */
static struct monitor_set *set_get(struct fin_loop *loop)
{
	static const struct loop_local slot_key = { .size = sizeof(struct monitor_set *) };
	struct monitor_set **slot = loop_local(loop, &slot_key), *set;

	if (!slot)
		return NULL;
	if (*slot)
		return *slot;
	set = calloc(1, sizeof(*set));
	if (!set)
		return NULL;
	set->loop = loop;
	set->slot = slot;
	list_init(&set->joining);
	list_init(&set->leaving);
	task_init(&set->advance, advance);
	set->round = (struct io){ .kind = IO_FILE_JOB, .fd = -1, .job = run_round };
	task_init(&set->round.task, round_ended);
	set->wait = (struct io){ .kind = IO_READY, .fd = -1, .events = POLLIN };
	task_init(&set->wait.task, wait_ended);
	alarm_init(&set->retry, retry);
	tracker_init(&set->tracker);
	*slot = set;
	return set;
}

static void monitor_stop(struct handle *handle)
{
	struct fin_monitor *monitor = container_of(handle, struct fin_monitor, handle);

	handle_set_active(handle, false);
	list_append(&monitor->set->leaving, &monitor->tracked.leaving);
	loop_defer(handle->loop, &monitor->set->advance);
}

static const struct handle_type monitor_type = { .name = "monitor", .stop = monitor_stop };

/* getcwd() reads only the kernel's memory, so it does not wait. */
static int make_absolute(char absolute[PATH_MAX], const char *path)
{
	size_t len = 0, size = strlen(path) + 1;

	if (*path != '/') {
		if (!getcwd(absolute, PATH_MAX))
			return errno == ERANGE ? -ENAMETOOLONG : -errno;
		len = strlen(absolute);
		absolute[len++] = '/';
	}
	if (len + size > PATH_MAX)
		return -ENAMETOOLONG;
	memcpy(absolute + len, path, size);
	return 0;
}

int fin_monitor_new(struct fin_loop *loop, struct fin_monitor **result, const char *path,
		    unsigned int flags, fin_change_cb cb, void *ctx)
{
	struct fin_monitor *monitor;
	char absolute[PATH_MAX];
	size_t size;
	int err;

	if (!path || !*path || (flags & ~KNOWN_FLAGS))
		return -EINVAL;
	err = make_absolute(absolute, path);
	if (err)
		return err;
	size = strlen(absolute) + 1;
	monitor = handle_new(loop, &monitor_type, sizeof(*monitor) + size, &err);
	if (!monitor)
		return err;
	monitor->set = set_get(loop);
	if (!monitor->set) {
		handle_abandon(&monitor->handle);
		return -ENOMEM;
	}
	monitor->cb = cb;
	monitor->ctx = ctx;
	memcpy(monitor->path, absolute, size);
	tracked_init(&monitor->tracked, &monitor->set->tracker, monitor->path, flags);
	list_append(&monitor->set->joining, &monitor->tracked.link);
	monitor->set->nr_monitors++;
	handle_hold(&monitor->handle);
	handle_set_active(&monitor->handle, true);
	loop_defer(loop, &monitor->set->advance);
	*result = monitor;
	return 0;
}
