// SPDX-License-Identifier: MIT
#include "pool/eviction.h"

#define EVICTION_COST_NS    FIN_MS(250)
#define REUSES_PER_EVICTION 50
#define BURST		    16

/* A connection that has been idle for this long is not in demand. */
#define UNWANTED_AFTER_NS FIN_MS(100)

#define RELEASE_WAIT_NS FIN_MS(20)

/*
 * The connection whose slot @group should get, or NULL if all are in use. One that is held back by an
 * estimate in doubt can settle that doubt if it stays open, so it outranks an older, unwanted one.
 */
struct conn *eviction_victim(const struct conn_group *group)
{
	const struct slots *slots = &group->pool->slots;
	struct conn *victim, *oldest;

	if (slots_remaining(&group->slots) <= 0)
		return conn_in_group(slots_first_to_evict(&group->slots));
	victim = conn_in_pool(slots_first_to_evict(slots));
	if (!slots->count[CONN_IDLE] || victim->state != CONN_HELD_BACK ||
	    !estimate_is_doubted(&victim->backend->estimate))
		return victim;
	oldest = conn_in_pool(slots->conns[CONN_IDLE].next);
	if (oldest->idle.since_ns < min_time(victim->idle.since_ns, fin_now() - UNWANTED_AFTER_NS))
		return oldest;
	return victim;
}

static bool expects_release(const struct conn_group *group)
{
	return group->slots.count[CONN_LEASED] || slots_expected(&group->slots);
}

static bool is_free(const struct conn *victim, const struct conn_group *group)
{
	if (victim->state != CONN_IDLE || victim->group == group)
		return true;
	return !expects_release(group) && !wait_queue_first(&victim->group->waiters);
}

/* When a bucket next has a token. */
static uint64_t token_due(uint64_t full_ns)
{
	return full_ns - min_time(full_ns, (BURST - 1) * EVICTION_COST_NS);
}

static void take_token(uint64_t *full_ns, uint64_t now_ns)
{
	*full_ns = (*full_ns > now_ns ? *full_ns : now_ns) + EVICTION_COST_NS;
}

/* Returns 0 if @victim may be closed for @waiter of @group, or else when to ask again. */
uint64_t eviction_request(struct eviction_budget *budget, const struct conn *victim,
			  const struct conn_group *group, const struct waiter *waiter)
{
	uint64_t now_ns = fin_now(), unwanted_ns = victim->idle.since_ns + UNWANTED_AFTER_NS;
	uint64_t waited_ns = expects_release(group) ? waiter->started_ns + RELEASE_WAIT_NS : 0;

	if (is_free(victim, group) || unwanted_ns <= now_ns)
		return 0;
	if (now_ns < waited_ns && now_ns < token_due(budget->prompt_full_ns))
		return waited_ns;
	if (now_ns < token_due(budget->full_ns))
		return min_time(unwanted_ns, token_due(budget->full_ns));
	if (now_ns < waited_ns)
		take_token(&budget->prompt_full_ns, now_ns);
	take_token(&budget->full_ns, now_ns);
	return 0;
}

void eviction_note_reuse(struct eviction_budget *budget)
{
	budget->full_ns -= min_time(budget->full_ns, EVICTION_COST_NS / REUSES_PER_EVICTION);
}
