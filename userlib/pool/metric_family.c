// SPDX-License-Identifier: MIT
/*
 * Totals are named finloop_pool_NAME, those of a route finloop_pool_route_NAME and those of a
 * backend finloop_pool_backend_NAME, so that summing any of them does not count anything twice.
 */
#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "pool/metric_family.h"
#include "util/clock.h"
#include "util/macros.h"

enum metric_type {
	METRIC_COUNT,	  /* One uint64_t. */
	METRIC_REASONS,	  /* A uint64_t for each close reason. */
	METRIC_HISTOGRAM, /* A struct fin_histogram. */
	METRIC_TIMEOUT,	  /* One time, which may be FIN_NEVER. */
};

enum prometheus_type {
	GAUGE,
	COUNTER,
	HISTOGRAM
};

struct family {
	const char *name;
	enum prometheus_type prometheus_type;
	enum metric_type type;
	size_t offset;
	size_t size;
	const char *help;
};

/* clang-format off */
#define FAMILIES(X) \
	X(leased, "leased", GAUGE, COUNT, "Connections that callers hold.") \
	X(available, "available", GAUGE, COUNT, "Idle connections that an acquire could get.") \
	X(held_back, "held_back", GAUGE, COUNT, \
	  "Idle connections near the peer's timeout, or with bytes being judged.") \
	X(connecting, "connecting", GAUGE, COUNT, "Connections being opened or prepared.") \
	X(pending, "pending", GAUGE, COUNT, "Acquires in progress.") \
	X(max, "max", GAUGE, COUNT, "The limit on connections.") \
	X(opened, "opened_total", COUNTER, COUNT, "Connections made and prepared.") \
	X(reused, "reused_total", COUNTER, COUNT, "Leases of a connection that had been idle.") \
	X(failed, "failed_total", COUNTER, COUNT, \
	  "Connections that could not be made or prepared.") \
	X(out_of_ports, "out_of_ports_total", COUNTER, COUNT, \
	  "Connections that found no local port.") \
	X(timed_out, "timed_out_total", COUNTER, COUNT, "Acquires that met their deadline.") \
	X(overdue, "overdue_total", COUNTER, COUNT, "Leases that were held too long.") \
	X(unwatched, "unwatched_total", COUNTER, COUNT, \
	  "Connections that were polled because finwatch could not take them.") \
	X(closed, "closed_total", COUNTER, REASONS, "Connections closed.") \
	X(acquire_wait, "acquire_wait_seconds", HISTOGRAM, HISTOGRAM, \
	  "From an acquire to its lease.") \
	X(fin_to_close, "fin_to_close_seconds", HISTOGRAM, HISTOGRAM, \
	  "From the FIN on an idle connection to its close.") \
	X(learned_timeout_ns, "learned_timeout_seconds", GAUGE, TIMEOUT, \
	  "The peer's idle timeout, where it is known.") \
	X(failing, "failing", GAUGE, COUNT, "Backends whose last connect or lease has failed.") \
	X(reported, "reported_total", COUNTER, COUNT, \
	  "Leases whose holders reported a failure of the backend.") \
	X(reclaimed, "reclaimed_total", COUNTER, COUNT, \
	  "Overdue leases that gave up their slots because the peer had closed.") \
	X(unread, "unread_total", COUNTER, COUNT, "Requests that crossed the peer's close.") \
	X(late, "late_total", COUNTER, COUNT, "Leases that waited for a late answer.") \
	X(moved, "moved_total", COUNTER, COUNT, "Connections that came from another loop.")

#define SIZE_OF(member) sizeof(((struct fin_pool_stats *)0)->member)
#define AS_ROW(member, name, prometheus_type, type, help) \
	{ name, prometheus_type, METRIC_##type, offsetof(struct fin_pool_stats, member), \
	  SIZE_OF(member), help },
#define AS_MEMBER(member, ...) char member[SIZE_OF(member)];

static const struct family families[] = { FAMILIES(AS_ROW) };

static_assert(sizeof(struct { size_t size; FAMILIES(AS_MEMBER) }) == sizeof(struct fin_pool_stats),
	      "every member of struct fin_pool_stats needs a family");
/* clang-format on */

#define for_each_family(pos) \
	for ((pos) = families; (pos) < families + ARRAY_SIZE(families); (pos)++)

enum combination {
	ADD_ALL,
	SUBTRACT_COUNTERS,
	COPY_COUNTERS,
	RAISE_COUNTERS
};

static uint64_t combine_one(const struct family *family, enum combination how, uint64_t a,
			    uint64_t b)
{
	if (how == ADD_ALL)
		return family->type == METRIC_TIMEOUT ? min_time(a, b) : a + b;
	if (family->prometheus_type == GAUGE)
		return a;
	if (how == SUBTRACT_COUNTERS)
		return a > b ? a - b : 0;
	return how == RAISE_COUNTERS && a > b ? a : b;
}

/* Every statistic is made of uint64_t. */
static void combine(struct fin_pool_stats *to, const struct fin_pool_stats *from,
		    enum combination how)
{
	const struct family *family;

	for_each_family(family)
	{
		uint64_t *a = (uint64_t *)((char *)to + family->offset);
		const uint64_t *b = (const uint64_t *)((const char *)from + family->offset);

		for (size_t i = 0; i < family->size / sizeof(*a); i++)
			a[i] = combine_one(family, how, a[i], b[i]);
	}
}

/* Of timeouts, the sum has the shortest. */
void stats_add(struct fin_pool_stats *sum, const struct fin_pool_stats *part)
{
	combine(sum, part, ADD_ALL);
}

/* For this call and the next two, the members of a histogram are counters too. */
void stats_subtract_counters(struct fin_pool_stats *rest, const struct fin_pool_stats *part)
{
	combine(rest, part, SUBTRACT_COUNTERS);
}

void stats_copy_counters(struct fin_pool_stats *to, const struct fin_pool_stats *from)
{
	combine(to, from, COPY_COUNTERS);
}

void stats_raise_counters(struct fin_pool_stats *stats, const struct fin_pool_stats *floor)
{
	combine(stats, floor, RAISE_COUNTERS);
}

/* Whether any counter is lower than it was. */
bool stats_have_restarted(const struct fin_pool_stats *before, const struct fin_pool_stats *after)
{
	struct fin_pool_stats highest = *after;

	stats_raise_counters(&highest, before);
	return memcmp(&highest, after, sizeof(highest)) != 0;
}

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

/*
 * Write the character at *@text to @out, move past it, and return the end of what was written. The
 * text must be UTF-8, so any other byte becomes a hexadecimal escape.
 */
static char *escape(char *out, const char **text, bool is_quoted)
{
	const unsigned char *at = (const unsigned char *)*text;
	size_t len = utf8_len(at);

	*text += len ?: 1;
	if (*at == '\n')
		return stpcpy(out, "\\n");
	if (*at == '\\' || (*at == '"' && is_quoted))
		return out + sprintf(out, "\\%c", *at);
	if (!len || *at < ' ')
		return out + sprintf(out, "\\\\x%02x", *at);
	return mempcpy(out, at, len);
}

/* Write name="value". Returns its NUL. */
char *metric_label(char *out, const char *name, const char *value)
{
	out = stpcpy(stpcpy(out, name), "=\"");
	while (*value)
		out = escape(out, &value, true);
	return stpcpy(out, "\"");
}

void metric_print_header(FILE *out, const char *name, const char *help, const char *type)
{
	char escaped[METRIC_LABEL_MAX(1)];

	fprintf(out, "# HELP %s ", name);
	while (*help)
		fwrite(escaped, 1, escape(escaped, &help, false) - escaped, out);
	fprintf(out, "\n# TYPE %s %s\n", name, type);
}

/* End a line with a time. This avoids %f, whose decimal point depends on the locale. */
void metric_print_seconds(FILE *out, uint64_t ns)
{
	fprintf(out, " %" PRIu64 ".%09" PRIu64 "\n", ns / FIN_SEC(1), ns % FIN_SEC(1));
}

static void print_count(FILE *out, const char *name, const char *labels, const void *value)
{
	fprintf(out, "%s{%s} %" PRIu64 "\n", name, labels, *(const uint64_t *)value);
}

static void print_seconds(FILE *out, const char *name, const char *suffix, const char *labels,
			  uint64_t ns)
{
	fprintf(out, "%s%s{%s}", name, suffix, labels);
	metric_print_seconds(out, ns);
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

/* An acquire waits on a route, and the limit is the route's too. */
static bool backends_have(const struct family *family)
{
	return family->offset != offsetof(struct fin_pool_stats, max) &&
	       family->offset != offsetof(struct fin_pool_stats, pending) &&
	       family->offset != offsetof(struct fin_pool_stats, timed_out) &&
	       family->offset != offsetof(struct fin_pool_stats, acquire_wait);
}

void metric_rows_print(FILE *out, enum row_kind kind, struct metric_row *const *rows, size_t count)
{
	static const char *const prefixes[] = { "", "route_", "backend_" };
	static const char *const types[] = { "gauge", "counter", "histogram" };
	const struct family *family;
	char name[64];

	for_each_family(family)
	{
		if (kind == ROW_BACKEND && (!count || !backends_have(family)))
			continue;
		snprintf(name, sizeof(name), "finloop_pool_%s%s", prefixes[kind], family->name);
		metric_print_header(out, name, family->help, types[family->prometheus_type]);
		for (size_t i = 0; i < count; i++)
			printers[family->type](out, name, rows[i]->labels,
					       (const char *)&rows[i]->stats + family->offset);
	}
}
