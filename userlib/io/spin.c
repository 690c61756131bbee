// SPDX-License-Identifier: MIT
#include "io/spin.h"
#include "util/macros.h"

#define FULL_NS FIN_US(250)
/* A new try has enough to wake both threads and see them meet. */
#define TRY_NS FIN_US(80)

/* At the most, tries that keep failing add about 20 ns to a sleep. */
#define FIRST_SLEEPS  64
#define MAX_DOUBLINGS 6

#define load(field)	    atomic_load_explicit(&(field), memory_order_relaxed)
#define store(field, value) atomic_store_explicit(&(field), value, memory_order_relaxed)

/* Ask this once for each sleep that a spin could save. */
bool spin_is_allowed(struct spin_account *account)
{
	uint32_t sleeps = load(account->sleeps_to_wait);

	if (sleeps)
		store(account->sleeps_to_wait, sleeps - 1);
	return !sleeps;
}

/* While the account stays full this writes nothing, so both threads keep it in their caches. */
void spin_ended(struct spin_account *account, uint64_t spun_ns, bool has_saved_sleep)
{
	int64_t before_ns = load(account->spent_ns);
	int64_t spent_ns = before_ns + (int64_t)(spun_ns - (has_saved_sleep ? SLEEP_COST_NS : 0));
	uint32_t nr_failures = load(account->nr_failures);

	if (spent_ns >= (int64_t)FULL_NS) {
		store(account->sleeps_to_wait,
		      FIRST_SLEEPS << min_size(nr_failures, MAX_DOUBLINGS));
		store(account->nr_failures, nr_failures + 1);
		store(account->spent_ns, FULL_NS - TRY_NS);
	} else if (spent_ns > 0) {
		store(account->spent_ns, spent_ns);
	} else if (before_ns) {
		store(account->spent_ns, 0);
		store(account->nr_failures, 0);
	}
}
