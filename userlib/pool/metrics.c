// SPDX-License-Identifier: MIT
/*
 * The statistics of pools as Prometheus text. Totals are named finloop_pool_NAME and those of a
 * route finloop_pool_route_NAME, so that summing either does not count anything twice.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pool/pool.h"

struct row {
	char *labels;
	bool is_route;
	struct fin_pool_stats stats;
};

struct fin_metrics {
	pthread_mutex_t lock; /* It guards rows, count, capacity and error. */
	struct row *rows;
	size_t count;
	size_t capacity;
	int error;
};

enum metric_type {
	METRIC_COUNT,	  /* One uint64_t. */
	METRIC_REASONS,	  /* A uint64_t for each close reason. */
	METRIC_HISTOGRAM, /* A struct fin_histogram. */
	METRIC_TIMEOUT,	  /* One time, which may be FIN_NEVER. */
};

/* A member of struct fin_pool_stats, as a family of Prometheus metrics. */
struct family {
	const char *name;
	const char *prometheus_type;
	enum metric_type type;
	size_t offset;
	size_t size;
	const char *help;
};

/* clang-format off */
#define FAMILIES(X) \
	X(leased, "leased", "gauge", COUNT, "Connections that callers hold.") \
	X(available, "available", "gauge", COUNT, "Idle connections that an acquire could get.") \
	X(held_back, "held_back", "gauge", COUNT, \
	  "Idle connections near the peer's timeout, or with bytes being judged.") \
	X(connecting, "connecting", "gauge", COUNT, "Connections being opened or prepared.") \
	X(pending, "pending", "gauge", COUNT, "Acquires in progress.") \
	X(max, "max", "gauge", COUNT, "The limit on connections.") \
	X(opened, "opened_total", "counter", COUNT, "Connections made and prepared.") \
	X(reused, "reused_total", "counter", COUNT, "Leases of a connection that had been idle.") \
	X(failed, "failed_total", "counter", COUNT, \
	  "Connections that could not be made or prepared.") \
	X(out_of_ports, "out_of_ports_total", "counter", COUNT, \
	  "Connections that found no local port.") \
	X(timed_out, "timed_out_total", "counter", COUNT, "Acquires that met their deadline.") \
	X(overdue, "overdue_total", "counter", COUNT, "Leases that were held too long.") \
	X(unwatched, "unwatched_total", "counter", COUNT, \
	  "Connections that were polled because finwatch could not take them.") \
	X(closed, "closed_total", "counter", REASONS, "Connections closed.") \
	X(acquire_wait, "acquire_wait_seconds", "histogram", HISTOGRAM, \
	  "From an acquire to its lease.") \
	X(fin_to_close, "fin_to_close_seconds", "histogram", HISTOGRAM, \
	  "From the FIN on an idle connection to its close.") \
	X(learned_timeout_ns, "learned_timeout_seconds", "gauge", TIMEOUT, \
	  "The peer's idle timeout, where it is known.") \
	X(failing, "failing", "gauge", COUNT, "Backends whose last connect or lease has failed.") \
	X(reported, "reported_total", "counter", COUNT, \
	  "Leases whose holders reported a failure of the backend.") \
	X(reclaimed, "reclaimed_total", "counter", COUNT, \
	  "Overdue leases that gave up their slots because the peer had closed.") \
	X(unread, "unread_total", "counter", COUNT, "Requests that crossed the peer's close.")

#define SIZE_OF(member) sizeof(((struct fin_pool_stats *)0)->member)
#define AS_ROW(member, name, prometheus_type, type, help) \
	{ name, prometheus_type, METRIC_##type, offsetof(struct fin_pool_stats, member), \
	  SIZE_OF(member), help },
#define AS_MEMBER(member, ...) char member[SIZE_OF(member)];

static const struct family families[] = { FAMILIES(AS_ROW) };

static_assert(sizeof(struct { size_t size; FAMILIES(AS_MEMBER) }) == sizeof(struct fin_pool_stats),
	      "every member of struct fin_pool_stats needs a family");
/* clang-format on */

/* The length of the well-formed UTF-8 character at @s, or 0. */
static size_t utf8_len(const unsigned char *s)
{
	size_t len = s[0] < 0x80 ? 1 :
		     s[0] < 0xc2 ? 0 :
		     s[0] < 0xe0 ? 2 :
		     s[0] < 0xf0 ? 3 :
		     s[0] < 0xf5 ? 4 :
				   0;

	for (size_t i = 1; i < len; i++) {
		if ((s[i] & 0xc0) != 0x80)
			return 0;
	}
	/* Reject overlong forms, surrogates, and code points above U+10FFFF. */
	if ((s[0] == 0xe0 && s[1] < 0xa0) || (s[0] == 0xed && s[1] > 0x9f) ||
	    (s[0] == 0xf0 && s[1] < 0x90) || (s[0] == 0xf4 && s[1] > 0x8f))
		return 0;
	return len;
}

/* A label must be UTF-8, so any other byte is written as a hexadecimal escape. */
static void print_label(FILE *out, const char *prefix, const char *value)
{
	fprintf(out, "%s=\"", prefix);
	for (const unsigned char *at = (const unsigned char *)value; *at;) {
		size_t len = utf8_len(at);

		if (*at == '\n')
			fputs("\\n", out);
		else if (*at == '\\' || *at == '"')
			fprintf(out, "\\%c", *at);
		else if (!len || *at < ' ')
			fprintf(out, "\\\\x%02x", *at);
		else
			fwrite(at, 1, len, out);
		at += len ?: 1;
	}
	fputc('"', out);
}

static bool close_text(FILE *out, char **text)
{
	bool failed = ferror(out);

	if (!fclose(out) && !failed)
		return true;
	free(*text);
	return false;
}

static struct row *add_row(struct fin_metrics *metrics, const char *pool,
			   const struct fin_route *route)
{
	struct row row = { .is_route = route, .stats.size = sizeof(row.stats) };
	size_t len;
	FILE *out;

	if (metrics->count == metrics->capacity) {
		struct row *rows = reallocarray(metrics->rows, 2 * metrics->count + 8, sizeof(row));

		if (!rows)
			return NULL;
		metrics->rows = rows;
		metrics->capacity = 2 * metrics->count + 8;
	}
	out = open_memstream(&row.labels, &len);
	if (!out)
		return NULL;
	print_label(out, "pool", pool);
	if (route) {
		print_label(out, ",route", fin_route_target(route));
		print_label(out, ",key", fin_route_key(route));
	}
	if (!close_text(out, &row.labels))
		return NULL;
	metrics->rows[metrics->count] = row;
	return &metrics->rows[metrics->count++];
}

struct add_route_args {
	struct fin_metrics *metrics;
	const char *pool;
};

static void add_route(struct fin_route *route, void *arg)
{
	const struct add_route_args *args = arg;
	struct row *row = add_row(args->metrics, args->pool, route);

	if (row)
		fin_route_get_stats(route, &row->stats);
	else
		args->metrics->error = -ENOMEM;
}

int fin_metrics_add(struct fin_metrics *metrics, const struct fin_pool *pool, const char *name)
{
	struct row *row;
	int err;

	pthread_mutex_lock(&metrics->lock);
	row = add_row(metrics, name, NULL);
	if (row)
		fin_pool_get_stats(pool, &row->stats);
	else
		metrics->error = -ENOMEM;
	routes_for_each(pool, add_route, &(struct add_route_args){ metrics, name });
	err = metrics->error;
	pthread_mutex_unlock(&metrics->lock);
	return err;
}

static int compare_rows(const void *a, const void *b)
{
	return strcmp(((const struct row *)a)->labels, ((const struct row *)b)->labels);
}

/* Every statistic is made of uint64_t, and all but a timeout add up. */
static void merge(struct fin_pool_stats *into, const struct fin_pool_stats *from)
{
	for (const struct family *family = families; family < families + ARRAY_SIZE(families);
	     family++) {
		uint64_t *sum = (uint64_t *)((char *)into + family->offset);
		const uint64_t *part = (const uint64_t *)((const char *)from + family->offset);

		for (size_t i = 0; i < family->size / sizeof(*sum); i++)
			sum[i] = family->type == METRIC_TIMEOUT ? min_time(sum[i], part[i]) :
								  sum[i] + part[i];
	}
}

static void merge_equal_rows(struct fin_metrics *metrics)
{
	struct row *rows = metrics->rows, *last = rows;

	if (!metrics->count)
		return;
	qsort(rows, metrics->count, sizeof(*rows), compare_rows);
	for (struct row *row = rows + 1; row < rows + metrics->count; row++) {
		if (compare_rows(last, row)) {
			*++last = *row;
		} else {
			merge(&last->stats, &row->stats);
			free(row->labels);
		}
	}
	metrics->count = last - rows + 1;
}

static void print_count(FILE *out, const char *name, const char *labels, const void *value)
{
	fprintf(out, "%s{%s} %" PRIu64 "\n", name, labels, *(const uint64_t *)value);
}

/* This avoids %f, whose decimal point depends on the locale. */
static void print_seconds(FILE *out, const char *name, const char *suffix, const char *labels,
			  uint64_t ns)
{
	fprintf(out, "%s%s{%s} %" PRIu64 ".%09" PRIu64 "\n", name, suffix, labels, ns / FIN_SEC(1),
		ns % FIN_SEC(1));
}

static void print_timeout(FILE *out, const char *name, const char *labels, const void *value)
{
	if (*(const uint64_t *)value != FIN_NEVER)
		print_seconds(out, name, "", labels, *(const uint64_t *)value);
}

static void print_reasons(FILE *out, const char *name, const char *labels, const void *value)
{
	static const char *const reasons[FIN_CLOSE_REASONS] = {
		"discard", "fin", "reset", "stray", "idle", "lifetime", "room", "pool",
	};

	for (int i = 0; i < FIN_CLOSE_REASONS; i++)
		fprintf(out, "%s{%s,reason=\"%s\"} %" PRIu64 "\n", name, labels, reasons[i],
			((const uint64_t *)value)[i]);
}

static void print_histogram(FILE *out, const char *name, const char *labels, const void *value)
{
	static const char *const bounds[FIN_HISTOGRAM_BUCKETS] = {
		"1e-05", "0.0001", "0.001", "0.01", "0.1", "1", "10", "+Inf",
	};
	const struct fin_histogram *histogram = value;
	uint64_t count = 0;

	for (int i = 0; i < FIN_HISTOGRAM_BUCKETS; i++) {
		count += histogram->buckets[i];
		fprintf(out, "%s_bucket{%s,le=\"%s\"} %" PRIu64 "\n", name, labels, bounds[i],
			count);
	}
	print_seconds(out, name, "_sum", labels, histogram->sum_ns);
	fprintf(out, "%s_count{%s} %" PRIu64 "\n", name, labels, count);
}

static void (*const printers[])(FILE *out, const char *name, const char *labels,
				const void *value) = {
	[METRIC_COUNT] = print_count,
	[METRIC_REASONS] = print_reasons,
	[METRIC_HISTOGRAM] = print_histogram,
	[METRIC_TIMEOUT] = print_timeout,
};

static void print_family(FILE *out, const struct fin_metrics *metrics, const struct family *family,
			 bool of_routes)
{
	char name[64];

	snprintf(name, sizeof(name), "finloop_pool_%s%s", of_routes ? "route_" : "", family->name);
	fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, family->help, name,
		family->prometheus_type);
	for (size_t i = 0; i < metrics->count; i++) {
		const struct row *row = &metrics->rows[i];

		if (row->is_route == of_routes)
			printers[family->type](out, name, row->labels,
					       (const char *)&row->stats + family->offset);
	}
}

ssize_t fin_metrics_text(struct fin_metrics *metrics, char **text)
{
	size_t len;
	FILE *out;

	pthread_mutex_lock(&metrics->lock);
	out = metrics->error ? NULL : open_memstream(text, &len);
	merge_equal_rows(metrics);
	for (size_t i = 0; out && i < 2 * ARRAY_SIZE(families); i++)
		print_family(out, metrics, &families[i % ARRAY_SIZE(families)],
			     i >= ARRAY_SIZE(families));
	pthread_mutex_unlock(&metrics->lock);
	return out && close_text(out, text) ? (ssize_t)len : -ENOMEM;
}

int fin_metrics_new(struct fin_metrics **metrics)
{
	*metrics = calloc(1, sizeof(**metrics));
	return *metrics ? -pthread_mutex_init(&(*metrics)->lock, NULL) : -ENOMEM;
}

void fin_metrics_free(struct fin_metrics *metrics)
{
	if (!metrics)
		return;
	while (metrics->count)
		free(metrics->rows[--metrics->count].labels);
	free(metrics->rows);
	pthread_mutex_destroy(&metrics->lock);
	free(metrics);
}
