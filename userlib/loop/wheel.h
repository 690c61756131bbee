/* SPDX-License-Identifier: MIT */
/* A hierarchical timing wheel, exact to the nanosecond. Adding and removing take constant time. */
#ifndef LOOP_WHEEL_H
#define LOOP_WHEEL_H

#include <stdint.h>

#include "util/list.h"

#define WHEEL_BITS   6
#define WHEEL_SLOTS  (1 << WHEEL_BITS)
#define WHEEL_LEVELS ((64 + WHEEL_BITS - 1) / WHEEL_BITS)

struct alarm {
	struct list link;
	uint64_t due_ns;
	uint64_t order; /* Of alarms that are due together, the lowest was set first. */
	void (*fire)(struct alarm *alarm);
};

struct wheel_slot {
	struct list alarms;
	uint64_t earliest_ns; /* a lower bound: removing an alarm does not raise it */
};

struct wheel {
	uint64_t base_ns; /* no alarm is due before it */
	uint64_t nr_set;
	uint32_t levels_used;
	uint64_t slots_used[WHEEL_LEVELS];
	struct wheel_slot slots[WHEEL_LEVELS * WHEEL_SLOTS];
};

static inline void alarm_init(struct alarm *alarm, void (*fire)(struct alarm *alarm))
{
	list_init(&alarm->link);
	alarm->fire = fire;
}

static inline bool alarm_is_set(const struct alarm *alarm)
{
	return !list_empty(&alarm->link);
}

void wheel_init(struct wheel *wheel, uint64_t now_ns);
void wheel_set(struct wheel *wheel, struct alarm *alarm, uint64_t due_ns);
void wheel_clear(struct wheel *wheel, struct alarm *alarm);
uint64_t wheel_next(struct wheel *wheel);
struct alarm *wheel_pop(struct wheel *wheel, uint64_t now_ns);

#endif
