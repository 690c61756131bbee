/* SPDX-License-Identifier: MIT */
/*
 * A subject is what one monitor watches. This is the part of it that every layer needs: it can ask
 * for a turn, fail, and report a change.
 */
#ifndef MONITOR_SUBJECT_H
#define MONITOR_SUBJECT_H

#include <finloop/monitor.h>

#include "util/list.h"

/* Where the subjects of a loop leave their reports, until the loop delivers them. */
struct report_buffer {
	char *data;
	size_t len;
	size_t capacity;
};

struct subject {
	const char *path; /* It is absolute. */
	unsigned int flags;
	struct report_buffer *reports;
	struct list *turns; /* The queue of the subjects that have work to do. */
	struct list turn;   /* It is on that queue, or on none. */
	int error;	    /* Once this is set, nothing more is reported. */
	bool is_ready;
};

/* A change in the buffer. Its names follow it, and report_at() sets the pointers to them. */
struct report {
	struct subject *subject;
	size_t size;
	struct fin_change change;
	char names[]; /* The name, and for a rename the old name after that. Each has a NUL. */
};

static inline void subject_wake(struct subject *subject)
{
	if (list_empty(&subject->turn))
		list_append(subject->turns, &subject->turn);
}

/* The subject is taken apart in its next turn, so the caller can go on using it. */
static inline void subject_fail(struct subject *subject, int error)
{
	subject->error = subject->error ?: error;
	subject_wake(subject);
}

void subject_init(struct subject *subject, const char *path, unsigned int flags, struct list *turns,
		  struct report_buffer *reports);
bool subject_wants(const struct subject *subject, enum fin_change_kind kind);

struct report *report_add(struct subject *subject, enum fin_change_kind kind, bool is_dir,
			  size_t names_size);
struct fin_change *report_path(struct subject *subject, enum fin_change_kind kind, bool is_dir);
struct report *report_at(struct report_buffer *reports, size_t offset);
void reports_clear(struct report_buffer *reports);
void reports_free(struct report_buffer *reports);

#endif
