// SPDX-License-Identifier: GPL-2.0
/* Learning a peer's idle timeout, on a clock of our own. */
#include <kselftest_harness.h>

#include "pool/estimate.h"
#include "support.h"

#define MAX_CONNS 64

/* A client that makes one request at a time, most recently used first, and never retries. */
static struct sim {
	struct estimate estimate;
	uint64_t now_ns, rtt_ns;
	/* The timeouts of two backends, which take connections alternately. */
	uint64_t timeouts_ns[2];
	uint64_t lag_ns; /* The loop sees a FIN up to this late. */
	struct sim_conn {
		struct idle_period period;
		const uint64_t *timeout_ns;
	} conns[MAX_CONNS];
	int nr_conns, opened, failed;
} sim;

FIXTURE(estimate){};

FIXTURE_SETUP(estimate)
{
	sim = (struct sim){ .now_ns = FIN_SEC(1), .rtt_ns = FIN_US(100) };
	estimate_init(&sim.estimate);
}

FIXTURE_TEARDOWN(estimate)
{
}

static void set_timeout(uint64_t timeout_ns)
{
	sim.timeouts_ns[0] = sim.timeouts_ns[1] = timeout_ns;
}

static struct sim_conn take(int index)
{
	struct sim_conn conn = sim.conns[index];

	memmove(&sim.conns[index], &sim.conns[index + 1], (--sim.nr_conns - index) * sizeof(conn));
	return conn;
}

/* The backend's timer starts half a round trip before ours, and its FIN takes as long to come. */
static void advance(uint64_t span_ns)
{
	uint64_t until_ns;

	sim.now_ns += span_ns;
	for (int i = 0; i < sim.nr_conns; i++) {
		struct sim_conn *conn = &sim.conns[i];
		uint64_t fin_ns = conn->period.since_ns + *conn->timeout_ns;
		uint64_t seen_ns = fin_ns + random_below(sim.lag_ns + 1);

		estimate_forbids(&sim.estimate, &conn->period,
				 fin_ns < sim.now_ns ? fin_ns : sim.now_ns, &until_ns);
		if (fin_ns > sim.now_ns)
			continue;
		estimate_note_close(&sim.estimate, &conn->period,
				    seen_ns < sim.now_ns ? seen_ns : sim.now_ns);
		take(i--);
	}
}

static void request(void)
{
	struct sim_conn conn = { .timeout_ns = &sim.timeouts_ns[sim.opened % 2] };
	int index = sim.nr_conns;
	uint64_t until_ns;

	while (index-- &&
	       estimate_forbids(&sim.estimate, &sim.conns[index].period, sim.now_ns, &until_ns))
		continue;
	if (index < 0) {
		sim.opened++;
	} else {
		conn = take(index);
		if (sim.now_ns + sim.rtt_ns >= conn.period.since_ns + *conn.timeout_ns) {
			sim.failed++;
			return;
		}
	}
	advance(sim.rtt_ns);
	conn.period = (struct idle_period){ sim.now_ns, sim.rtt_ns, false };
	if (sim.nr_conns == MAX_CONNS)
		take(0);
	sim.conns[sim.nr_conns++] = conn;
}

/* Requests half to one and a half times @mean_gap_ns apart. Counts afresh. */
static void run(int requests, uint64_t mean_gap_ns)
{
	sim.failed = 0;
	sim.opened %= 2;
	while (requests--) {
		advance(mean_gap_ns / 2 + random_below(mean_gap_ns));
		request();
	}
}

static void close_after(uint64_t age_ns)
{
	struct idle_period period = { .since_ns = sim.now_ns };

	estimate_note_close(&sim.estimate, &period, sim.now_ns += age_ns);
}

TEST_F(estimate, it_is_the_least_of_the_last_eight_once_there_are_three)
{
	close_after(FIN_MS(30));
	close_after(FIN_MS(10));
	close_after(FIN_US(999));
	EXPECT_EQ(FIN_NEVER, sim.estimate.timeout_ns);
	for (int i = 0; i < 7; i++) {
		close_after(FIN_MS(20));
		EXPECT_EQ(FIN_MS(10), sim.estimate.timeout_ns);
	}
	close_after(FIN_MS(40));
	EXPECT_EQ(FIN_MS(20), sim.estimate.timeout_ns);
}

TEST_F(estimate, the_forbidden_ages_run_from_08_less_a_round_trip_to_2)
{
	struct idle_period period = { .rtt_ns = FIN_MS(1) };
	uint64_t until_ns;

	for (int i = 0; i < 3; i++)
		close_after(FIN_MS(10));
	period.since_ns = sim.now_ns;
	EXPECT_FALSE(
		estimate_forbids(&sim.estimate, &period, sim.now_ns + FIN_MS(7) - 1, &until_ns));
	EXPECT_EQ(sim.now_ns + FIN_MS(7), until_ns);
	EXPECT_TRUE(estimate_forbids(&sim.estimate, &period, until_ns, &until_ns));
	EXPECT_EQ(sim.now_ns + FIN_MS(20), until_ns);
	EXPECT_FALSE(estimate_forbids(&sim.estimate, &period, until_ns, &until_ns));
	EXPECT_TRUE(until_ns == FIN_NEVER && estimate_is_doubted(&sim.estimate));
}

TEST_F(estimate, a_restart_that_closes_a_hundred_counts_once)
{
	for (int i = 0; i < 100; i++)
		estimate_note_close(&sim.estimate,
				    &(struct idle_period){ .since_ns = sim.now_ns + i },
				    sim.now_ns + FIN_MS(3));
	EXPECT_TRUE(sim.estimate.weight == 1 && sim.estimate.timeout_ns == FIN_NEVER);
}

TEST_F(estimate, restarts_mislead_it_only_until_connections_outlive_it)
{
	set_timeout(FIN_SEC(1000));
	for (int i = 0; i < 3; i++)
		close_after(FIN_MS(10));
	run(200, FIN_MS(15));
	EXPECT_EQ(FIN_NEVER, sim.estimate.timeout_ns);
	run(1000, FIN_MS(15));
	EXPECT_TRUE(sim.opened <= 1 && !sim.failed);
}

TEST_F(estimate, it_follows_a_timeout_that_shrinks_and_one_that_grows)
{
	static const uint64_t timeouts_ms[] = { 100, 20, 30, 200 };

	sim.rtt_ns = FIN_MS(1);
	for (size_t i = 0; i < ARRAY_SIZE(timeouts_ms); i++) {
		set_timeout(FIN_MS(timeouts_ms[i]));
		run(100, FIN_MS(timeouts_ms[i]));
		EXPECT_LE(sim.failed, 3);
		run(1000, FIN_MS(timeouts_ms[i]));
		EXPECT_EQ(FIN_MS(timeouts_ms[i]), sim.estimate.timeout_ns);
		EXPECT_TRUE(!sim.failed && sim.opened < 900);
	}
}

TEST_F(estimate, two_backends_behind_one_address_are_both_kept_clear_of)
{
	sim.rtt_ns = FIN_MS(1);
	sim.timeouts_ns[0] = FIN_MS(20);
	sim.timeouts_ns[1] = FIN_MS(28);
	run(100, FIN_MS(22));
	run(1000, FIN_MS(22));
	EXPECT_LE(sim.failed, 2);
}

TEST_F(estimate, a_busy_loop_that_sees_fins_late_is_still_safe)
{
	set_timeout(FIN_MS(20));
	sim.rtt_ns = FIN_MS(1);
	sim.lag_ns = FIN_MS(10);
	run(100, FIN_MS(20));
	run(1000, FIN_MS(20));
	EXPECT_LE(sim.failed, 2);
}

TEST_F(estimate, a_timeout_of_5_ms_with_a_round_trip_of_2_is_safe_and_still_reuses)
{
	set_timeout(FIN_MS(5));
	sim.rtt_ns = FIN_MS(2);
	run(200, FIN_MS(5));
	run(1000, FIN_MS(3));
	EXPECT_TRUE(!sim.failed && sim.opened < 950);
}

static void survive(uint64_t age_ns)
{
	struct idle_period period = { .since_ns = sim.now_ns };

	estimate_note_survival(&sim.estimate, &period, sim.now_ns += age_ns);
}

TEST_F(estimate, it_takes_as_many_survivals_beyond_it_in_a_row_as_it_has_samples)
{
	for (int i = 0; i < 4; i++)
		close_after(FIN_SEC(40));
	for (int i = 0; i < 3; i++)
		survive(FIN_SEC(60));
	close_after(FIN_SEC(40));
	for (int i = 0; i < 5; i++) {
		survive(FIN_SEC(39));
		EXPECT_EQ(FIN_SEC(40), sim.estimate.timeout_ns);
		survive(FIN_SEC(60));
	}
	EXPECT_EQ(FIN_NEVER, sim.estimate.timeout_ns);
}

TEST_F(estimate, one_close_restores_it_only_if_it_had_many_samples)
{
	for (int samples = 3; samples <= ESTIMATE_SAMPLES; samples += 5) {
		estimate_init(&sim.estimate);
		for (int i = 0; i < samples; i++)
			close_after(FIN_SEC(1));
		for (int i = 0; i < samples; i++)
			survive(FIN_SEC(2));
		close_after(FIN_SEC(3));
		EXPECT_EQ(samples == 3 ? FIN_NEVER : FIN_SEC(3), sim.estimate.timeout_ns);
	}
}

TEST_HARNESS_MAIN
