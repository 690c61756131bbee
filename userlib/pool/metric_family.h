/* SPDX-License-Identifier: MIT */
/* The members of struct fin_pool_stats, as families of Prometheus metrics. */
#ifndef POOL_METRIC_FAMILY_H
#define POOL_METRIC_FAMILY_H

#include <stdio.h>

#include <finloop/metrics.h>

#include "util/hash_table.h"

enum row_kind {
	ROW_POOL,
	ROW_ROUTE,
	ROW_BACKEND,
	NR_ROW_KINDS
};

/* What a row has counted of the gauges that all the pools of one share have in common. */
struct counted_share {
	const void *share;
	uint64_t max;
	uint64_t failing;
};

/* The statistics under one set of labels. */
struct metric_row {
	struct hash_node node;
	struct fin_pool_stats stats;
	struct counted_share *shares;
	size_t nr_shares;
	char labels[];
};

/* The most bytes that metric_label() writes for a value of @len bytes, besides the name. */
#define METRIC_LABEL_MAX(len) (5 * (len) + sizeof("=\"\""))

char *metric_label(char *out, const char *name, const char *value);
void metric_print_header(FILE *out, const char *name, const char *help, const char *type);
void metric_print_seconds(FILE *out, uint64_t ns);

void stats_add(struct fin_pool_stats *sum, const struct fin_pool_stats *part);
void stats_subtract_counters(struct fin_pool_stats *rest, const struct fin_pool_stats *part);
void stats_copy_counters(struct fin_pool_stats *to, const struct fin_pool_stats *from);
void stats_raise_counters(struct fin_pool_stats *stats, const struct fin_pool_stats *floor);
bool stats_have_restarted(const struct fin_pool_stats *before, const struct fin_pool_stats *after);

void metric_rows_print(FILE *out, enum row_kind kind, struct metric_row *const *rows, size_t count);

#endif
