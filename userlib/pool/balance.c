// SPDX-License-Identifier: MIT
/* Choosing among a route's backends: the one that is least in use, and among equals each in turn. */
#include "pool/group.h"

static uint32_t in_use(const struct backend *backend)
{
	const uint32_t *count = backend->slots.count;

	return count[CONN_LEASED] + count[CONN_OPENING] + count[CONN_ORPHANED];
}

static bool is_less_used(const struct backend *a, const struct backend *b)
{
	return in_use(a) != in_use(b) ? in_use(a) < in_use(b) : a->last_turn < b->last_turn;
}

static bool is_due_for_trial(const struct backend *backend)
{
	return backend_is_left_out(backend) && !backend->health.trial &&
	       fin_now() >= backend->health.retry_ns;
}

/* If there is nothing better, those that have failed are tried from the one that failed first. */
static uint64_t failure_rank(const struct backend *backend)
{
	return !backend->health.failures || is_due_for_trial(backend) ?
		       0 :
		       backend->health.suspected_ns;
}

/* The backend for a new connection, among those of @endpoint unless that is NULL. */
struct backend *backend_to_open(const struct conn_group *group, const struct endpoint *endpoint)
{
	struct backend *best = NULL;
	uint64_t best_rank = 0;

	for_each_backend(group, backend) {
		uint64_t rank;

		if (!backend->is_listed || (endpoint && backend->endpoint != endpoint))
			continue;
		rank = failure_rank(backend);
		if (!best || rank < best_rank ||
		    (rank == best_rank && is_less_used(backend, best))) {
			best = backend;
			best_rank = rank;
		}
	}
	return best;
}

/* The backend whose idle connection to lease. The group must have one. */
struct backend *backend_to_reuse(const struct conn_group *group)
{
	struct backend *best = NULL;

	for_each_backend(group, backend) {
		if (backend->slots.count[CONN_IDLE] && (!best || is_less_used(backend, best)))
			best = backend;
	}
	return best;
}

/*
 * Whether @backend should get a new connection although @busier has an idle one. If a name has new
 * addresses at every lookup, taking turns must not open a connection to each of them.
 */
bool backend_lacks_share(const struct backend *backend, const struct backend *busier)
{
	const struct conn_group *group = backend_group(backend);
	uint32_t nr_connected = 0;

	if (backend->health.failures)
		return is_due_for_trial(backend);
	if (backend->slots.count[CONN_IDLE])
		return false;
	if (in_use(backend) != in_use(busier))
		return in_use(backend) < in_use(busier);
	for_each_backend(group, other)
		nr_connected += !!slots_shared(&other->slots);
	return !slots_shared(&backend->slots) && nr_connected < group->nr_listed;
}
