// SPDX-License-Identifier: MIT
/*
 * A report on pools. It adds up every route over all the pools of one name before it chooses the
 * busiest, so a route that is listed has its figures from every loop.
 */
#include <stdlib.h>
#include <string.h>

#include "pool/metric_history.h"
#include "pool/pool.h"

#define DEFAULT_LIMIT 100

/* The pools that have one name. */
struct section {
	struct list link;
	struct hash_table rows[NR_ROW_KINDS];
	struct metric_row *total; /* It is the one row in rows[ROW_POOL]. */
	struct metric_row *rest[NR_ROW_KINDS];
	/* Neither depends on the order in which the pools were added. */
	struct metric_history *history; /* Of their histories, the one with the lowest id. */
	uint64_t scope;			/* It tells this set of pools from others. */
	char name[];
};

struct fin_metrics {
	pthread_mutex_t lock; /* It guards all other members. */
	struct list sections; /* They are in the order of their names. */
	size_t limit;
	int error;
	char *labels; /* The labels of a row are put together here. */
	size_t labels_size;
};

static struct metric_row *to_row(struct hash_node *node)
{
	return container_of(node, struct metric_row, node);
}

/* @values has the pool's name, then a route's target and key, then an address, as @kind needs. */
static const char *format_labels(struct fin_metrics *metrics, enum row_kind kind,
				 const char *const values[])
{
	static const char *const names[] = { "pool", ",route", ",key", ",backend" };
	static const int counts[] = { [ROW_POOL] = 1, [ROW_ROUTE] = 3, [ROW_BACKEND] = 4 };
	size_t size = 0;
	char *end;

	for (int i = 0; i < counts[kind]; i++)
		size += strlen(names[i]) + METRIC_LABEL_MAX(strlen(values[i]));
	if (size > metrics->labels_size) {
		free(metrics->labels);
		metrics->labels = malloc(size);
		metrics->labels_size = metrics->labels ? size : 0;
	}
	end = metrics->labels;
	for (int i = 0; end && i < counts[kind]; i++)
		end = metric_label(end, names[i], values[i]);
	return metrics->labels;
}

/* @labels may be NULL, and then so is the result. */
static struct metric_row *new_row(const char *labels)
{
	size_t size = labels ? strlen(labels) + 1 : 0;
	struct metric_row *row = labels ? malloc(sizeof(*row) + size) : NULL;

	if (row)
		memcpy(row->labels, labels, size);
	return row;
}

/* Add @stats to the row that has these labels. Returns the row, or NULL if there is no memory. */
static struct metric_row *add_to_row(struct hash_table *rows, const char *labels,
				     const struct fin_pool_stats *stats)
{
	uint64_t hash = hash_add(HASH_START, labels);
	struct hash_node *node;
	struct metric_row *row;

	hash_for_each_possible(rows, node, hash) {
		if (node->hash == hash && !strcmp(to_row(node)->labels, labels)) {
			stats_add(&to_row(node)->stats, stats);
			return to_row(node);
		}
	}
	row = new_row(labels);
	if (!row || hash_table_add(rows, &row->node, hash)) {
		free(row);
		return NULL;
	}
	row->stats = *stats;
	return row;
}

struct adding {
	struct fin_metrics *metrics;
	struct section *section;
};

static struct metric_row *add(const struct adding *adding, enum row_kind kind,
			      const char *const values[], const struct fin_pool_stats *stats)
{
	const char *labels = format_labels(adding->metrics, kind, values);
	struct metric_row *row = labels ? add_to_row(&adding->section->rows[kind], labels, stats) :
					  NULL;

	if (!row)
		adding->metrics->error = -ENOMEM;
	return row;
}

static void add_route(struct fin_route *route, void *arg)
{
	const struct adding *adding = arg;
	char backend[FIN_ADDR_TEXT_MAX];
	const char *values[] = { adding->section->name, route->target, route->key, backend };
	struct fin_pool_stats stats = { .size = sizeof(stats) };
	struct fin_addr addr;

	fin_route_get_stats(route, &stats);
	add(adding, ROW_ROUTE, values, &stats);
	if (route->nr_endpoints == 1 && fin_route_get_backend(route, 1, NULL, NULL))
		return;
	for (size_t i = 0; !fin_route_get_backend(route, i, &addr, &stats); i++) {
		fin_addr_format(&addr, backend);
		add(adding, ROW_BACKEND, values, &stats);
	}
}

static struct section *find_section(struct fin_metrics *metrics, const char *name)
{
	size_t size = strlen(name) + 1;
	struct section *section;
	struct list *pos;

	list_for_each(pos, &metrics->sections) {
		section = container_of(pos, struct section, link);
		if (!strcmp(section->name, name))
			return section;
		if (strcmp(section->name, name) > 0)
			break;
	}
	section = calloc(1, sizeof(*section) + size);
	if (!section)
		return NULL;
	memcpy(section->name, name, size);
	list_append(pos, &section->link);
	return section;
}

static void add_pool(const struct adding *adding, const struct fin_pool *pool)
{
	struct fin_pool_stats stats = { .size = sizeof(stats) };
	struct section *section = adding->section;
	uint64_t id = metric_history_id(pool->history);

	section->scope += id;
	if (!section->history || id < metric_history_id(section->history)) {
		metric_history_put(section->history);
		section->history = metric_history_get(pool->history);
	}
	fin_pool_get_stats(pool, &stats);
	section->total = add(adding, ROW_POOL, (const char *[]){ section->name }, &stats);
	routes_for_each(pool, add_route, (void *)adding);
}

int fin_metrics_add(struct fin_metrics *metrics, const struct fin_pool *pool, const char *name)
{
	struct adding adding = { metrics, NULL };
	int err;

	pthread_mutex_lock(&metrics->lock);
	adding.section = find_section(metrics, name);
	if (adding.section)
		add_pool(&adding, pool);
	else
		metrics->error = -ENOMEM;
	err = metrics->error;
	pthread_mutex_unlock(&metrics->lock);
	return err;
}

/* This never falls, so the choice of rows changes only when one overtakes another. */
static uint64_t busyness(const struct metric_row *row)
{
	return row->stats.opened + row->stats.reused + row->stats.failed + row->stats.timed_out;
}

static int by_labels(const void *a, const void *b)
{
	return strcmp((*(struct metric_row *const *)a)->labels,
		      (*(struct metric_row *const *)b)->labels);
}

static int busiest_first(const void *a, const void *b)
{
	uint64_t of_a = busyness(*(struct metric_row *const *)a);
	uint64_t of_b = busyness(*(struct metric_row *const *)b);

	return of_a == of_b ? by_labels(a, b) : of_a > of_b ? -1 : 1;
}

static void append_row(struct hash_node *node, void *end)
{
	*(*(struct metric_row ***)end)++ = to_row(node);
}

/* Make the row for all of @rows beyond the limit. No target and no address can be "other". */
static struct metric_row *sum_the_rest(struct fin_metrics *metrics, struct section *section,
				       enum row_kind kind, struct metric_row *const *rows)
{
	const char *values[] = { section->name, "other", "", "other" };
	struct metric_row *rest = new_row(format_labels(metrics, kind, values));

	free(section->rest[kind]);
	section->rest[kind] = rest;
	if (!rest)
		return NULL;
	rest->stats = rows[metrics->limit]->stats;
	for (size_t i = metrics->limit + 1; i < section->rows[kind].count; i++)
		stats_add(&rest->stats, &rows[i]->stats);
	/* The pool's counters also have what was counted on routes that have been freed. */
	if (kind == ROW_ROUTE) {
		stats_copy_counters(&rest->stats, &section->total->stats);
		for (size_t i = 0; i < metrics->limit; i++)
			stats_subtract_counters(&rest->stats, &rows[i]->stats);
	}
	metric_history_apply(section->history, kind,
			     hash_add(section->scope, section->name) + metrics->limit,
			     &rest->stats);
	return rest;
}

/* Put the rows to print at @rows, which has room for all. Returns their number, or -ENOMEM. */
static ssize_t choose_rows(struct fin_metrics *metrics, struct section *section, enum row_kind kind,
			   struct metric_row **rows)
{
	size_t count = section->rows[kind].count, limit = metrics->limit;
	struct metric_row **end = rows;

	hash_table_for_each(&section->rows[kind], append_row, &end);
	if (kind == ROW_POOL || count <= limit) {
		qsort(rows, count, sizeof(void *), by_labels);
		return (ssize_t)count;
	}
	qsort(rows, count, sizeof(void *), busiest_first);
	qsort(rows, limit, sizeof(void *), by_labels);
	rows[limit] = sum_the_rest(metrics, section, kind, rows);
	return rows[limit] ? (ssize_t)limit + 1 : -ENOMEM;
}

static int print_rows(struct fin_metrics *metrics, enum row_kind kind, FILE *out)
{
	size_t capacity = 1, count = 0;
	struct metric_row **rows;
	struct list *pos;

	list_for_each(pos, &metrics->sections)
		capacity += container_of(pos, struct section, link)->rows[kind].count;
	rows = calloc(capacity, sizeof(void *));
	if (!rows)
		return -ENOMEM;
	list_for_each(pos, &metrics->sections) {
		ssize_t chosen = choose_rows(metrics, container_of(pos, struct section, link), kind,
					     rows + count);

		if (chosen < 0) {
			free(rows);
			return -ENOMEM;
		}
		count += chosen;
	}
	metric_rows_print(out, kind, rows, count);
	free(rows);
	return ferror(out) ? -ENOMEM : 0;
}

ssize_t fin_metrics_text(struct fin_metrics *metrics, char **text)
{
	size_t len;
	int err = 0;
	FILE *out;

	pthread_mutex_lock(&metrics->lock);
	out = metrics->error ? NULL : open_memstream(text, &len);
	for (int kind = 0; out && !err && kind < NR_ROW_KINDS; kind++)
		err = print_rows(metrics, kind, out);
	pthread_mutex_unlock(&metrics->lock);
	if (!out)
		return -ENOMEM;
	if (!fclose(out) && !err)
		return (ssize_t)len;
	free(*text);
	return -ENOMEM;
}

int fin_metrics_new(struct fin_metrics **result)
{
	struct fin_metrics *metrics = calloc(1, sizeof(*metrics));

	*result = metrics;
	if (!metrics)
		return -ENOMEM;
	pthread_mutex_init(&metrics->lock, NULL);
	list_init(&metrics->sections);
	metrics->limit = DEFAULT_LIMIT;
	return 0;
}

void fin_metrics_set_limit(struct fin_metrics *metrics, size_t limit)
{
	pthread_mutex_lock(&metrics->lock);
	metrics->limit = limit;
	pthread_mutex_unlock(&metrics->lock);
}

static void free_row(struct hash_node *node, void *arg)
{
	free(to_row(node));
}

static void free_section(struct section *section)
{
	for (int kind = 0; kind < NR_ROW_KINDS; kind++) {
		hash_table_for_each(&section->rows[kind], free_row, NULL);
		hash_table_free(&section->rows[kind]);
		free(section->rest[kind]);
	}
	metric_history_put(section->history);
	free(section);
}

void fin_metrics_free(struct fin_metrics *metrics)
{
	if (!metrics)
		return;
	while (!list_empty(&metrics->sections))
		free_section(container_of(list_pop(&metrics->sections), struct section, link));
	free(metrics->labels);
	pthread_mutex_destroy(&metrics->lock);
	free(metrics);
}
