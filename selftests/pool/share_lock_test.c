// SPDX-License-Identifier: GPL-2.0
/* What a loop has read of a share without its lock may have changed by the time it has the lock. */
#include "pool/pool.h"

#include "nodes.h"

static struct caller first, rival;
static int locks_until_rival;

int __real_pthread_mutex_lock(pthread_mutex_t *mutex);

/* The other loop makes a whole acquire, as its thread could while this one waits for the lock. */
int __wrap_pthread_mutex_lock(pthread_mutex_t *mutex)
{
	if (locks_until_rival && mutex == &share->lock && !--locks_until_rival) {
		start(&rival, 1, 0);
		for (int i = 0; i < 4; i++)
			MUST(fin_loop_run(nodes[1].loop, FIN_RUN_NOWAIT));
	}
	return __real_pthread_mutex_lock(mutex);
}

TEST_F(pool, only_one_of_two_loops_gets_the_last_slot_wherever_they_interleave)
{
	int nth = 0;

	for (;;) {
		OPEN_NODES(2, 0, 1);
		nodes[1].is_stalled = true;
		locks_until_rival = ++nth;
		start(&first, 0, 0);
		run_nodes(4);
		if (locks_until_rival)
			break;
		nodes[1].is_stalled = false;
		RUN_NODES_UNTIL(first.lease || rival.lease);
		run_nodes(4);
		ASSERT_EQ(1, count_peers());
		close_node(&nodes[0]);
		close_node(&nodes[1]);
		fin_pool_share_free(share);
	}
	locks_until_rival = 0;
	EXPECT_LT(1, nth);
}

TEST_HARNESS_MAIN
