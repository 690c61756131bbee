// SPDX-License-Identifier: GPL-2.0
/* Operations and handles of another library. */
#include <kselftest_harness.h>

#include "rig.h"

RIG_FIXTURE(extend);

static struct outcome aborted;

static void note_abort(void *ctx, ssize_t reason)
{
	record(&aborted, reason);
}

static const struct fin_op_type op_type = { sizeof(op_type), "foreign", note_abort, record };

TEST_F(extend, an_operation_takes_one_abort_and_ends_once_from_the_loop)
{
	fin_op op = MUST(fin_op_new(loop, &op_type, &waited));

	EXPECT_EQ(&waited, fin_op_ctx(loop, op, &op_type));
	EXPECT_EQ(NULL, fin_op_ctx(loop, op, &(struct fin_op_type){ 0 }));
	fin_op_deadline(loop, op, 0);
	RUN_UNTIL(aborted.calls);
	fin_op_cancel(loop, op);
	EXPECT_EQ(1, aborted.calls);
	EXPECT_EQ(-ETIME, aborted.result);
	fin_op_finish(loop, op, 7);
	fin_op_finish(loop, op, 8);
	EXPECT_EQ(0, waited.calls);
	EXPECT_EQ(NULL, fin_op_ctx(loop, op, &op_type));
	EXPECT_EQ(7, AWAIT(op));
}

TEST_F(extend, another_kind_of_operation_cannot_be_finished)
{
	fin_op op = fin_immediate(loop, record, &waited);

	fin_op_finish(loop, op, 7);
	EXPECT_EQ(0, AWAIT(op));
}

static struct outcome destroyed;

static void note_destroy(void *data)
{
	record(&destroyed, ((struct outcome *)data)->calls);
}

TEST_F(extend, a_held_handle_stops_at_once_and_goes_when_put)
{
	static const struct fin_handle_type type = {
		.size = sizeof(type),
		.name = "foreign",
		.data_size = sizeof(struct outcome),
		.stop = count_call,
		.destroy = note_destroy,
	};
	void *handle;

	MUST(fin_handle_new(loop, &handle, &type));
	fin_handle_hold(handle);
	fin_close(handle);
	run_iterations(2);
	EXPECT_EQ(1, ((struct outcome *)fin_handle_data(handle))->calls);
	EXPECT_EQ(0, destroyed.calls);
	fin_handle_put(handle);
	RUN_UNTIL(destroyed.calls);
	EXPECT_EQ(1, destroyed.result);
}

TEST_HARNESS_MAIN
