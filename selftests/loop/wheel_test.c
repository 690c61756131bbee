// SPDX-License-Identifier: GPL-2.0
/* The timing wheel against a plain array, on a clock of our own. */
#include <kselftest_harness.h>

#include "loop/wheel.h"
#include "support.h"

#define ALARMS 200

static struct wheel wheel;
static struct alarm alarms[ALARMS];
static struct {
	uint64_t due_ns; /* 0 if clear */
	int set_at_step;
} model[ALARMS];

/* From nanoseconds to years, with many ties. */
static uint64_t random_span(void)
{
	return (uint64_t)random_below(8) << random_below(random_below(8) ? 20 : 48);
}

static int model_first(void)
{
	int first = -1;

	for (int i = 0; i < ALARMS; i++) {
		if (model[i].due_ns && (first < 0 || model[i].due_ns < model[first].due_ns ||
					(model[i].due_ns == model[first].due_ns &&
					 model[i].set_at_step < model[first].set_at_step)))
			first = i;
	}
	return first;
}

static int pop_all_due(uint64_t now_ns)
{
	int popped = 0, first;

	for (; (first = model_first()) >= 0 && model[first].due_ns <= now_ns; popped++) {
		CHECK(wheel_pop(&wheel, now_ns) == &alarms[first]);
		model[first].due_ns = 0;
	}
	CHECK(!wheel_pop(&wheel, now_ns));
	CHECK(wheel_next(&wheel) > now_ns);
	CHECK(first < 0 ? wheel_next(&wheel) == UINT64_MAX :
			  wheel_next(&wheel) <= model[first].due_ns);
	return popped;
}

TEST(alarms_come_out_by_time_and_then_in_the_order_set)
{
	uint64_t now_ns = 1;
	int popped = 0;

	wheel_init(&wheel, now_ns);
	for (int i = 0; i < ALARMS; i++)
		alarm_init(&alarms[i], NULL);

	for (int step = 0; step < rounds(200000); step++) {
		int i = random_below(ALARMS), action = random_below(10);

		if (action < 7) {
			model[i].due_ns = now_ns + random_span();
			model[i].set_at_step = step;
			wheel_set(&wheel, &alarms[i], model[i].due_ns);
		} else if (action < 9) {
			model[i].due_ns = 0;
			wheel_clear(&wheel, &alarms[i]);
		} else {
			now_ns += random_span();
			popped += pop_all_due(now_ns);
		}
	}
	EXPECT_GT(popped, rounds(50000));
}

TEST_HARNESS_MAIN
