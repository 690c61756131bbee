// SPDX-License-Identifier: MIT
/*
 * What the pools of a share know of a backend: its idle timeout and its health. Each reads a copy of
 * its own, with no lock. To change it, a pool takes the lock and the latest copy. The others are told
 * only of a change that alters what they do.
 */
#include <stdlib.h>

#include "pool/group.h"
#include "util/target.h"

struct shared_backend {
	struct list in_route;
	size_t refs;
	uint32_t endpoint;
	struct fin_addr addr;
	struct estimate estimate;
	struct health health;
};

static struct route_member *member_of(const struct backend *backend)
{
	return &backend_group(backend)->member;
}

static void read_shared(struct backend *backend)
{
	backend->estimate = backend->shared->estimate;
	backend->health = backend->shared->health;
	if (!backend->health.failures)
		backend->trial = NULL;
}

static struct shared_backend *find_or_create(struct shared_route *route,
					     const struct backend *backend)
{
	struct shared_backend *added;

	list_for_each_entry(struct shared_backend, shared, &route->backends, in_route) {
		if (shared->endpoint == backend->endpoint->index &&
		    addr_equal(&shared->addr, &backend->addr))
			return shared;
	}
	added = malloc(sizeof(*added));
	if (!added)
		return NULL;
	*added = (struct shared_backend){ .endpoint = backend->endpoint->index,
					  .addr = backend->addr,
					  .estimate = backend->estimate };
	list_append(&route->backends, &added->in_route);
	return added;
}

/* If there is no memory, this pool learns of the backend by itself. */
void backend_share(struct backend *backend)
{
	struct shared_route *route = member_of(backend)->route;

	if (!route || !backend->addr.len)
		return;
	pthread_mutex_lock(&route->share->lock);
	backend->shared = find_or_create(route, backend);
	if (backend->shared) {
		backend->shared->refs++;
		read_shared(backend);
	}
	pthread_mutex_unlock(&route->share->lock);
}

void backend_unshare(struct backend *backend)
{
	struct shared_backend *shared = backend->shared;

	if (!shared)
		return;
	pthread_mutex_lock(&member_of(backend)->pool->share->lock);
	if (!--shared->refs) {
		list_remove(&shared->in_route);
		free(shared);
	}
	pthread_mutex_unlock(&member_of(backend)->pool->share->lock);
}

/* Call this before changing the backend's estimate or health. */
void backend_lock(struct backend *backend)
{
	if (!backend->shared)
		return;
	pthread_mutex_lock(&member_of(backend)->pool->share->lock);
	read_shared(backend);
}

static bool concerns_others(const struct backend *now, const struct shared_backend *before)
{
	return now->estimate.timeout_ns != before->estimate.timeout_ns ||
	       now->estimate.doubt.cleared_ns != before->estimate.doubt.cleared_ns ||
	       now->health.changed_ns != before->health.changed_ns ||
	       now->health.refusals != before->health.refusals ||
	       now->health.cut_short_ns != before->health.cut_short_ns ||
	       now->health.is_silent != before->health.is_silent;
}

void backend_unlock(struct backend *backend)
{
	const struct route_member *own = member_of(backend);

	if (!backend->shared)
		return;
	if (concerns_others(backend, backend->shared)) {
		list_for_each_entry(struct route_member, member, &own->route->members, in_route) {
			if (member == own)
				continue;
			member->has_news = true;
			arbiter_notify(member);
		}
	}
	backend->shared->estimate = backend->estimate;
	backend->shared->health = backend->health;
	pthread_mutex_unlock(&own->pool->share->lock);
}

/* The caller holds the lock. */
void backends_read_shared(struct conn_group *group)
{
	for_each_backend(group, backend) {
		if (backend->shared)
			read_shared(backend);
	}
	group_recheck_idle(group);
}
