/* SPDX-License-Identifier: MIT */
/* A struct fin_metrics, as the registry uses it. */
#ifndef POOL_METRIC_REPORT_H
#define POOL_METRIC_REPORT_H

#include "pool/metric_snapshot.h"

struct metric_history *metric_history_new(void);
void metric_history_put(struct metric_history *history);

int report_add_snapshot(struct fin_metrics *metrics, const struct snapshot *snapshot,
			struct metric_history *history);
void report_keep_ended(struct fin_metrics *past, const struct snapshot *old,
		       const struct snapshot *new);
int report_add_past(struct fin_metrics *metrics, struct fin_metrics *past);
int report_print(struct fin_metrics *metrics, FILE *out);

#endif
