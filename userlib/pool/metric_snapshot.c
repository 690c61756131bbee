// SPDX-License-Identifier: MIT
/* Copying the statistics of a pool, its routes and their backends into rows. */
#include <stdlib.h>
#include <string.h>

#include "pool/metric_snapshot.h"
#include "pool/pool.h"

/*
 * @values has the pool's name, then a route's target and key, then an address, as @kind needs.
 * Returns text to free(), or NULL.
 */
char *row_labels(enum row_kind kind, const char *const values[])
{
	static const char *const names[] = { "pool", ",route", ",key", ",backend" };
	static const int counts[] = { [ROW_POOL] = 1, [ROW_ROUTE] = 3, [ROW_BACKEND] = 4 };
	char *labels, *end;
	size_t size = 1;

	for (int i = 0; i < counts[kind]; i++)
		size += strlen(names[i]) + METRIC_LABEL_MAX(strlen(values[i]));
	end = labels = malloc(size);
	for (int i = 0; end && i < counts[kind]; i++)
		end = metric_label(end, names[i], values[i]);
	return labels;
}

struct metric_row *row_new(const char *labels)
{
	size_t size = strlen(labels) + 1;
	struct metric_row *row = calloc(1, sizeof(*row) + size);

	if (!row)
		return NULL;
	row->stats.learned_timeout_ns = FIN_NEVER;
	memcpy(row->labels, labels, size);
	return row;
}

void row_free(struct metric_row *row)
{
	if (row)
		free(row->shares);
	free(row);
}

struct metric_row *rows_find(const struct hash_table *rows, const char *labels)
{
	uint64_t hash = hash_add(HASH_START, labels);
	struct hash_node *node;

	hash_for_each_possible(rows, node, hash) {
		if (node->hash == hash && !strcmp(to_row(node)->labels, labels))
			return to_row(node);
	}
	return NULL;
}

/* Returns NULL if there is no memory. */
static struct counted_share *get_share(struct metric_row *row, const void *share)
{
	struct counted_share *shares;

	for (size_t i = 0; i < row->nr_shares; i++) {
		if (row->shares[i].share == share)
			return &row->shares[i];
	}
	shares = reallocarray(row->shares, row->nr_shares + 1, sizeof(*shares));
	if (!shares)
		return NULL;
	row->shares = shares;
	shares[row->nr_shares] = (struct counted_share){ .share = share };
	return &shares[row->nr_shares++];
}

/* Raise *@counted to @value. Returns by how much. */
static uint64_t raise_to(uint64_t *counted, uint64_t value)
{
	uint64_t rise = value > *counted ? value - *counted : 0;

	*counted += rise;
	return rise;
}

/*
 * Add @stats to the row that has these labels. The pools of a @share have one limit and know of the
 * same failing backends, so of those only the highest counts.
 */
int rows_add(struct hash_table *rows, const char *labels, const struct fin_pool_stats *stats,
	     const void *share)
{
	struct metric_row *row = rows_find(rows, labels);
	struct fin_pool_stats part = *stats;

	if (!row) {
		row = row_new(labels);
		if (!row || hash_table_add(rows, &row->node, hash_add(HASH_START, labels))) {
			row_free(row);
			return -ENOMEM;
		}
	}
	if (share) {
		struct counted_share *counted = get_share(row, share);

		if (!counted)
			return -ENOMEM;
		part.max = raise_to(&counted->max, part.max);
		part.failing = raise_to(&counted->failing, part.failing);
	}
	stats_add(&row->stats, &part);
	return 0;
}

static void free_node(struct hash_node *node, void *arg)
{
	row_free(to_row(node));
}

void rows_free(struct hash_table *rows)
{
	hash_table_for_each(rows, free_node, NULL);
	hash_table_free(rows);
}

struct taking {
	struct snapshot *snapshot;
	bool has_failed;
};

static void add(struct taking *taking, enum row_kind kind, const char *const values[],
		const struct fin_pool_stats *stats)
{
	char *labels = row_labels(kind, values);

	if (!labels || rows_add(&taking->snapshot->rows[kind], labels, stats, NULL))
		taking->has_failed = true;
	free(labels);
}

static void add_route(struct fin_route *route, void *arg)
{
	struct taking *taking = arg;
	char backend[FIN_ADDR_TEXT_MAX];
	const char *values[] = { taking->snapshot->name, route->target, route->key, backend };
	struct fin_pool_stats stats = { .size = sizeof(stats) };
	struct fin_addr addr;

	fin_route_get_stats(route, &stats);
	add(taking, ROW_ROUTE, values, &stats);
	if (route->nr_endpoints == 1 && fin_route_get_backend(route, 1, NULL, NULL))
		return;
	for (size_t i = 0; !fin_route_get_backend(route, i, &addr, &stats); i++) {
		fin_addr_format(&addr, backend);
		add(taking, ROW_BACKEND, values, &stats);
	}
}

/* On the pool's thread. Returns NULL if there is no memory. */
struct snapshot *snapshot_take(const struct fin_pool *pool, const char *name, bool with_routes)
{
	size_t size = strlen(name) + 1;
	struct fin_pool_stats stats = { .size = sizeof(stats) };
	struct taking taking = { .snapshot = calloc(1, sizeof(struct snapshot) + size) };

	if (!taking.snapshot)
		return NULL;
	memcpy(taking.snapshot->name, name, size);
	taking.snapshot->share = pool->base.share;
	fin_pool_get_stats(pool, &stats);
	add(&taking, ROW_POOL, &name, &stats);
	if (with_routes)
		routes_for_each(pool, add_route, &taking);
	if (!taking.has_failed)
		return taking.snapshot;
	snapshot_free(taking.snapshot);
	return NULL;
}

void snapshot_free(struct snapshot *snapshot)
{
	for (int kind = 0; snapshot && kind < NR_ROW_KINDS; kind++)
		rows_free(&snapshot->rows[kind]);
	free(snapshot);
}
