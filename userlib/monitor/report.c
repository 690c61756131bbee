// SPDX-License-Identifier: MIT
/* The buffer in which a round leaves its reports for the loop. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "monitor/monitor.h"

/* A larger buffer is freed once its reports have been delivered. */
#define KEPT_CAPACITY (64 << 10)

/* The size of the node's path from the root, with its NUL. */
size_t node_path_size(const struct node *node)
{
	size_t size = 0;

	for (; node && node->parent; node = node->parent)
		size += strlen(node->name) + 1;
	return size ?: 1;
}

void node_path_write(const struct node *node, char *path, size_t size)
{
	char *at = path + size - 1;

	*at = '\0';
	for (; node && node->parent; node = node->parent) {
		size_t len = strlen(node->name);

		at -= len;
		memcpy(at, node->name, len);
		if (at > path)
			*--at = '/';
	}
}

static struct report *append(struct tracker *tracker, size_t size)
{
	size_t len = tracker->reports_len + size;
	struct report *report;

	if (len > tracker->reports_capacity) {
		char *larger = reallocarray(tracker->reports, 2, len);

		if (!larger)
			return NULL;
		tracker->reports = larger;
		tracker->reports_capacity = 2 * len;
	}
	report = (struct report *)(tracker->reports + tracker->reports_len);
	report->size = size;
	tracker->reports_len = len;
	return report;
}

static bool is_wanted(const struct subject *subject, enum fin_change_kind kind)
{
	return !subject->error && (subject->is_ready || kind == FIN_CHANGE_UNWATCHED ||
				   (subject->flags & FIN_MONITOR_EXISTING));
}

/* Returns the change, for the caller to add to before the next report, or NULL if there is none. */
static struct fin_change *add(struct subject *subject, enum fin_change_kind kind, bool is_folder,
			      const struct node *node, const struct node *old)
{
	const size_t align = _Alignof(struct report);
	size_t size, old_size;
	struct report *report;

	if (!is_wanted(subject, kind))
		return NULL;
	size = node_path_size(node);
	old_size = node_path_size(old);
	report = append(subject->tracker, (sizeof(*report) + size + old_size + align - 1) & -align);
	if (!report) {
		subject_fail(subject, -ENOMEM);
		return NULL;
	}
	report->subject = subject;
	report->change = (struct fin_change){ .kind = kind, .is_folder = is_folder, .fd = -1 };
	node_path_write(node, report->names, size);
	node_path_write(old, report->names + size, old_size);
	return &report->change;
}

struct fin_change *report_path(struct subject *subject, enum fin_change_kind kind, bool is_folder)
{
	return add(subject, kind, is_folder, NULL, NULL);
}

struct fin_change *report_node(const struct node *node, enum fin_change_kind kind)
{
	return add(node->subject, kind, node->is_folder, node, NULL);
}

void report_rename(const struct node *node, const struct node *old)
{
	add(node->subject, FIN_CHANGE_RENAMED, node->is_folder, node, old);
}

/* The buffer no longer moves, so the change can now point to its names. */
struct report *report_at(struct tracker *tracker, size_t offset)
{
	struct report *report = (struct report *)(tracker->reports + offset);

	report->change.name = report->names;
	if (report->change.kind == FIN_CHANGE_RENAMED)
		report->change.old_name = report->names + strlen(report->names) + 1;
	return report;
}

void reports_clear(struct tracker *tracker)
{
	tracker->reports_len = 0;
	if (tracker->reports_capacity <= KEPT_CAPACITY)
		return;
	free(tracker->reports);
	tracker->reports = NULL;
	tracker->reports_capacity = 0;
}
