// SPDX-License-Identifier: MIT
#include "util/spin.h"
#include "util/macros.h"

/* The CPU time of a sleep and a wake-up. It is about half this if no CPU goes idle for it. */
#define SLEEP_COST_NS FIN_US(8)

/* What the account can hold, and what it gets for a new try. */
#define FULL_NS FIN_US(250)
#define TRY_NS	FIN_US(40)

/* In the end, tries that keep failing add about 20 ns to a sleep. */
#define FIRST_SLEEPS  64
#define MAX_DOUBLINGS 6

static void settle(struct spin *spin, uint64_t earned_ns)
{
	spin->spent_ns +=
		(int64_t)(min_time(spin->now_ns, spin->ends_ns) - spin->began_ns - earned_ns);
	spin->began_ns = 0;
	if (spin->spent_ns <= 0) {
		spin->spent_ns = 0;
		spin->nr_failures = 0;
	} else if (spin->spent_ns >= (int64_t)FULL_NS) {
		spin->spent_ns = FULL_NS - TRY_NS;
		spin->sleeps_to_wait = FIRST_SLEEPS << min_size(spin->nr_failures++, MAX_DOUBLINGS);
	}
}

/* The thread has nothing to do. Returns whether it should look again, and not sleep. */
bool spin_goes_on(struct spin *spin)
{
	if (!spin->ends_ns)
		return false;
	spin->now_ns = spin_now();
	if (spin->now_ns < spin->ends_ns) {
		spin->began_ns = spin->began_ns ?: spin->now_ns;
		return true;
	}
	if (spin->began_ns)
		settle(spin, 0);
	spin->ends_ns = 0;
	return false;
}

/*
 * What the thread was waiting for has come. If that needed no wait at all, the other thread was awake,
 * which is what the spins before have bought.
 */
void spin_succeeded(struct spin *spin, bool expects_more)
{
	if (spin->began_ns || (spin->spent_ns && spin_goes_on(spin)))
		settle(spin, SLEEP_COST_NS);
	if (!expects_more)
		spin->ends_ns = 0;
}
