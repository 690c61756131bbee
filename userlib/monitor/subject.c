// SPDX-License-Identifier: MIT
/* Subjects, and the buffer in which they leave their reports for the loop. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "monitor/subject.h"

/* A larger buffer is freed once its reports have been delivered. */
#define KEPT_CAPACITY (64 << 10)

void subject_init(struct subject *subject, const char *path, unsigned int flags, struct list *turns,
		  struct report_buffer *reports)
{
	subject->path = path;
	subject->flags = flags & FIN_MONITOR_OPEN ? flags | FIN_MONITOR_EXISTING : flags;
	subject->reports = reports;
	subject->turns = turns;
	list_init(&subject->turn);
}

static struct report *append(struct report_buffer *reports, size_t size)
{
	size_t len = reports->len + size;
	struct report *report;

	if (len > reports->capacity) {
		char *larger = reallocarray(reports->data, 2, len);

		if (!larger)
			return NULL;
		reports->data = larger;
		reports->capacity = 2 * len;
	}
	report = (struct report *)(reports->data + reports->len);
	report->size = size;
	reports->len = len;
	return report;
}

bool subject_wants(const struct subject *subject, enum fin_change_kind kind)
{
	return !subject->error && (subject->is_ready || kind == FIN_CHANGE_UNWATCHED ||
				   (subject->flags & FIN_MONITOR_EXISTING));
}

/*
 * Add a change that the subject wants. The caller writes its names before the next report, which
 * may move it. If there is no memory, this fails the subject and returns NULL.
 */
struct report *report_add(struct subject *subject, enum fin_change_kind kind, bool is_dir,
			  size_t names_size)
{
	const size_t align = _Alignof(struct report);
	struct report *report;

	report = append(subject->reports, (sizeof(*report) + names_size + align - 1) & -align);
	if (!report) {
		subject_fail(subject, -ENOMEM);
		return NULL;
	}
	report->subject = subject;
	report->change = (struct fin_change){ .kind = kind, .is_folder = is_dir, .fd = -1 };
	return report;
}

/*
 * Report a change to the path itself. Returns the change, for the caller to add to before the next
 * report, or NULL if there is none.
 */
struct fin_change *report_path(struct subject *subject, enum fin_change_kind kind, bool is_dir)
{
	struct report *report;

	if (!subject_wants(subject, kind))
		return NULL;
	report = report_add(subject, kind, is_dir, sizeof(""));
	if (!report)
		return NULL;
	report->names[0] = '\0';
	return &report->change;
}

/* The buffer no longer moves, so the change can now point to its names. */
struct report *report_at(struct report_buffer *reports, size_t offset)
{
	struct report *report = (struct report *)(reports->data + offset);

	report->change.name = report->names;
	if (report->change.kind == FIN_CHANGE_RENAMED)
		report->change.old_name = report->names + strlen(report->names) + 1;
	return report;
}

void reports_clear(struct report_buffer *reports)
{
	reports->len = 0;
	if (reports->capacity > KEPT_CAPACITY)
		reports_free(reports);
}

void reports_free(struct report_buffer *reports)
{
	free(reports->data);
	*reports = (struct report_buffer){ 0 };
}
