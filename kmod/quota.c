// SPDX-License-Identifier: GPL-2.0
/*
 * The limit on each user's slots. A watch can pin a closed socket until the next sweep, which
 * RLIMIT_NOFILE does not count.
 */
#include <linux/moduleparam.h>

#include "internal.h"

static unsigned int max_user_slots = FINWATCH_MAX_SLOTS;
module_param(max_user_slots, uint, 0644);
MODULE_PARM_DESC(max_user_slots, "Most slots in all the tables of one user");

static DEFINE_MUTEX(charges_mutex);
static DEFINE_XARRAY(charges); /* The number of slots in use, indexed by uid. */

static unsigned long charged(kuid_t user)
{
	lockdep_assert_held(&charges_mutex);
	return xa_to_value(xa_load(&charges, __kuid_val(user)));
}

static int set_charge(kuid_t user, unsigned long slots)
{
	void *entry = slots ? xa_mk_value(slots) : NULL;

	return xa_err(xa_store(&charges, __kuid_val(user), entry, GFP_KERNEL));
}

int finwatch_charge(kuid_t user, u32 slots)
{
	unsigned long total;
	int err = -EDQUOT;

	mutex_lock(&charges_mutex);
	total = charged(user) + slots;
	if (total <= min_t(unsigned long, READ_ONCE(max_user_slots), INT_MAX))
		err = set_charge(user, total);
	mutex_unlock(&charges_mutex);
	return err;
}

/* Cannot fail: the user's entry exists. */
void finwatch_uncharge(kuid_t user, u32 slots)
{
	mutex_lock(&charges_mutex);
	set_charge(user, charged(user) - slots);
	mutex_unlock(&charges_mutex);
}
