// SPDX-License-Identifier: MIT
/*
 * Each time that the peer closes an idle connection, the connection's idle time is a sample. Once
 * there are three, the estimate T is the least of the last eight. An estimate that is too low only
 * costs a connection, while one that is too high can cost a request.
 *
 * A connection that has been idle for between 0.8 T, less a round trip, and 2 T is not used. It stays
 * open, so that the peer's close gives the next sample. If it outlives 2 T it gives a sample of
 * infinity, and that is how T can rise again.
 */
#include "pool/estimate.h"

#define MIN_SAMPLES 3
#define MIN_AGE_NS  FIN_MS(1) /* A peer that closes sooner keeps no connection alive at all. */

void estimate_init(struct estimate *estimate)
{
	*estimate = (struct estimate){ .timeout_ns = FIN_NEVER };
}

static void sample(struct estimate *estimate, const struct idle_period *period, uint64_t age_ns,
		   uint64_t now_ns)
{
	/* A restart of the peer closes all connections at once, and must give only one sample. */
	if (age_ns < MIN_AGE_NS || period->since_ns < estimate->sampled_ns)
		return;
	estimate->sampled_ns = now_ns;
	estimate->ages_ns[estimate->count++ % ESTIMATE_SAMPLES] = age_ns;
	if (estimate->count < MIN_SAMPLES)
		return;
	estimate->timeout_ns = FIN_NEVER;
	for (uint64_t i = 0; i < estimate->count && i < ESTIMATE_SAMPLES; i++) {
		if (estimate->ages_ns[i] < estimate->timeout_ns)
			estimate->timeout_ns = estimate->ages_ns[i];
	}
}

void estimate_note_close(struct estimate *estimate, const struct idle_period *period,
			 uint64_t now_ns)
{
	if (now_ns > period->since_ns)
		sample(estimate, period, now_ns - period->since_ns, now_ns);
}

/*
 * The pool is closing an idle connection. If that has outlived T, it gives a sample of infinity:
 * with the pool's own idle timeout under 2 T, no other sample could raise T.
 */
void estimate_note_survival(struct estimate *estimate, const struct idle_period *period,
			    uint64_t now_ns)
{
	if (now_ns - period->since_ns > estimate->timeout_ns)
		sample(estimate, period, FIN_NEVER, now_ns);
}

/* The time from which a request could cross the FIN of a peer that closes after @timeout_ns. */
uint64_t period_risky_from(const struct idle_period *period, uint64_t timeout_ns)
{
	uint64_t safe_ns = timeout_ns / 5 * 4;

	if (timeout_ns == FIN_NEVER)
		return FIN_NEVER;
	return period->since_ns + (safe_ns > period->rtt_ns ? safe_ns - period->rtt_ns : 0);
}

/* Whether the connection should not be used now. That holds until *until_ns, or T changes. */
bool estimate_forbids(struct estimate *estimate, struct idle_period *period, uint64_t now_ns,
		      uint64_t *until_ns)
{
	*until_ns = period->outlived ? FIN_NEVER : period_risky_from(period, estimate->timeout_ns);
	if (now_ns < *until_ns)
		return false;
	*until_ns = period->since_ns + 2 * estimate->timeout_ns;
	if (now_ns < *until_ns)
		return true;
	*until_ns = FIN_NEVER;
	period->outlived = true;
	sample(estimate, period, FIN_NEVER, now_ns);
	return false;
}
