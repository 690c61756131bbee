/* SPDX-License-Identifier: MIT */
/*
 * What a pool remembers from one report to the next. The sum of the routes that are not listed would
 * fall when one of them is, and Prometheus would take that for a restart. So its counters are held
 * at the highest values that have been reported.
 */
#ifndef POOL_METRIC_HISTORY_H
#define POOL_METRIC_HISTORY_H

#include "pool/metric_family.h"

/* A report can outlive its pools and be on another thread, so each has a reference. */
struct metric_history;

struct metric_history *metric_history_new(void);
uint64_t metric_history_id(const struct metric_history *history);
struct metric_history *metric_history_get(struct metric_history *history);
void metric_history_put(struct metric_history *history);
void metric_history_apply(struct metric_history *history, enum row_kind kind, uint64_t scope,
			  struct fin_pool_stats *rest);

#endif
