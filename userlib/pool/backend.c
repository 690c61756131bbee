// SPDX-License-Identifier: MIT
/*
 * Which backend a route uses. Lookups decide which backends are listed, and failures which of those
 * are left out: see health.c. Of the rest, a lease or a new connection goes to the one that is
 * least in use, and among equals to each in turn.
 */
#include <stdlib.h>

#include "pool/group.h"
#include "util/target.h"

/* Every choice of a backend looks at them all, so a name's further addresses are ignored. */
#define MAX_ADDRESSES 64

static void set_listed(struct backend *backend, bool is_listed)
{
	backend_group(backend)->nr_listed += is_listed - backend->is_listed;
	backend->is_listed = is_listed;
}

static void backend_init(struct backend *backend, struct endpoint *endpoint,
			 const struct fin_addr *addr)
{
	backend->endpoint = endpoint;
	backend->addr = *addr;
	slots_init(&backend->slots, 0);
	list_append(&endpoint->group->backends, &backend->in_group);
	backend_share(backend);
}

/* @endpoint must be zeroed, and @target must last as long. For a name, the len of @addr is 0. */
void endpoint_init(struct endpoint *endpoint, struct conn_group *group, uint32_t index,
		   const char *target, const struct fin_addr *addr)
{
	endpoint->group = group;
	endpoint->target = target;
	endpoint->index = index;
	estimate_init(&endpoint->own.estimate);
	backend_init(&endpoint->own, endpoint, addr);
	set_listed(&endpoint->own, true);
	list_init(&endpoint->backlog.connects);
	alarm_init(&endpoint->backlog.retry, NULL);
	list_init(&endpoint->awaiting);
	alarm_init(&endpoint->wait_end, NULL);
	alarm_init(&endpoint->refresh, NULL);
}

static bool is_resolved(const struct backend *backend)
{
	return backend != &backend->endpoint->own;
}

static void backend_free(struct backend *backend)
{
	backend_unshare(backend);
	list_remove(&backend->in_group);
	if (is_resolved(backend))
		free(backend);
}

/* Some names have other addresses at every lookup, so a new one starts with the latest estimate. */
static void keep_estimate(const struct backend *backend)
{
	struct estimate *latest = &backend->endpoint->own.estimate;

	if (backend->estimate.changed_ns > latest->changed_ns)
		*latest = backend->estimate;
}

void backend_free_if_unused(struct backend *backend)
{
	if (!is_resolved(backend) || backend->is_listed || backend->slots.used ||
	    backend->slots.count[CONN_DEAD])
		return;
	keep_estimate(backend);
	backend_free(backend);
}

void backends_free(struct conn_group *group)
{
	list_for_each_entry(struct backend, backend, &group->backends, in_group)
		backend_free(backend);
}

/* Find a backend of the group's endpoint with this index, or add it unlisted. NULL means no memory. */
struct backend *backend_find(struct conn_group *group, uint32_t endpoint,
			     const struct fin_addr *addr)
{
	struct endpoint *found = NULL;
	struct backend *added;

	for_each_backend(group, backend) {
		if (backend->endpoint->index != endpoint)
			continue;
		if (addr_equal(&backend->addr, addr))
			return backend;
		found = backend->endpoint;
	}
	added = found ? calloc(1, sizeof(*added)) : NULL;
	if (!added)
		return NULL;
	added->estimate = found->own.estimate;
	backend_init(added, found, addr);
	return added;
}

static int list_address(struct endpoint *endpoint, const struct fin_addr *addr)
{
	struct backend *backend = backend_find(endpoint->group, endpoint->index, addr);

	if (!backend)
		return -ENOMEM;
	set_listed(backend, true);
	return 0;
}

static bool has_family(const struct fin_addr *addrs, size_t count, int family)
{
	while (count && addrs[count - 1].sa.sa_family != family)
		count--;
	return count;
}

static bool has_addr(const struct fin_addr *addrs, size_t count, const struct fin_addr *addr)
{
	while (count && !addr_equal(&addrs[count - 1], addr))
		count--;
	return count;
}

/* Nothing is known of a long time without answers, so that counts only as much as a short one. */
static void note_answer(struct backend *backend, bool is_in_answer)
{
	uint64_t now_ns = fin_now();

	if (is_in_answer)
		backend->missing_ns = 0;
	else if (backend->missed_ns)
		backend->missing_ns += min_time(now_ns - backend->missed_ns, REFRESH_NS);
	backend->missed_ns = is_in_answer ? 0 : now_ns;
	if (backend_is_lost(backend))
		group_recheck_idle(backend_group(backend));
}

/*
 * A lookup has found these addresses, or none. A partial answer says nothing of a family that it
 * lacks. A name with no addresses has nowhere to move its traffic to, so it loses no connections.
 * Fails only if there is no memory for any of the addresses.
 */
int endpoint_set_addresses(struct endpoint *endpoint, const struct fin_addr *addrs, size_t count,
			   bool is_partial)
{
	struct conn_group *group = endpoint->group;
	bool has_any = false;

	for_each_backend(group, backend) {
		if (backend->endpoint != endpoint || !is_resolved(backend))
			continue;
		keep_estimate(backend);
		if (is_partial && !has_family(addrs, count, backend->addr.sa.sa_family)) {
			has_any |= backend->is_listed;
			continue;
		}
		set_listed(backend, false);
		if (count)
			note_answer(backend, has_addr(addrs, count, &backend->addr));
	}
	for (size_t i = 0; i < min_size(count, MAX_ADDRESSES); i++)
		has_any |= !list_address(endpoint, &addrs[i]);
	set_listed(&endpoint->own, !has_any);
	if (has_any) {
		endpoint->own.health = (struct health){ 0 };
		endpoint->own.trial = NULL;
	}

	list_for_each_entry(struct backend, backend, &group->backends, in_group)
		backend_free_if_unused(backend);
	return has_any || !count ? 0 : -ENOMEM;
}

/* Whether an address with connections is missing from the answers, and is not yet taken for lost. */
bool endpoint_may_lose_address(const struct endpoint *endpoint)
{
	for_each_backend(endpoint->group, backend) {
		if (backend->endpoint == endpoint && backend->missed_ns &&
		    !backend_is_lost(backend))
			return true;
	}
	return false;
}

/*
 * Whether the group has no address, and a connection is waiting for each of its names. More would
 * only take slots from other routes.
 */
bool backends_await_lookups(const struct conn_group *group)
{
	for_each_backend(group, backend) {
		if (backend->is_listed &&
		    (backend->addr.len || !backend->slots.count[CONN_OPENING]))
			return false;
	}
	return true;
}

/* If there is nothing better, those that have failed are tried from the one that failed first. */
static uint64_t failure_rank(const struct backend *backend)
{
	return !backend->health.failures || backend_is_due_for_trial(backend) ?
		       0 :
		       backend->health.suspected_ns;
}

static uint32_t in_use(const struct backend *backend)
{
	const uint32_t *count = backend->slots.count;

	return count[CONN_LEASED] + backend->slots.extra_leases + count[CONN_OPENING] +
	       count[CONN_ORPHANED];
}

static bool is_less_used(const struct backend *a, const struct backend *b)
{
	return in_use(a) != in_use(b) ? in_use(a) < in_use(b) : a->last_turn < b->last_turn;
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

/* The backend whose open connection to lease. The group must have one. */
struct backend *backend_to_reuse(const struct conn_group *group)
{
	struct backend *best = NULL;

	for_each_backend(group, backend) {
		if (slots_available(&backend->slots) && (!best || is_less_used(backend, best)))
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
		return backend_is_due_for_trial(backend);
	if (slots_available(&backend->slots) ||
	    (group->leases_per_conn > 1 && backend->slots.count[CONN_OPENING]))
		return false;
	if (in_use(backend) != in_use(busier))
		return in_use(backend) < in_use(busier);
	for_each_backend(group, other)
		nr_connected += !!slots_shared(&other->slots);
	return !slots_shared(&backend->slots) && nr_connected < group->nr_listed;
}
