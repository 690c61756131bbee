// SPDX-License-Identifier: MIT
/*
 * Read a time as digits of WHEEL_BITS bits. An alarm's level is the highest digit in which it
 * differs from base_ns, and its slot is its own value of that digit. So the lowest used slot of
 * the lowest used level holds the next alarm, and a slot of level 0 holds the alarms of one
 * nanosecond, in the order they were set. Moving base_ns into a slot disturbs no other, and
 * spreads its alarms over the levels below. Most are timeouts that are cleared long before then.
 *
 * An alarm that is postponed stays in its old slot until that is reached, because unlinking it would
 * touch its two neighbours, which are seldom in the CPU's cache.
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
	return &wheel->slots[at.level * WHEEL_SLOTS + at.slot];
}

static struct alarm *to_alarm(struct list *link)
{
	return container_of(link, struct alarm, link);
}

/* Then both of its neighbours are the slot itself. */
static bool is_alone_in_slot(const struct alarm *alarm)
{
	return alarm->link.next == alarm->link.prev;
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
	struct list *next = &slot->alarms;

	if (list_empty(&slot->alarms) || alarm->due_ns < slot->earliest_ns)
		slot->earliest_ns = alarm->due_ns;
	while (!at.level && next->prev != &slot->alarms &&
	       to_alarm(next->prev)->order > alarm->order)
		next = next->prev;
	list_append(next, &alarm->link);
	wheel->slots_used[at.level] |= UINT64_C(1) << at.slot;
	wheel->levels_used |= 1U << at.level;
}

void wheel_init(struct wheel *wheel, uint64_t now_ns)
{
	*wheel = (struct wheel){ .base_ns = now_ns };
	for (int i = 0; i < WHEEL_LEVELS * WHEEL_SLOTS; i++)
		list_init(&wheel->slots[i].alarms);
}

void wheel_clear(struct wheel *wheel, struct alarm *alarm)
{
	if (alarm_is_set(alarm) && is_alone_in_slot(alarm)) {
		size_t i = container_of(alarm->link.next, struct wheel_slot, alarms) - wheel->slots;

		mark_unused(wheel, (struct position){ i / WHEEL_SLOTS, i % WHEEL_SLOTS });
	}
	list_remove(&alarm->link);
}

/* Set or move an alarm. UINT64_MAX clears it. */
void wheel_set(struct wheel *wheel, struct alarm *alarm, uint64_t due_ns)
{
	if (due_ns == UINT64_MAX) {
		wheel_clear(wheel, alarm);
		return;
	}
	alarm->order = wheel->nr_set++;
	if (alarm_is_set(alarm) && !is_alone_in_slot(alarm) && due_ns > alarm->due_ns) {
		alarm->due_ns = due_ns;
		return;
	}
	wheel_clear(wheel, alarm);
	alarm->due_ns = due_ns > wheel->base_ns ? due_ns : wheel->base_ns;
	place(wheel, alarm);
}

/* No alarm is due before the time returned, though after a change none need be due at it. */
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
			struct alarm *alarm = to_alarm(slot->alarms.next);

			wheel_clear(wheel, alarm);
			if (alarm->due_ns == slot->earliest_ns)
				return alarm;
			place(wheel, alarm);
			continue;
		}
		wheel->base_ns = slot->earliest_ns;
		mark_unused(wheel, at);
		while (!list_empty(&slot->alarms))
			place(wheel, to_alarm(list_pop(&slot->alarms)));
	}
	return NULL;
}
