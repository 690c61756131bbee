// SPDX-License-Identifier: MIT
#include <pthread.h>
#include <stdlib.h>

#include "pool/metric_history.h"

struct metric_history {
	_Atomic unsigned int refs;
	uint64_t id;
	pthread_mutex_t lock; /* Guards last. No other lock is taken under it. */
	struct {
		uint64_t scope;
		struct fin_pool_stats stats;
	} last[NR_ROW_KINDS];
};

struct metric_history *metric_history_new(void)
{
	static _Atomic uint32_t last_serial;
	struct metric_history *history = calloc(1, sizeof(*history));

	if (!history)
		return NULL;
	history->refs = 1;
	history->id = ++last_serial * UINT64_C(0x9e3779b97f4a7c15);
	history->id ^= history->id >> 29;
	pthread_mutex_init(&history->lock, NULL);
	return history;
}

/* The bits of an id are well mixed, so that a sum of ids tells one set of pools from another. */
uint64_t metric_history_id(const struct metric_history *history)
{
	return history->id;
}

struct metric_history *metric_history_get(struct metric_history *history)
{
	history->refs++;
	return history;
}

void metric_history_put(struct metric_history *history)
{
	if (!history || --history->refs)
		return;
	pthread_mutex_destroy(&history->lock);
	free(history);
}

/* Raise the counters of @rest to those of the last report, if that had the same @scope. */
void metric_history_apply(struct metric_history *history, enum row_kind kind, uint64_t scope,
			  struct fin_pool_stats *rest)
{
	pthread_mutex_lock(&history->lock);
	if (history->last[kind].scope == scope)
		stats_raise_counters(rest, &history->last[kind].stats);
	history->last[kind].scope = scope;
	history->last[kind].stats = *rest;
	pthread_mutex_unlock(&history->lock);
}
