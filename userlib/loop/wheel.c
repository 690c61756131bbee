// SPDX-License-Identifier: MIT
/*
 * Read a time as digits of WHEEL_BITS bits. An alarm's level is the highest digit in which it
 * differs from base_ns, and its slot is its own value of that digit. So the lowest used slot of
 * the lowest used level holds the next alarm, and alarms due at the same time share a slot, in the
 * order they were set. Moving base_ns into that slot disturbs no other, and spreads its alarms over
 * the levels below. Most alarms are timeouts that are cleared long before then.
 */
#include "loop/wheel.h"

struct position {
	unsigned int level;
	unsigned int slot;
};

static struct position position_of(const struct wheel *wheel, uint64_t due_ns)
{
	unsigned int level = (63 - __builtin_clzll((due_ns ^ wheel->base_ns) | 1)) / WHEEL_BITS;

	return (struct position){ level, (due_ns >> (level * WHEEL_BITS)) % WHEEL_SLOTS };
}

static struct position first_used(const struct wheel *wheel)
{
	unsigned int level = __builtin_ctz(wheel->levels_used);

	return (struct position){ level, __builtin_ctzll(wheel->slots_used[level]) };
}

static struct wheel_slot *slot_at(struct wheel *wheel, struct position at)
{
	return &wheel->slots[at.level][at.slot];
}

static void mark_unused(struct wheel *wheel, struct position at)
{
	wheel->slots_used[at.level] &= ~(UINT64_C(1) << at.slot);
	if (!wheel->slots_used[at.level])
		wheel->levels_used &= ~(1U << at.level);
}

static void place(struct wheel *wheel, struct alarm *alarm)
{
	struct position at = position_of(wheel, alarm->due_ns);
	struct wheel_slot *slot = slot_at(wheel, at);

	if (list_empty(&slot->alarms) || alarm->due_ns < slot->earliest_ns)
		slot->earliest_ns = alarm->due_ns;
	list_append(&slot->alarms, &alarm->link);
	wheel->slots_used[at.level] |= UINT64_C(1) << at.slot;
	wheel->levels_used |= 1U << at.level;
}

void wheel_init(struct wheel *wheel, uint64_t now_ns)
{
	*wheel = (struct wheel){ .base_ns = now_ns };
	for (int level = 0; level < WHEEL_LEVELS; level++) {
		for (int slot = 0; slot < WHEEL_SLOTS; slot++)
			list_init(&wheel->slots[level][slot].alarms);
	}
}

void wheel_clear(struct wheel *wheel, struct alarm *alarm)
{
	struct position at;

	if (!alarm_is_set(alarm))
		return;
	at = position_of(wheel, alarm->due_ns);
	list_remove(&alarm->link);
	if (list_empty(&slot_at(wheel, at)->alarms))
		mark_unused(wheel, at);
}

/* Set or move an alarm. UINT64_MAX clears it. */
void wheel_set(struct wheel *wheel, struct alarm *alarm, uint64_t due_ns)
{
	wheel_clear(wheel, alarm);
	if (due_ns == UINT64_MAX)
		return;
	alarm->due_ns = due_ns > wheel->base_ns ? due_ns : wheel->base_ns;
	place(wheel, alarm);
}

/* No alarm is due before the time returned, though after a clear none need be due at it. */
uint64_t wheel_next(struct wheel *wheel)
{
	return wheel->levels_used ? slot_at(wheel, first_used(wheel))->earliest_ns : UINT64_MAX;
}

/* Remove and return the first alarm that is due at @now_ns, if there is one. */
struct alarm *wheel_pop(struct wheel *wheel, uint64_t now_ns)
{
	while (wheel_next(wheel) <= now_ns) {
		struct position at = first_used(wheel);
		struct wheel_slot *slot = slot_at(wheel, at);

		if (!at.level) {
			struct alarm *alarm = container_of(slot->alarms.next, struct alarm, link);

			wheel_clear(wheel, alarm);
			return alarm;
		}
		wheel->base_ns = slot->earliest_ns;
		mark_unused(wheel, at);
		while (!list_empty(&slot->alarms))
			place(wheel, container_of(list_pop(&slot->alarms), struct alarm, link));
	}
	return NULL;
}
