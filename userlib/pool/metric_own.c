// SPDX-License-Identifier: MIT
/*
 * The program's own counters and gauges. Each loop has a cell of its own in a series, which a scrape
 * reads from its own thread, so these are current even for a loop that is stalled.
 */
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "pool/metric_registry.h"

struct fin_counter {
	struct metric_cell cell;
};

struct fin_gauge {
	struct metric_cell cell;
};

/* What a caller asks for. */
struct definition {
	const char *name;
	const char *help;
	const struct fin_label *labels;
	bool is_gauge;
};

static bool starts_with(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

/* Prometheus also takes a colon in the name of a metric, but keeps that for recording rules. */
static bool is_name(const char *name)
{
	static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
				      "0123456789_";

	return name && *name && !strchr("0123456789", *name) && !name[strspn(name, allowed)];
}

static int check(const struct definition *def)
{
	if (!is_name(def->name))
		return -EINVAL;
	for (const struct fin_label *label = def->labels; label->name; label++) {
		if (!is_name(label->name) || starts_with(label->name, "__") || !label->value)
			return -EINVAL;
		for (const struct fin_label *earlier = def->labels; earlier < label; earlier++) {
			if (!strcmp(earlier->name, label->name))
				return -EINVAL;
		}
	}
	if (starts_with(def->name, "finloop_pool_") || starts_with(def->name, "finloop_loop"))
		return -EEXIST;
	return 0;
}

/* Of the labels that have a value, the one whose name comes next after @last; or NULL. */
static const struct fin_label *next_label(const struct fin_label *labels, const char *last)
{
	const struct fin_label *next = NULL;

	for (; labels->name; labels++) {
		if (*labels->value && strcmp(labels->name, last) > 0 &&
		    (!next || strcmp(labels->name, next->name) < 0))
			next = labels;
	}
	return next;
}

/* The labels are sorted, so that two series have the same text if Prometheus takes them for one. */
static struct own_series *series_new(const struct definition *def)
{
	size_t size = strlen(def->name) + sizeof("}");
	const struct fin_label *label;
	struct own_series *series;
	const char *last = "";
	char *end;

	for (label = def->labels; label->name; label++)
		size += strlen(label->name) + METRIC_LABEL_MAX(strlen(label->value));
	series = calloc(1, sizeof(*series) + size);
	if (!series)
		return NULL;
	end = stpcpy(series->text, def->name);
	for (; (label = next_label(def->labels, last)); last = label->name) {
		*end++ = *last ? ',' : '{';
		end = metric_label(end, label->name, label->value);
	}
	if (*last)
		*end = '}';
	return series;
}

static struct own_family *get_family(struct metric_registry *registry, const struct definition *def)
{
	size_t size = strlen(def->name) + 1;
	struct own_family *family;
	struct list *pos;

	list_for_each(pos, &registry->own_families) {
		family = container_of(pos, struct own_family, link);
		if (!strcmp(family->name, def->name))
			return family;
	}
	family = calloc(1, sizeof(*family) + size);
	if (!family)
		return NULL;
	memcpy(family->name, def->name, size);
	family->is_gauge = def->is_gauge;
	list_init(&family->series);
	list_append(&registry->own_families, &family->link);
	return family;
}

static struct own_series *get_series(struct metric_registry *registry, struct own_family *family,
				     const struct definition *def)
{
	struct own_series *series = series_new(def);
	struct hash_node *node;
	uint64_t hash;

	if (!series)
		return NULL;
	hash = hash_add(HASH_START, series->text);
	hash_for_each_possible(&registry->own_series, node, hash) {
		struct own_series *known = container_of(node, struct own_series, node);

		if (node->hash == hash && !strcmp(known->text, series->text)) {
			free(series);
			return known;
		}
	}
	if (hash_table_add(&registry->own_series, &series->node, hash)) {
		free(series);
		return NULL;
	}
	list_append(&family->series, &series->link);
	return series;
}

static struct metric_cell *get_cell(struct own_series *series, const struct metric_source *source)
{
	struct metric_cell *cell;

	for (cell = series->cells; cell; cell = cell->next) {
		if (cell->source == source)
			return cell;
	}
	cell = aligned_alloc(_Alignof(struct metric_cell), sizeof(*cell));
	if (!cell)
		return NULL;
	*cell = (struct metric_cell){ .next = series->cells, .source = source };
	series->cells = cell;
	return cell;
}

/* Under the registry's lock. */
static int find_or_create(struct metric_source *source, const struct definition *def,
			  struct metric_cell **cell)
{
	struct own_family *family = get_family(source->registry, def);
	struct own_series *series;

	if (!family)
		return -ENOMEM;
	if (family->is_gauge != def->is_gauge)
		return -EEXIST;
	if (!family->help && def->help && *def->help) {
		family->help = strdup(def->help);
		if (!family->help)
			return -ENOMEM;
	}
	series = get_series(source->registry, family, def);
	*cell = series ? get_cell(series, source) : NULL;
	return *cell ? 0 : -ENOMEM;
}

static int define(struct fin_loop *loop, struct definition def, struct metric_cell **cell)
{
	static const struct fin_label no_labels;
	struct metric_source *source;
	int err;

	def.labels = def.labels ?: &no_labels;
	err = loop_check_thread(loop) ?: check(&def);
	if (err)
		return err;
	source = source_of_loop(loop);
	if (!source)
		return -ENOMEM;
	pthread_mutex_lock(&source->registry->lock);
	err = find_or_create(source, &def, cell);
	pthread_mutex_unlock(&source->registry->lock);
	return err;
}

int fin_metrics_counter(struct fin_loop *loop, struct fin_counter **counter, const char *name,
			const char *help, const struct fin_label *labels)
{
	struct metric_cell *cell;
	int err = define(loop, (struct definition){ name, help, labels, false }, &cell);

	if (!err)
		*counter = container_of(cell, struct fin_counter, cell);
	return err;
}

int fin_metrics_gauge(struct fin_loop *loop, struct fin_gauge **gauge, const char *name,
		      const char *help, const struct fin_label *labels)
{
	struct metric_cell *cell;
	int err = define(loop, (struct definition){ name, help, labels, true }, &cell);

	if (!err)
		*gauge = container_of(cell, struct fin_gauge, cell);
	return err;
}

static uint64_t cell_get(const struct metric_cell *cell)
{
	return atomic_load_explicit(&cell->value, memory_order_relaxed);
}

/* A cell has one writer, so a change is a plain load and store, with no locked instruction. */
static void cell_set(struct metric_cell *cell, uint64_t value)
{
	atomic_store_explicit(&cell->value, value, memory_order_relaxed);
}

void fin_counter_add(struct fin_counter *counter, uint64_t amount)
{
	cell_set(&counter->cell, cell_get(&counter->cell) + amount);
}

void fin_gauge_add(struct fin_gauge *gauge, int64_t amount)
{
	cell_set(&gauge->cell, cell_get(&gauge->cell) + (uint64_t)amount);
}

void fin_gauge_set(struct fin_gauge *gauge, int64_t value)
{
	cell_set(&gauge->cell, (uint64_t)value);
}

static void print_series(FILE *out, const struct own_series *series, bool is_gauge)
{
	uint64_t sum = 0;

	for (const struct metric_cell *cell = series->cells; cell; cell = cell->next) {
		if (!is_gauge || !cell->source->is_closed)
			sum += cell_get(cell);
	}
	if (is_gauge)
		fprintf(out, "%s %" PRId64 "\n", series->text, (int64_t)sum);
	else
		fprintf(out, "%s %" PRIu64 "\n", series->text, sum);
}

/* Under the registry's lock. */
void own_metrics_print(const struct metric_registry *registry, FILE *out)
{
	struct list *at, *pos;

	list_for_each(at, &registry->own_families) {
		const struct own_family *family = container_of(at, struct own_family, link);

		metric_print_header(out, family->name, family->help ?: family->name,
				    family->is_gauge ? "gauge" : "counter");
		list_for_each(pos, &family->series)
			print_series(out, container_of(pos, struct own_series, link),
				     family->is_gauge);
	}
}
