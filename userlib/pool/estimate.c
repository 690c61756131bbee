// SPDX-License-Identifier: MIT
/*
 * Each time that the peer closes an idle connection, the connection's idle time is a sample. Once
 * there are three, the estimate T is the least of the last eight. An estimate that is too low only
 * costs a connection, while one that is too high can cost a request.
 *
 * A connection that has been idle for between 0.8 T, less a round trip, and 2 T is not used. It stays
 * open if there is room, so that the peer's close gives the next sample.
 *
 * A restart gives a sample too, so T can be false. Then connections survive: they are still open
 * when they reach 2 T, or when the pool closes them, as it must at a limit. It takes as many
 * survivals in a row to overrule T as there are samples behind it:
 *
 *   - Survivals beyond T show that it is false, and it is dropped.
 *   - Shorter ones say nothing of T, but they clear the ages that they reached for use.
 *
 * No request is risked to find that out. It would reach the peer a round trip later than the age at
 * which it was sent, so a probe leaves the connection open for that much longer instead.
 */
#include "pool/estimate.h"
#include "util/clock.h"

#define MIN_SAMPLES 3
#define MIN_AGE_NS  FIN_MS(1) /* A peer that closes sooner keeps no connection alive at all. */
#define JITTER_NS   FIN_MS(2) /* How far the closes of a punctual peer stray from T. */

static void forget_samples(struct estimate *estimate)
{
	for (int i = 0; i < ESTIMATE_SAMPLES; i++)
		estimate->ages_ns[i] = FIN_NEVER;
	estimate->timeout_ns = FIN_NEVER;
	estimate->doubt = (struct doubt){ 0 };
	/* Some weight stays, so that a peer whose timeout varies is soon believed again. */
	estimate->weight /= 2;
}

void estimate_init(struct estimate *estimate)
{
	*estimate = (struct estimate){ 0 };
	forget_samples(estimate);
}

/* One event, such as a restart of the peer or a burst of acquires, ends many periods at once. */
static bool count_period(struct estimate *estimate, struct tally *tally,
			 const struct idle_period *period, uint64_t now_ns)
{
	if (period->since_ns < tally->last_ns)
		return false;
	tally->count++;
	tally->last_ns = now_ns;
	estimate->changed_ns = now_ns;
	return true;
}

static void end_doubt(struct estimate *estimate, uint64_t now_ns)
{
	if (estimate_is_doubted(estimate))
		estimate->changed_ns = now_ns;
	estimate->doubt = (struct doubt){ 0 };
}

void estimate_note_close(struct estimate *estimate, const struct idle_period *period,
			 uint64_t now_ns)
{
	if (now_ns < period->since_ns + MIN_AGE_NS)
		return;
	end_doubt(estimate, now_ns);
	if (!count_period(estimate, &estimate->samples, period, now_ns))
		return;
	estimate->ages_ns[estimate->samples.count % ESTIMATE_SAMPLES] = now_ns - period->since_ns;
	estimate->weight += estimate->weight < ESTIMATE_SAMPLES;
	if (estimate->weight < MIN_SAMPLES)
		return;
	estimate->timeout_ns = FIN_NEVER;
	for (int i = 0; i < ESTIMATE_SAMPLES; i++)
		estimate->timeout_ns = min_time(estimate->timeout_ns, estimate->ages_ns[i]);
}

/* The time from which a request could cross the FIN of a peer that closes after @timeout_ns. */
uint64_t period_risky_from(const struct idle_period *period, uint64_t timeout_ns)
{
	uint64_t safe_ns = timeout_ns / 5 * 4;

	if (timeout_ns == FIN_NEVER)
		return FIN_NEVER;
	return period->since_ns + (safe_ns > period->rtt_ns ? safe_ns - period->rtt_ns : 0);
}

static bool is_risky(const struct estimate *estimate, const struct idle_period *period,
		     uint64_t now_ns)
{
	return !period->outlived && now_ns >= period_risky_from(period, estimate->timeout_ns);
}

static bool is_beyond(const struct estimate *estimate, const struct idle_period *period,
		      uint64_t now_ns)
{
	return now_ns - period->since_ns >=
	       estimate->timeout_ns + min_time(JITTER_NS, estimate->timeout_ns);
}

/* The connection is still open, and the peer's close is no longer waited for. */
void estimate_note_survival(struct estimate *estimate, const struct idle_period *period,
			    uint64_t now_ns)
{
	uint64_t reached_ns = min_time(now_ns - period->since_ns, estimate->timeout_ns);
	uint64_t margin_ns = period->rtt_ns + JITTER_NS;
	struct doubt *doubt = &estimate->doubt;

	if (!is_risky(estimate, period, now_ns))
		return;
	count_period(estimate, &doubt->survivals, period, now_ns);
	if (is_beyond(estimate, period, now_ns))
		count_period(estimate, &doubt->outlivals, period, now_ns);
	if (doubt->outlivals.count >= estimate->weight) {
		forget_samples(estimate);
	} else if (doubt->survivals.count >= estimate->weight &&
		   reached_ns > doubt->cleared_ns + margin_ns) {
		doubt->cleared_ns = reached_ns - margin_ns;
		estimate->changed_ns = now_ns;
	}
}

/* The lease that ended @period has been discarded. If its age was risky, it may have met a close. */
void estimate_note_discard(struct estimate *estimate, const struct idle_period *period,
			   uint64_t leased_ns)
{
	if (is_risky(estimate, period, leased_ns))
		end_doubt(estimate, leased_ns);
}

/*
 * How much longer to leave a connection open whose slot is needed, or 0. After that time, its
 * survival either clears its present age or is beyond the estimate.
 */
uint64_t estimate_probe_time(const struct estimate *estimate, const struct idle_period *period,
			     uint64_t now_ns)
{
	const struct tally *survivals = &estimate->doubt.survivals;

	if (!is_risky(estimate, period, now_ns) || is_beyond(estimate, period, now_ns) ||
	    survivals->count + (period->since_ns >= survivals->last_ns) < estimate->weight)
		return 0;
	return period->rtt_ns + 2 * JITTER_NS;
}

/* Whether the period has just lasted twice the estimate. Only then does the next call change that. */
bool estimate_is_outlived(const struct estimate *estimate, const struct idle_period *period,
			  uint64_t now_ns)
{
	return !period->outlived && estimate->timeout_ns != FIN_NEVER &&
	       now_ns >= period->since_ns + 2 * estimate->timeout_ns;
}

/* Whether the connection should not be used now. That holds until *until_ns, or changed_ns moves. */
bool estimate_forbids(struct estimate *estimate, struct idle_period *period, uint64_t now_ns,
		      uint64_t *until_ns)
{
	*until_ns = period->outlived ? FIN_NEVER : period_risky_from(period, estimate->timeout_ns);
	if (*until_ns < period->since_ns + estimate->doubt.cleared_ns)
		*until_ns = period->since_ns + estimate->doubt.cleared_ns;
	if (now_ns < *until_ns)
		return false;
	*until_ns = period->since_ns + 2 * estimate->timeout_ns;
	if (now_ns < *until_ns)
		return true;
	*until_ns = FIN_NEVER;
	estimate_note_survival(estimate, period, now_ns);
	period->outlived = true;
	return false;
}
