/* SPDX-License-Identifier: MIT */
/* Tables of rows, and the snapshot of a pool: a copy of its statistics that any thread can read. */
#ifndef POOL_METRIC_SNAPSHOT_H
#define POOL_METRIC_SNAPSHOT_H

#include "pool/metric_family.h"
#include "util/macros.h"

struct snapshot {
	struct hash_table rows[NR_ROW_KINDS];
	const void *share; /* It tells which pools share their limits, and is never followed. */
	char name[];
};

char *row_labels(enum row_kind kind, const char *const values[]);
struct metric_row *row_new(const char *labels);
void row_free(struct metric_row *row);

struct metric_row *rows_find(const struct hash_table *rows, const char *labels);
int rows_add(struct hash_table *rows, const char *labels, const struct fin_pool_stats *stats,
	     const void *share);
void rows_free(struct hash_table *rows);

struct snapshot *snapshot_take(const struct fin_pool *pool, const char *name, bool with_routes);
void snapshot_free(struct snapshot *snapshot);

static inline struct metric_row *to_row(struct hash_node *node)
{
	return container_of(node, struct metric_row, node);
}

#endif
