// SPDX-License-Identifier: MIT
#include "pool/eviction.h"

#define EVICTION_COST_NS    FIN_MS(250)
#define REUSES_PER_EVICTION 50
#define BURST		    16

/* A connection that has been idle for this long is not in demand. */
#define UNWANTED_AFTER_NS FIN_MS(100)

/* A route that has no connection in use has no release to wait for. */
static bool is_free(const struct conn *victim, const struct conn_group *group)
{
	if (victim->state != CONN_IDLE || victim->group == group)
		return true;
	return !group->slots.count[CONN_LEASED] && !slots_expected(&group->slots) &&
	       !wait_queue_first(&victim->group->waiters);
}

/* Returns 0 if @victim may be closed for a waiter of @group, or else when to ask again. */
uint64_t eviction_request(struct eviction_budget *budget, const struct conn *victim,
			  const struct conn_group *group)
{
	const uint64_t burst_ns = (BURST - 1) * EVICTION_COST_NS;
	uint64_t now_ns = fin_now(), unwanted_ns = victim->idle.since_ns + UNWANTED_AFTER_NS;

	if (is_free(victim, group) || unwanted_ns <= now_ns)
		return 0;
	if (budget->full_ns > now_ns + burst_ns)
		return min_time(unwanted_ns, budget->full_ns - burst_ns);
	budget->full_ns = (budget->full_ns > now_ns ? budget->full_ns : now_ns) + EVICTION_COST_NS;
	return 0;
}

void eviction_note_reuse(struct eviction_budget *budget)
{
	budget->full_ns -= min_time(budget->full_ns, EVICTION_COST_NS / REUSES_PER_EVICTION);
}
