// SPDX-License-Identifier: MIT
/*
 * The statistics of a pool, a route or a backend, and reports that gather them from many pools.
 *
 * A report adds up every route over all the pools of one name before it chooses the busiest, so a
 * route that is listed has its statistics from every loop. metric_family.c writes the text.
 */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "pool/metric_family.h"
#include "pool/pool.h"
#include "util/options.h"

#define DEFAULT_LIMIT 100

/*
 * What a pool remembers from one report to the next. The sum of the routes that are not listed would
 * fall when one of them is, and Prometheus would take that for a restart. So its counters are held
 * at the highest values that have been reported.
 *
 * A report can outlive its pools and be on another thread, so each has a reference.
 */
struct metric_history {
	_Atomic unsigned int refs;
	/* It is well mixed, so that a sum of ids tells one set of pools from another. */
	uint64_t id;
	pthread_mutex_t lock; /* Guards last. No other lock is taken under it. */
	struct {
		uint64_t scope;
		struct fin_pool_stats stats;
	} last[NR_ROW_KINDS];
};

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

/* count_backend() supplies learned_timeout_ns and failing. */
static struct fin_pool_stats stats_of(const struct slots *slots)
{
	struct fin_pool_stats stats = slots->stats;
	const uint32_t *count = slots->count;

	stats.leased = count[CONN_LEASED];
	stats.available = count[CONN_IDLE];
	stats.held_back = count[CONN_HELD_BACK] + count[CONN_RESERVED] +
			  count[CONN_RESERVED_PROBING] + count[CONN_RESERVED_PARTIAL] +
			  count[CONN_PROBING] + count[CONN_READING] + count[CONN_PARTIAL] +
			  count[CONN_MOVING];
	stats.connecting = count[CONN_OPENING] + count[CONN_ORPHANED];
	stats.learned_timeout_ns = FIN_NEVER;
	return stats;
}

static void count_backend(const struct backend *backend, struct fin_pool_stats *stats)
{
	stats->learned_timeout_ns = min_time(stats->learned_timeout_ns,
					     backend->estimate.timeout_ns);
	stats->failing += backend->is_listed && backend->health.failures;
}

static void count_backends(struct fin_route *route, void *stats)
{
	for_each_backend(&route->group, backend) {
		if (backend->is_listed || backend->slots.used)
			count_backend(backend, stats);
	}
}

static void write_stats(struct fin_pool_stats *user_stats, const struct fin_pool_stats *stats)
{
	if (user_stats->size < sizeof(size_t))
		user_stats->size = offsetofend(struct fin_pool_stats, learned_timeout_ns);
	options_write(user_stats, stats, sizeof(*stats));
}

void fin_pool_get_stats(const struct fin_pool *pool, struct fin_pool_stats *user_stats)
{
	struct fin_pool_stats stats = stats_of(&pool->base.slots);

	routes_for_each(pool, count_backends, &stats);
	write_stats(user_stats, &stats);
}

void fin_route_get_stats(const struct fin_route *route, struct fin_pool_stats *user_stats)
{
	struct fin_pool_stats stats = stats_of(&route->group.slots);

	count_backends((struct fin_route *)route, &stats);
	write_stats(user_stats, &stats);
}

int fin_route_get_backend(const struct fin_route *route, size_t index, struct fin_addr *addr,
			  struct fin_pool_stats *user_stats)
{
	for_each_backend(&route->group, backend) {
		struct fin_pool_stats stats;

		if (!backend->addr.len || index--)
			continue;
		stats = stats_of(&backend->slots);
		count_backend(backend, &stats);
		if (addr)
			*addr = backend->addr;
		if (user_stats)
			write_stats(user_stats, &stats);
		return 0;
	}
	return -ENOENT;
}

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

void metric_history_put(struct metric_history *history)
{
	if (!history || --history->refs)
		return;
	pthread_mutex_destroy(&history->lock);
	free(history);
}

/* Raise the counters of @rest to those of the last report, if that had the same @scope. */
static void metric_history_apply(struct metric_history *history, enum row_kind kind, uint64_t scope,
				 struct fin_pool_stats *rest)
{
	pthread_mutex_lock(&history->lock);
	if (history->last[kind].scope == scope)
		stats_raise_counters(rest, &history->last[kind].stats);
	history->last[kind].scope = scope;
	history->last[kind].stats = *rest;
	pthread_mutex_unlock(&history->lock);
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
	uint64_t id = pool->history->id;

	section->scope += id;
	if (!section->history || id < section->history->id) {
		metric_history_put(section->history);
		section->history = pool->history;
		section->history->refs++;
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
