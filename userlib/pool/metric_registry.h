/* SPDX-License-Identifier: MIT */
/*
 * A registry has the metrics of a group, or of a loop that is in none. Only a loop's own thread can
 * read its pools, so each loop publishes snapshots here when it is asked to, and a scrape adds up
 * the latest. A scrape therefore has something to show of a loop that does not answer.
 *
 * Each file calls only those on the lines below it.
 *
 *   metric_collect.c, metric_own.c   a scrape; the program's counters and gauges
 *   metric_registry.c                what the loops have published
 *   metric_report.c                  adding up snapshots, and choosing the routes to list
 *   metric_snapshot.c                a copy of one pool's statistics
 *   metric_family.c                  Prometheus text
 */
#ifndef POOL_METRIC_REGISTRY_H
#define POOL_METRIC_REGISTRY_H

#include <finloop/stats.h>

#include "loop/thread.h"
#include "pool/metric_report.h"

/* One loop's part of one series. It has a cache line to itself, and only that loop writes to it. */
struct metric_cell {
	_Alignas(64) _Atomic uint64_t value;
	struct metric_cell *next;
	const struct metric_source *source;
};

/* One of the program's metrics, under one set of labels. */
struct own_series {
	struct hash_node node;
	struct list link;
	struct metric_cell *cells;
	char text[]; /* The name and the labels, as they are printed. */
};

struct own_family {
	struct list link;
	struct list series;
	bool is_gauge;
	char *help;
	char name[];
};

/* One loop, as its registry knows it. */
struct metric_source {
	struct metric_registry *registry;
	struct list pools; /* Only its loop changes this, so that reads it without the lock. */
	struct fin_loop_stats stats;
	uint64_t answered; /* The number of the last scrape that it has answered. */
	int error;	   /* Why that answer is not complete. */
	bool is_asked;	   /* A post is on its way, so a stalled loop gets no pile of them. */
	bool is_running;   /* It was when it was last asked. */
	bool is_closed;
};

struct metric_registry {
	/* The group has one, and so has each scrape and each loop that has a pool or a metric. */
	_Atomic unsigned int refs;
	unsigned int nr_sources;
	/* It guards all below, and each pool's snapshot. It is taken before a group's lock. */
	pthread_mutex_t lock;
	struct fin_metrics *past; /* The counters of pools and routes that have gone. */
	struct list own_families;
	struct hash_table own_series;
	struct list scrapes; /* Those that wait for loops, oldest first. */
	uint64_t last_scrape;
	struct metric_source sources[];
};

/* metric_registry.c */
struct metric_registry *registry_of_group(struct fin_group *group);
struct metric_source *source_of_loop(struct fin_loop *loop);
void registry_put(struct metric_registry *registry);
int source_publish(struct metric_source *source, struct fin_loop *loop);
int registry_add_pools(struct metric_registry *registry, struct fin_metrics *report);
struct pool_metrics *pool_metrics_start(struct fin_loop *loop, const struct fin_pool *pool,
					const char *name);
void pool_metrics_end(struct pool_metrics *metrics);

/* metric_own.c */
void own_metrics_print(const struct metric_registry *registry, FILE *out);

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define for_each_source(registry, pos)                        \
	for (struct metric_source *pos = (registry)->sources; \
	     pos < (registry)->sources + (registry)->nr_sources; pos++)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
