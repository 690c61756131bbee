// SPDX-License-Identifier: MIT
/*
 * If the oldest waiter always got the next free slot, busy routes would close one another's
 * connections for nearly every lease. So after a burst, a waiter first waits 20 ms for a release on
 * its own route. Then a connection that is in demand is closed only once in 50 reuses, plus four
 * times a second. Meanwhile later waiters take their own routes' connections, and these numbers
 * bound how far they overtake.
 */
#include "pool/eviction.h"
#include "util/clock.h"

#define EVICTION_BURST	    16
#define RELEASE_WAIT_NS	    FIN_MS(20)
#define REUSES_PER_EVICTION 50
#define EVICTION_COST_NS    FIN_MS(250)

/* When a bucket next has a token. */
static uint64_t token_due(uint64_t full_ns)
{
	return full_ns - min_time(full_ns, (EVICTION_BURST - 1) * EVICTION_COST_NS);
}

static void take_token(uint64_t *full_ns, uint64_t now_ns)
{
	*full_ns = (*full_ns > now_ns ? *full_ns : now_ns) + EVICTION_COST_NS;
}

/*
 * Returns 0 if an idle connection may be closed for a waiter, or else when to ask again.
 * @expects_release says whether the waiter's own route has a connection to wait for.
 */
uint64_t eviction_request(struct eviction_budget *budget, uint64_t idle_since_ns,
			  uint64_t waiting_since_ns, bool expects_release)
{
	uint64_t now_ns = fin_now(), unwanted_ns = idle_since_ns + UNWANTED_AFTER_NS;
	uint64_t waited_ns = expects_release ? waiting_since_ns + RELEASE_WAIT_NS : 0;
	uint64_t reuse_ns = EVICTION_COST_NS / REUSES_PER_EVICTION;

	budget->full_ns -= min_time(budget->full_ns / reuse_ns, budget->reuses) * reuse_ns;
	budget->reuses = 0;
	if (unwanted_ns <= now_ns)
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
