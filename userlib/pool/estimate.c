// SPDX-License-Identifier: MIT
/*
 * The estimate T is the least of the last eight idle ages at which the peer closed, once there are
 * three. The least, because being too careful costs a connection and being too bold a request;
 * waiting for the samples to agree does much worse.
 *
 * A connection aged between 0.8 T, less a round trip, and 2 T is not used, but it stays open: it
 * gives the next sample, which closing it would not. One that outlives 2 T is a sample of infinity,
 * which is how T comes to rise again.
 */
#include "pool/estimate.h"

#define MIN_SAMPLES 3
#define MIN_AGE_NS  FIN_MS(1) /* sooner is "no keep-alive", not a timeout */

void estimate_init(struct estimate *estimate)
{
	*estimate = (struct estimate){ .timeout_ns = FIN_NEVER };
}

static void sample(struct estimate *estimate, const struct idle_spell *spell, uint64_t age_ns,
		   uint64_t now_ns)
{
	/* A restart closes all connections at once, and must count once. */
	if (age_ns < MIN_AGE_NS || spell->since_ns < estimate->sampled_ns)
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

void estimate_note_close(struct estimate *estimate, const struct idle_spell *spell, uint64_t now_ns)
{
	if (now_ns > spell->since_ns)
		sample(estimate, spell, now_ns - spell->since_ns, now_ns);
}

/* We are closing it ourselves. If our own timeout is under 2 T, no other sample could raise T. */
void estimate_note_survival(struct estimate *estimate, const struct idle_spell *spell,
			    uint64_t now_ns)
{
	if (now_ns - spell->since_ns > estimate->timeout_ns)
		sample(estimate, spell, FIN_NEVER, now_ns);
}

/* From when a request could meet the FIN of a peer that closes after @timeout_ns. */
uint64_t spell_risky_from(const struct idle_spell *spell, uint64_t timeout_ns)
{
	uint64_t safe_ns = timeout_ns / 5 * 4;

	if (timeout_ns == FIN_NEVER)
		return FIN_NEVER;
	return spell->since_ns + (safe_ns > spell->rtt_ns ? safe_ns - spell->rtt_ns : 0);
}

/* Whether the connection should not be used now. That holds until *until_ns, or T changes. */
bool estimate_forbids(struct estimate *estimate, struct idle_spell *spell, uint64_t now_ns,
		      uint64_t *until_ns)
{
	*until_ns = spell->outlived ? FIN_NEVER : spell_risky_from(spell, estimate->timeout_ns);
	if (now_ns < *until_ns)
		return false;
	*until_ns = spell->since_ns + 2 * estimate->timeout_ns;
	if (now_ns < *until_ns)
		return true;
	*until_ns = FIN_NEVER;
	spell->outlived = true;
	sample(estimate, spell, FIN_NEVER, now_ns);
	return false;
}
