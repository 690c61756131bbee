// SPDX-License-Identifier: MIT
/* The life of a registry, and the pools in it. */
#include <stdlib.h>
#include <string.h>

#include "pool/metric_registry.h"
#include "pool/pool.h"

struct pool_metrics {
	struct list link;
	const struct fin_pool *pool;
	struct metric_source *source;
	struct snapshot *snapshot;	/* It is NULL until the first scrape. */
	struct metric_history *history; /* For fin_metrics_add(). */
	char name[];
};

static void *registry_new(struct fin_group *group)
{
	unsigned int nr_sources = group ? fin_group_size(group) : 1;
	struct metric_registry *registry;

	registry = calloc(1, sizeof(*registry) + nr_sources * sizeof(struct metric_source));
	if (!registry || fin_metrics_new(&registry->past)) {
		free(registry);
		return NULL;
	}
	registry->refs = 1;
	registry->nr_sources = nr_sources;
	pthread_mutex_init(&registry->lock, NULL);
	list_init(&registry->own_families);
	list_init(&registry->scrapes);
	for_each_source(registry, source) {
		source->registry = registry;
		list_init(&source->pools);
	}
	return registry;
}

static void free_series(struct hash_node *node, void *arg)
{
	struct own_series *series = container_of(node, struct own_series, node);

	for (struct metric_cell *cell = series->cells, *next; cell; cell = next) {
		next = cell->next;
		free(cell);
	}
	free(series);
}

void registry_put(struct metric_registry *registry)
{
	if (--registry->refs)
		return;
	hash_table_for_each(&registry->own_series, free_series, NULL);
	hash_table_free(&registry->own_series);
	while (!list_empty(&registry->own_families)) {
		struct own_family *family = container_of(list_pop(&registry->own_families),
							 struct own_family, link);

		free(family->help);
		free(family);
	}
	fin_metrics_free(registry->past);
	pthread_mutex_destroy(&registry->lock);
	free(registry);
}

static void leave_group(void *registry)
{
	registry_put(registry);
}

/* Returns NULL if there is no memory. The reference is the group's. */
struct metric_registry *registry_of_group(struct fin_group *group)
{
	static const struct group_state_type type = { registry_new, leave_group };

	return group_state(group, &type);
}

static void leave_loop(void *state)
{
	struct metric_source *source = *(struct metric_source **)state;

	if (!source)
		return;
	pthread_mutex_lock(&source->registry->lock);
	source->is_closed = true;
	pthread_mutex_unlock(&source->registry->lock);
	registry_put(source->registry);
}

/* On the loop's thread. Returns NULL if there is no memory. */
struct metric_source *source_of_loop(struct fin_loop *loop)
{
	static const struct loop_local key = { sizeof(struct metric_source *), leave_loop };
	struct metric_source **source = loop_local(loop, &key);
	struct metric_registry *registry;
	struct fin_group *group;
	unsigned int index = 0;

	if (!source || *source)
		return source ? *source : NULL;
	group = loop_group(loop, &index);
	registry = group ? registry_of_group(group) : registry_new(NULL);
	if (!registry)
		return NULL;
	if (group)
		registry->refs++;
	*source = &registry->sources[index];
	return *source;
}

/* Returns NULL if there is no memory. */
struct pool_metrics *pool_metrics_start(struct fin_loop *loop, const struct fin_pool *pool,
					const char *name)
{
	struct metric_source *source = source_of_loop(loop);
	struct pool_metrics *metrics;
	size_t size;

	name = name && *name ? name : "default";
	size = strlen(name) + 1;
	metrics = source ? calloc(1, sizeof(*metrics) + size) : NULL;
	if (!metrics)
		return NULL;
	metrics->history = metric_history_new();
	if (!metrics->history) {
		free(metrics);
		return NULL;
	}
	metrics->pool = pool;
	metrics->source = source;
	memcpy(metrics->name, name, size);
	pthread_mutex_lock(&source->registry->lock);
	list_append(&source->pools, &metrics->link);
	pthread_mutex_unlock(&source->registry->lock);
	return metrics;
}

/* Take over @snapshot, which is NULL if the pool has gone. */
static void replace_snapshot(struct pool_metrics *metrics, struct snapshot *snapshot)
{
	struct metric_registry *registry = metrics->source->registry;
	struct snapshot *old = metrics->snapshot;

	pthread_mutex_lock(&registry->lock);
	if (old)
		report_keep_ended(registry->past, old, snapshot);
	metrics->snapshot = snapshot;
	if (!snapshot)
		list_remove(&metrics->link);
	pthread_mutex_unlock(&registry->lock);
	snapshot_free(old);
}

/*
 * The last snapshot has the totals alone. Routes are kept only as a scrape has shown them, so that
 * they do not pile up in a program that nobody scrapes.
 */
void pool_metrics_end(struct pool_metrics *metrics)
{
	struct snapshot *last = snapshot_take(metrics->pool, metrics->name, false);

	if (last)
		replace_snapshot(metrics, last);
	replace_snapshot(metrics, NULL);
	metric_history_put(metrics->history);
	free(metrics);
}

/* On the loop's thread, without the lock. Returns 0 or -ENOMEM. */
int source_publish(struct metric_source *source, struct fin_loop *loop)
{
	struct fin_loop_stats stats = { .size = sizeof(stats) };
	struct list *pos;

	list_for_each(pos, &source->pools) {
		struct pool_metrics *metrics = container_of(pos, struct pool_metrics, link);
		struct snapshot *snapshot = snapshot_take(metrics->pool, metrics->name, true);

		if (!snapshot)
			return -ENOMEM;
		replace_snapshot(metrics, snapshot);
	}
	fin_loop_get_stats(loop, &stats);
	pthread_mutex_lock(&source->registry->lock);
	source->stats = stats;
	pthread_mutex_unlock(&source->registry->lock);
	return 0;
}

/* Under the lock. Returns 0 or -ENOMEM. */
int registry_add_pools(struct metric_registry *registry, struct fin_metrics *report)
{
	struct list *pos;

	for_each_source(registry, source) {
		list_for_each(pos, &source->pools) {
			struct pool_metrics *metrics = container_of(pos, struct pool_metrics, link);

			if (metrics->snapshot &&
			    report_add_snapshot(report, metrics->snapshot, NULL))
				return -ENOMEM;
		}
	}
	return report_add_past(report, registry->past);
}

int fin_metrics_add(struct fin_metrics *report, const struct fin_pool *pool, const char *name)
{
	struct snapshot *snapshot = snapshot_take(pool, name ?: pool->metrics->name, true);
	int err = report_add_snapshot(report, snapshot, pool->metrics->history);

	snapshot_free(snapshot);
	return err;
}
