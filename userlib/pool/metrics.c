// SPDX-License-Identifier: MIT
/*
 * Pools' figures as Prometheus text. Totals are finloop_pool_NAME and routes
 * finloop_pool_route_NAME, so that summing either does not count anything twice.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pool/pool.h"

#define AT(field) offsetof(struct fin_pool_stats, field)

struct row {
	char *labels;
	bool is_route;
	struct fin_pool_stats stats;
};

struct fin_metrics {
	pthread_mutex_t lock;
	struct row *rows;
	size_t count;
	size_t capacity;
	int error;
};

struct family {
	const char *name;
	const char *type;
	size_t offset;
	void (*print)(FILE *out, const char *name, const char *labels, const void *value);
	const char *help;
};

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
	/* Too long a form, a surrogate, or beyond U+10FFFF. */
	if ((s[0] == 0xe0 && s[1] < 0xa0) || (s[0] == 0xed && s[1] > 0x9f) ||
	    (s[0] == 0xf0 && s[1] < 0x90) || (s[0] == 0xf4 && s[1] > 0x8f))
		return 0;
	return len;
}

/* A label must be UTF-8, so any other byte is spelt out. */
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

struct adding {
	struct fin_metrics *metrics;
	const char *pool;
};

static void add_route(struct fin_route *route, void *arg)
{
	const struct adding *adding = arg;
	struct row *row = add_row(adding->metrics, adding->pool, route);

	if (row)
		fin_route_get_stats(route, &row->stats);
	else
		adding->metrics->error = -ENOMEM;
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
	routes_for_each(pool, add_route, &(struct adding){ metrics, name });
	err = metrics->error;
	pthread_mutex_unlock(&metrics->lock);
	return err;
}

static int compare_rows(const void *a, const void *b)
{
	return strcmp(((const struct row *)a)->labels, ((const struct row *)b)->labels);
}

/* Every figure between the size and the learned timeout is a uint64_t that adds up. */
static void merge(struct fin_pool_stats *into, const struct fin_pool_stats *from)
{
	for (size_t at = AT(leased); at < AT(learned_timeout_ns); at += sizeof(uint64_t))
		*(uint64_t *)((char *)into + at) += *(const uint64_t *)((const char *)from + at);
	into->learned_timeout_ns = min_time(into->learned_timeout_ns, from->learned_timeout_ns);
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

/* Not with %f, whose decimal point is the locale's. */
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

#define GAUGE(field, help)                                    \
	{                                                     \
#field, "gauge", AT(field), print_count, help \
	}
#define COUNTER(field, help)                                             \
	{                                                                \
#field "_total", "counter", AT(field), print_count, help \
	}

static const struct family families[] = {
	GAUGE(leased, "Connections that callers hold."),
	GAUGE(available, "Idle connections that an acquire could get."),
	GAUGE(held_back, "Idle connections near the peer's timeout, or with bytes being judged."),
	GAUGE(connecting, "Connections being opened or prepared."),
	GAUGE(pending, "Acquires in progress."),
	GAUGE(max, "The limit on connections."),
	COUNTER(opened, "Connections made and prepared."),
	COUNTER(reused, "Leases of a connection that had been idle."),
	COUNTER(failed, "Connections that could not be made or prepared."),
	COUNTER(out_of_ports, "Connections that found no local port."),
	COUNTER(timed_out, "Acquires that met their deadline."),
	COUNTER(overdue, "Leases that were held too long."),
	COUNTER(unwatched, "Connections that were polled because finwatch could not take them."),
	{ "closed_total", "counter", AT(closed), print_reasons, "Connections closed." },
	{ "acquire_wait_seconds", "histogram", AT(acquire_wait), print_histogram,
	  "From an acquire to its lease." },
	{ "fin_to_close_seconds", "histogram", AT(fin_to_close), print_histogram,
	  "From the FIN on an idle connection to its close." },
	{ "learned_timeout_seconds", "gauge", AT(learned_timeout_ns), print_timeout,
	  "The peer's idle timeout, where it is known." },
};

static void print_family(FILE *out, const struct fin_metrics *metrics, const struct family *family,
			 bool of_routes)
{
	char name[64];

	snprintf(name, sizeof(name), "finloop_pool_%s%s", of_routes ? "route_" : "", family->name);
	fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, family->help, name, family->type);
	for (size_t i = 0; i < metrics->count; i++) {
		const struct row *row = &metrics->rows[i];

		if (row->is_route == of_routes)
			family->print(out, name, row->labels,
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
