// SPDX-License-Identifier: MIT
/*
 * Reports, which add up the snapshots of many pools.
 *
 * A report adds up every route over all the pools of one name before it chooses the busiest, so a
 * route that is listed has its statistics from every loop. metric_family.c writes the text.
 */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "pool/metric_report.h"
#include "util/list.h"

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

static void use_history(struct section *section, struct metric_history *history)
{
	history->refs++;
	metric_history_put(section->history);
	section->history = history;
}

struct adding {
	struct hash_table *rows;
	const void *share;
	int error;
};

static void add_row(struct hash_node *node, void *arg)
{
	struct adding *adding = arg;

	if (rows_add(adding->rows, to_row(node)->labels, &to_row(node)->stats, adding->share))
		adding->error = -ENOMEM;
}

/* A NULL @snapshot is one that could not be taken. The report remembers any error. */
int report_add_snapshot(struct fin_metrics *metrics, const struct snapshot *snapshot,
			struct metric_history *history)
{
	struct section *section;
	struct adding adding;

	pthread_mutex_lock(&metrics->lock);
	section = snapshot ? find_section(metrics, snapshot->name) : NULL;
	adding.error = section ? metrics->error : -ENOMEM;
	for (int kind = 0; !adding.error && kind < NR_ROW_KINDS; kind++) {
		adding.rows = &section->rows[kind];
		adding.share = snapshot->share;
		hash_table_for_each(&snapshot->rows[kind], add_row, &adding);
	}
	if (section && history) {
		section->scope += history->id;
		if (!section->history || history->id < section->history->id)
			use_history(section, history);
	}
	metrics->error = adding.error;
	pthread_mutex_unlock(&metrics->lock);
	return adding.error;
}

struct comparing {
	struct hash_table *past;
	const struct hash_table *present;
};

static void keep_if_ended(struct hash_node *node, void *arg)
{
	const struct metric_row *row = to_row(node), *successor;
	struct fin_pool_stats counters = { .learned_timeout_ns = FIN_NEVER };
	const struct comparing *rows = arg;

	successor = rows->present ? rows_find(rows->present, row->labels) : NULL;
	if (successor && !stats_have_restarted(&row->stats, &successor->stats))
		return;
	stats_copy_counters(&counters, &row->stats);
	rows_add(rows->past, row->labels, &counters, NULL);
}

/*
 * A pool's snapshot @old gives way to @new, which is NULL if the pool has gone. Add to @past the
 * counters of each row that has gone or started again, so that a sum with @past does not fall.
 * Without memory they are lost, which a scraper takes for a restart.
 */
void report_keep_ended(struct fin_metrics *past, const struct snapshot *old,
		       const struct snapshot *new)
{
	struct section *section = find_section(past, old->name);

	for (int kind = 0; section && kind < NR_ROW_KINDS; kind++) {
		struct comparing rows = { &section->rows[kind], new ? &new->rows[kind] : NULL };

		hash_table_for_each(&old->rows[kind], keep_if_ended, &rows);
	}
}

static void add_or_forget(struct hash_node *node, void *arg)
{
	struct metric_row *row = to_row(node), *present;
	const struct comparing *rows = arg;

	present = rows_find(rows->present, row->labels);
	if (present) {
		stats_add(&present->stats, &row->stats);
	} else {
		hash_table_remove(rows->past, node);
		row_free(row);
	}
}

static int add_past_section(struct section *section, struct section *past)
{
	struct adding totals = { .rows = &section->rows[ROW_POOL] };

	past->history = past->history ?: metric_history_new();
	if (!past->history)
		return -ENOMEM;
	use_history(section, past->history);
	hash_table_for_each(&past->rows[ROW_POOL], add_row, &totals);
	for (int kind = ROW_ROUTE; kind < NR_ROW_KINDS; kind++)
		hash_table_for_each(&past->rows[kind], add_or_forget,
				    &(struct comparing){ &past->rows[kind], &section->rows[kind] });
	return totals.error;
}

/*
 * Add @past to a report that has all the pools of the present. Totals are kept for good, and a route
 * or a backend for as long as some pool has it. The caller keeps other threads from both reports.
 */
int report_add_past(struct fin_metrics *metrics, struct fin_metrics *past)
{
	struct list *pos;

	list_for_each(pos, &metrics->sections) {
		if (!find_section(past, container_of(pos, struct section, link)->name))
			return -ENOMEM;
	}
	list_for_each(pos, &past->sections) {
		struct section *from = container_of(pos, struct section, link);
		struct section *to = find_section(metrics, from->name);

		if (!to || add_past_section(to, from))
			return -ENOMEM;
	}
	return 0;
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

static void copy_counters(struct hash_node *node, void *stats)
{
	stats_copy_counters(stats, &to_row(node)->stats);
}

/* Make the row for all of @rows beyond the limit. No target and no address can be "other". */
static struct metric_row *sum_the_rest(struct fin_metrics *metrics, struct section *section,
				       enum row_kind kind, struct metric_row *const *rows)
{
	const char *values[] = { section->name, "other", "", "other" };
	char *labels = row_labels(kind, values);
	struct metric_row *rest = labels ? row_new(labels) : NULL;

	free(labels);
	row_free(section->rest[kind]);
	section->rest[kind] = rest;
	if (!rest)
		return NULL;
	rest->stats = rows[metrics->limit]->stats;
	for (size_t i = metrics->limit + 1; i < section->rows[kind].count; i++)
		stats_add(&rest->stats, &rows[i]->stats);
	/* The pool's counters also have what was counted on routes that have been freed. */
	if (kind == ROW_ROUTE) {
		hash_table_for_each(&section->rows[ROW_POOL], copy_counters, &rest->stats);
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

int report_print(struct fin_metrics *metrics, FILE *out)
{
	int err;

	pthread_mutex_lock(&metrics->lock);
	err = metrics->error;
	for (int kind = 0; !err && kind < NR_ROW_KINDS; kind++)
		err = print_rows(metrics, kind, out);
	pthread_mutex_unlock(&metrics->lock);
	return err;
}

ssize_t fin_metrics_text(struct fin_metrics *metrics, char **text)
{
	size_t len;
	FILE *out = open_memstream(text, &len);
	int err;

	if (!out)
		return -ENOMEM;
	err = report_print(metrics, out);
	if (!fclose(out) && !err)
		return (ssize_t)len;
	free(*text);
	*text = NULL;
	return -ENOMEM;
}

static void free_section(struct section *section)
{
	for (int kind = 0; kind < NR_ROW_KINDS; kind++) {
		rows_free(&section->rows[kind]);
		row_free(section->rest[kind]);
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
	pthread_mutex_destroy(&metrics->lock);
	free(metrics);
}
