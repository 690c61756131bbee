// SPDX-License-Identifier: MIT
/*
 * When to tell the pool that a backend is failing. One request that gets no answer may be to blame
 * itself: it may be slow, or crash its handler. So it takes two in a row, and a request does not
 * count if the backend has answered another since it was sent. Any byte of a response is an answer.
 */
#include <stdlib.h>

#include "http/client/client.h"

#define SILENCES_TO_FAIL 2

/* Beyond this many backends on a route, the one that has gone longest without an answer is forgotten. */
#define MAX_RECORDS 64

struct backend_record {
	struct fin_addr addr;
	uint64_t last_answer; /* From health->answers. */
	uint32_t silences;
};

static struct backend_record *make_room(struct health *health)
{
	struct backend_record *records, *oldest = health->records;

	if (health->nr_records < MAX_RECORDS) {
		records = reallocarray(health->records, health->nr_records + 1, sizeof(*records));
		if (!records)
			return NULL;
		health->records = records;
		return &records[health->nr_records++];
	}
	for (size_t i = 1; i < health->nr_records; i++) {
		if (health->records[i].last_answer < oldest->last_answer)
			oldest = &health->records[i];
	}
	return oldest;
}

/* Returns NULL if there is no memory, or if the pool is closing. */
static struct backend_record *record_of(const struct call *call)
{
	struct health *health = call->health;
	struct backend_record *record;
	struct fin_addr addr;

	if (!fin_pool_backend_of(call->output.stream, &addr))
		return NULL;
	for (size_t i = 0; i < health->nr_records; i++) {
		record = &health->records[i];
		if (record->addr.len == addr.len && !memcmp(&record->addr.sa, &addr.sa, addr.len))
			return record;
	}
	record = make_room(health);
	if (record)
		*record = (struct backend_record){ .addr = addr };
	return record;
}

/* Call this with the first byte of a response. */
void health_note_answer(struct call *call)
{
	struct backend_record *record = record_of(call);

	if (!record)
		return;
	record->last_answer = ++call->health->answers;
	record->silences = 0;
}

/*
 * What the loss of a connection before any answer says of its backend. One that has been idle may
 * have met the backend's idle timeout. If it has never carried a response either, the check for an
 * unread request decides, since the pool opens most of a group's connections ahead of their use.
 */
enum blame health_blame_for(const struct call *call, int error)
{
	const struct fin_stream *stream = call->output.stream;

	if (error == -ETIME || error == -ETIMEDOUT || !fin_pool_was_idle(stream))
		return BLAME_BACKEND;
	return fin_pool_state(stream) ? BLAME_NOBODY : BLAME_UNLESS_UNREAD;
}

/* The backend has let the request time out, or has dropped it. */
void health_note_silence(struct call *call)
{
	struct backend_record *record = call->was_silenced ? NULL : record_of(call);

	if (!record || record->last_answer > call->answers_before)
		return;
	call->was_silenced = true;
	record->silences += record->silences < SILENCES_TO_FAIL;
}

/*
 * The pool takes any lease that ends without a report for a recovery. So until the backend answers
 * again, every request is reported, even one that is only cancelled.
 */
bool health_is_failing(const struct call *call)
{
	const struct backend_record *record = record_of(call);

	return record && record->silences == SILENCES_TO_FAIL;
}
