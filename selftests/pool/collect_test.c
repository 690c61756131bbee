// SPDX-License-Identifier: GPL-2.0
/* Collecting the metrics of a group or of one loop, and the program's own counters and gauges. */
#include <limits.h>
#include <semaphore.h>
#include <stdatomic.h>

#include <kselftest_harness.h>

#include "rig.h"

#define LOOPS 3

static struct member {
	struct fin_loop *loop;
	struct fin_pool *pool;
	struct fin_route *route;
	struct fin_counter *requests;
	struct fin_gauge *sessions;
} members[LOOPS];

static struct fin_group *group;
static struct fin_pool_opts pool_opts = { .size = sizeof(pool_opts), .name = "api" };
static char target[FIN_ADDR_TEXT_MAX];
static char text[1 << 17];
static sem_t reached, resume;

#define PATIENT FIN_OPTS(fin_metrics_opts, .wait_ns = FIN_NEVER)
#define HASTY	FIN_OPTS(fin_metrics_opts, .wait_ns = FIN_MS(5))

#define RUNNING "finloop_loops{state=\"running\"}"
#define STALLED "finloop_loops{state=\"stalled\"}"
#define STOPPED "finloop_loops{state=\"stopped\"}"
#define OPENED	"finloop_pool_opened_total{pool=\"api\"}"
#define LEASED	"finloop_pool_leased{pool=\"api\"}"
#define MISSING LLONG_MIN

static void set_up(void)
{
	struct fin_addr addr;

	rig_setup();
	own(peer_listen(&addr, "127.0.0.1:0"));
	fin_addr_format(&addr, target);
	sem_init(&reached, 0, 0);
	sem_init(&resume, 0, 0);
}

RIG_FIXTURE_WITH(collect, set_up);

static void wait_for(sem_t *semaphore)
{
	while (sem_wait(semaphore))
		continue;
}

static void keep_text(void *outcome, const char *result, ssize_t len)
{
	CHECK(len < 0 ? !result : len == (ssize_t)strlen(result) && len < (ssize_t)sizeof(text));
	strcpy(text, result ?: "");
	record(outcome, len);
}

static void scrape(const struct fin_metrics_opts *opts)
{
	MUST(AWAIT(fin_metrics_collect(loop, group, opts, keep_text, &waited)));
}

static long long value_in(const char *report, const char *series)
{
	char start[512];
	const char *line;

	snprintf(start, sizeof(start), "\n%s ", series);
	line = strstr(report, start);
	return line ? strtoll(line + strlen(start), NULL, 10) : MISSING;
}

static long long value(const char *series)
{
	return value_in(text, series);
}

static long long of_route(const char *name, const char *route, const char *key)
{
	char series[256];

	snprintf(series, sizeof(series),
		 "finloop_pool_route_%s{pool=\"api\",route=\"%s\",key=\"%s\"}", name, route, key);
	return value(series);
}

static void leased(void *ctx, struct fin_stream *stream, int error)
{
	MUST(error);
	sem_post(&reached);
}

/* Each member holds one lease, and has counted 10 requests and one session. */
static int start_member(void *ctx, struct fin_loop *its_loop, unsigned int index)
{
	struct member *member = &members[index];

	member->loop = its_loop;
	MUST(fin_pool_new(its_loop, &member->pool, &pool_opts));
	MUST(fin_pool_route(member->pool, &member->route, target, NULL));
	MUST(fin_pool_acquire(member->route, NULL, leased, NULL));
	MUST(fin_metrics_counter(its_loop, &member->requests, "requests_total", "Requests.", NULL));
	MUST(fin_metrics_gauge(its_loop, &member->sessions, "sessions", NULL, NULL));
	fin_counter_add(member->requests, 10);
	fin_gauge_add(member->sessions, 1);
	return 0;
}

static void start_group(void)
{
	MUST(fin_group_start(
		&group, FIN_OPTS(fin_group_opts, .start = start_member, .loops = LOOPS), NULL));
	for (int i = 0; i < LOOPS; i++)
		wait_for(&reached);
}

static void end_group(void)
{
	fin_group_stop(group);
	MUST(fin_group_join(group));
}

static void count_and_block(void *member)
{
	fin_counter_add(((struct member *)member)->requests, 5);
	sem_post(&reached);
	wait_for(&resume);
}

static void stall(unsigned int index)
{
	MUST(fin_group_post(group, index, count_and_block, &members[index]));
	wait_for(&reached);
}

static void stop_loop(void *member)
{
	fin_loop_stop(((struct member *)member)->loop);
}

TEST_F(collect, one_call_adds_up_the_pools_loops_and_counters_of_a_group)
{
	start_group();
	scrape(PATIENT);
	EXPECT_EQ(LOOPS, value(RUNNING));
	EXPECT_EQ(0, value(STALLED));
	EXPECT_EQ(LOOPS, value(LEASED));
	EXPECT_EQ(LOOPS * 400, value("finloop_pool_max{pool=\"api\"}"));
	EXPECT_EQ(LOOPS, of_route("opened_total", target, ""));
	EXPECT_EQ(LOOPS * 10, value("requests_total"));
	EXPECT_EQ(LOOPS, value("sessions"));
	EXPECT_LE(LOOPS, value("finloop_loop_iterations_total"));
	end_group();
}

static void note_requests(void *result, const char *report, ssize_t len)
{
	MUST(len);
	*(long long *)result = value_in(report, "requests_total");
	sem_post(&reached);
}

static void scrape_own_group(void *result)
{
	MUST(fin_metrics_collect(members[1].loop, NULL, PATIENT, note_requests, result));
}

TEST_F(collect, a_loop_of_a_group_need_not_name_the_group)
{
	long long requests;

	start_group();
	MUST(fin_group_post(group, 1, scrape_own_group, &requests));
	wait_for(&reached);
	EXPECT_EQ(LOOPS * 10, requests);
	end_group();
}

TEST_F(collect, a_lone_loop_has_its_pools_by_name_and_the_unnamed_as_default)
{
	char name[] = "d\"b";
	struct fin_pool *pool;

	MUST(fin_pool_new(loop, &pool, NULL));
	MUST(fin_pool_new(loop, &pool, FIN_OPTS(fin_pool_opts, .max_total = 1, .name = "")));
	MUST(fin_pool_new(loop, &pool, FIN_OPTS(fin_pool_opts, .max_total = 7, .name = name)));
	name[0] = 'x';
	scrape(NULL);
	EXPECT_EQ(1, value(RUNNING));
	EXPECT_EQ(401, value("finloop_pool_max{pool=\"default\"}"));
	EXPECT_EQ(7, value("finloop_pool_max{pool=\"d\\\"b\"}"));
}

TEST_F(collect, a_stalled_loop_is_counted_and_shown_as_it_last_was)
{
	start_group();
	scrape(PATIENT);
	stall(0);
	do
		scrape(HASTY);
	while (value(RUNNING) < LOOPS - 1);
	EXPECT_EQ(1, value(STALLED));
	EXPECT_EQ(LOOPS, value(OPENED));
	EXPECT_EQ(LOOPS, value(LEASED));
	EXPECT_EQ(LOOPS * 10 + 5, value("requests_total"));
	sem_post(&resume);
	scrape(PATIENT);
	EXPECT_EQ(LOOPS, value(RUNNING));
	end_group();
}

TEST_F(collect, a_deadline_or_a_cancel_ends_the_wait_for_a_stalled_loop)
{
	fin_op op;

	start_group();
	stall(2);
	op = MUST(fin_metrics_collect(loop, group, PATIENT, keep_text, &waited));
	MUST(fin_op_deadline(loop, op, FIN_MS(1)));
	EXPECT_EQ(-ETIME, AWAIT(op));
	op = MUST(fin_metrics_collect(loop, group, PATIENT, keep_text, &waited));
	MUST(fin_op_cancel(loop, op));
	EXPECT_EQ(-ECANCELED, AWAIT(op));
	sem_post(&resume);
	end_group();
}

TEST_F(collect, the_callers_loop_can_close_before_a_loop_answers)
{
	struct outcome outcome = { 0 };

	start_group();
	stall(0);
	MUST(fin_metrics_collect(loop, group, PATIENT, keep_text, &outcome));
	rig_close_loop();
	EXPECT_EQ(1, outcome.calls);
	EXPECT_EQ(-ECANCELED, outcome.result);
	sem_post(&resume);
	end_group();
}

TEST_F(collect, a_stopped_loop_leaves_its_counters_and_takes_its_gauges)
{
	long long iterations;

	start_group();
	scrape(PATIENT);
	iterations = value("finloop_loop_iterations_total");
	MUST(fin_group_post(group, 0, stop_loop, &members[0]));
	do {
		scrape(PATIENT);
		ASSERT_EQ(LOOPS, value(OPENED));
		ASSERT_EQ(LOOPS, of_route("opened_total", target, ""));
		ASSERT_EQ(LOOPS * 10, value("requests_total"));
		ASSERT_LE(iterations, value("finloop_loop_iterations_total"));
	} while (value("sessions") == LOOPS || value(LEASED) == LOOPS || !value(STOPPED));
	EXPECT_EQ(1, value(STOPPED));
	EXPECT_EQ(LOOPS - 1, value("sessions"));
	EXPECT_EQ(LOOPS - 1, value(LEASED));
	end_group();
}

TEST_F(collect, the_group_can_be_joined_during_a_scrape)
{
	fin_op op;

	start_group();
	stall(0);
	fin_group_stop(group);
	op = MUST(fin_metrics_collect(loop, group, PATIENT, keep_text, &waited));
	sem_post(&resume);
	MUST(fin_group_join(group));
	MUST(AWAIT(op));
	EXPECT_EQ(LOOPS, value(OPENED));
	EXPECT_EQ(0, value(LEASED));
}

static atomic_int scrapes;
static _Thread_local long long highest;

/* Every loop scrapes without a pause, and replaces its pool each time. */
static void scrape_and_churn(void *ctx, const char *report, ssize_t len)
{
	struct member *member = ctx;

	if (len < 0)
		return;
	if (report) {
		CHECK(value_in(report, OPENED) >= highest);
		highest = value_in(report, OPENED);
	}
	fin_counter_add(member->requests, 1);
	fin_close(member->pool);
	member->pool = NULL;
	if (fin_pool_new(member->loop, &member->pool, &pool_opts))
		return;
	MUST(fin_metrics_collect(member->loop, NULL, PATIENT, scrape_and_churn, member));
	if (++scrapes == 100)
		sem_post(&reached);
}

static void start_churn(void *member)
{
	scrape_and_churn(member, NULL, 0);
}

TEST_F(collect, loops_can_scrape_one_another_while_pools_and_loops_close)
{
	start_group();
	for (int i = 0; i < LOOPS; i++)
		MUST(fin_group_post(group, i, start_churn, &members[i]));
	wait_for(&reached);
	scrape(PATIENT);
	EXPECT_EQ(LOOPS, value(OPENED));
	end_group();
}

static struct fin_route *use(struct fin_pool *pool, const char *key, int times)
{
	struct fin_route *route;

	MUST(fin_pool_route(pool, &route, target, key));
	while (times--) {
		MUST(AWAIT(fin_pool_acquire(route, NULL, record_stream, &waited)));
		fin_pool_discard(waited.stream);
	}
	return route;
}

TEST_F(collect, a_routes_counters_do_not_fall_when_one_pool_frees_it_or_starts_it_again)
{
	struct fin_route *first, *second;
	struct fin_pool *pools[2];

	for (int i = 0; i < 2; i++)
		MUST(fin_pool_new(loop, &pools[i], &pool_opts));
	first = use(pools[0], "a", 3);
	second = use(pools[1], "a", 2);
	scrape(NULL);
	fin_route_put(first);
	run_iterations(2);
	first = use(pools[0], "a", 1);
	scrape(NULL);
	EXPECT_EQ(6, of_route("opened_total", target, "a"));
	fin_route_put(second);
	run_iterations(2);
	scrape(NULL);
	EXPECT_EQ(6, of_route("opened_total", target, "a"));
	EXPECT_EQ(100, of_route("max", target, "a"));
	fin_route_put(first);
	run_iterations(2);
	scrape(NULL);
	EXPECT_EQ(MISSING, of_route("opened_total", target, "a"));
	EXPECT_EQ(6, value(OPENED));
}

TEST_F(collect, the_busiest_routes_are_listed_and_the_rest_summed)
{
	const struct fin_metrics_opts *one_route = FIN_OPTS(fin_metrics_opts, .max_routes = 1);
	struct fin_pool *pool;

	MUST(fin_pool_new(loop, &pool, &pool_opts));
	use(pool, "a", 3);
	use(pool, "b", 2);
	scrape(one_route);
	EXPECT_EQ(3, of_route("opened_total", target, "a"));
	EXPECT_EQ(2, of_route("opened_total", "other", ""));
	MUST(fin_pool_new(loop, &pool, &pool_opts));
	use(pool, "b", 2);
	scrape(one_route);
	EXPECT_EQ(4, of_route("opened_total", target, "b"));
	EXPECT_EQ(3, of_route("opened_total", "other", ""));
}

TEST_F(collect, a_limit_that_the_loops_share_is_counted_once)
{
	MUST(fin_pool_share_new(&pool_opts.share, 32, 8));
	start_group();
	fin_pool_share_free(pool_opts.share);
	scrape(PATIENT);
	EXPECT_EQ(32, value("finloop_pool_max{pool=\"api\"}"));
	EXPECT_EQ(8, of_route("max", target, ""));
	EXPECT_EQ(LOOPS, value(LEASED));
	end_group();
}

TEST_F(collect, a_report_counts_each_share_once_beside_the_pools_that_have_none)
{
	struct fin_pool_share *shares[3] = { NULL };
	struct fin_metrics *metrics;
	struct fin_pool *pool;
	char *result;
	ssize_t len;

	MUST(fin_pool_share_new(&shares[0], 10, 1));
	MUST(fin_pool_share_new(&shares[1], 20, 2));
	MUST(fin_metrics_new(&metrics));
	for (int i = 0; i < 6; i++) {
		pool_opts.share = shares[i % 3];
		MUST(fin_pool_new(loop, &pool, &pool_opts));
		use(pool, "all", 0);
		if (i == 3)
			use(pool, "one", 0);
		MUST(fin_metrics_add(metrics, pool, NULL));
	}
	len = MUST(fin_metrics_text(metrics, &result));
	keep_text(&waited, result, len);
	EXPECT_EQ(10 + 20 + 2 * 400, value("finloop_pool_max{pool=\"api\"}"));
	EXPECT_EQ(1 + 2 + 2 * 100, of_route("max", target, "all"));
	EXPECT_EQ(1, of_route("max", target, "one"));
	free(result);
	fin_metrics_free(metrics);
	fin_pool_share_free(shares[0]);
	fin_pool_share_free(shares[1]);
}

TEST_F(collect, a_backend_that_fails_for_all_the_pools_of_a_share_is_counted_once)
{
	struct fin_addr refusing;
	struct fin_pool *pool;

	own(reserve_tcp_port(&refusing));
	fin_addr_format(&refusing, target);
	MUST(fin_pool_share_new(&pool_opts.share, 0, 0));
	for (int i = 0; i < 2; i++) {
		MUST(fin_pool_new(loop, &pool, &pool_opts));
		EXPECT_EQ(-ECONNREFUSED,
			  AWAIT(fin_pool_acquire(use(pool, "", 0), NULL, record_stream, &waited)));
	}
	fin_pool_share_free(pool_opts.share);
	scrape(NULL);
	EXPECT_EQ(1, of_route("failing", target, ""));
	EXPECT_EQ(1, value("finloop_pool_failing{pool=\"api\"}"));
}

TEST_F(collect, labels_in_any_order_are_one_series_and_an_empty_one_is_none)
{
	struct fin_counter *first, *second;

	MUST(fin_metrics_counter(loop, &first, "hits_total", NULL,
				 FIN_LABELS({ "b", "2" }, { "a", "1" })));
	MUST(fin_metrics_counter(loop, &second, "hits_total", NULL,
				 FIN_LABELS({ "a", "1" }, { "c", "" }, { "b", "2" })));
	EXPECT_EQ(first, second);
	MUST(fin_metrics_counter(loop, &second, "hits_total", NULL, FIN_LABELS({ "a", "" })));
	fin_counter_add(first, 2);
	scrape(NULL);
	EXPECT_EQ(2, value("hits_total{a=\"1\",b=\"2\"}"));
	EXPECT_EQ(0, value("hits_total"));
}

TEST_F(collect, a_gauge_can_be_set_and_go_below_zero)
{
	struct fin_gauge *gauge;

	MUST(fin_metrics_gauge(loop, &gauge, "balance", NULL, NULL));
	fin_gauge_add(gauge, 100);
	fin_gauge_set(gauge, 3);
	fin_gauge_add(gauge, -5);
	scrape(NULL);
	EXPECT_EQ(-2, value("balance"));
	EXPECT_NE(NULL, strstr(text, "\n# TYPE balance gauge\n"));
}

static void define_awkward_counter(void)
{
	struct fin_counter *counter;

	MUST(fin_metrics_counter(loop, &counter, "odd_total", "a \"b\"\\\nfake 1\xff",
				 FIN_LABELS({ "path", "\"} 1\nfake{\\\xff" })));
}

TEST_F(collect, help_and_label_values_stay_text)
{
	define_awkward_counter();
	scrape(NULL);
	EXPECT_NE(NULL, strstr(text, "# HELP odd_total a \"b\"\\\\\\nfake 1\\\\xff\n"));
	EXPECT_EQ(0, value("odd_total{path=\"\\\"} 1\\nfake{\\\\\\\\xff\"}"));
	EXPECT_EQ(NULL, strstr(text, "\nfake"));
}

TEST_F(collect, promtool_accepts_the_text)
{
	struct fin_pool *pool;
	FILE *promtool;

	if (system("command -v promtool >/dev/null"))
		SKIP(return, "needs promtool");
	define_awkward_counter();
	MUST(fin_pool_new(loop, &pool, NULL));
	use(pool, "a", 1);
	scrape(NULL);
	promtool = popen("promtool check metrics", "w");
	fputs(text, promtool);
	EXPECT_EQ(0, pclose(promtool));
}

static int define(const char *name, const struct fin_label *labels)
{
	struct fin_counter *counter;

	return fin_metrics_counter(loop, &counter, name, NULL, labels);
}

TEST_F(collect, a_malformed_or_taken_name_is_refused)
{
	static const char *const malformed[] = {
		"", "1st", "a-b", "a:b", "a b", "a\n", "\xc3\xa9"
	};
	struct fin_gauge *gauge;

	for (size_t i = 0; i < ARRAY_SIZE(malformed); i++) {
		EXPECT_EQ(-EINVAL, define(malformed[i], NULL));
		EXPECT_EQ(-EINVAL, define("good", FIN_LABELS({ malformed[i], "x" })));
	}
	EXPECT_EQ(-EINVAL, define(NULL, NULL));
	EXPECT_EQ(-EINVAL, define("good", FIN_LABELS({ "__name__", "x" })));
	EXPECT_EQ(-EINVAL, define("good", FIN_LABELS({ "a", NULL })));
	EXPECT_EQ(-EINVAL, define("good", FIN_LABELS({ "a", "x" }, { "a", "y" })));
	EXPECT_EQ(-EEXIST, define("finloop_pool_leased", NULL));
	EXPECT_EQ(-EEXIST, define("finloop_loops", NULL));
	EXPECT_EQ(0, fin_metrics_gauge(loop, &gauge, "_Good9", NULL, NULL));
	EXPECT_EQ(-EEXIST, define("_Good9", NULL));
}

TEST_F(collect, without_memory_a_scrape_fails_and_the_next_is_whole)
{
	struct fin_pool *pool;
	ssize_t result;
	size_t nth = 0;

	MUST(fin_pool_new(loop, &pool, &pool_opts));
	use(pool, "a", 2);
	do {
		failing_allocation = allocations + ++nth;
		result = AWAIT(fin_metrics_collect(loop, NULL, NULL, keep_text, &waited));
		ASSERT_TRUE(result > 0 || result == -ENOMEM);
	} while (result < 0);
	failing_allocation = 0;
	EXPECT_LT(5, nth);
	EXPECT_EQ(2, value(OPENED));
	EXPECT_EQ(2, of_route("opened_total", target, "a"));
}

TEST_HARNESS_MAIN
