// SPDX-License-Identifier: GPL-2.0
/* Statistics as Prometheus text. */
#include <pthread.h>

#include "backend.h"

static struct fin_metrics *metrics;

static char *report(void)
{
	static char copy[1 << 17];
	char *text;
	ssize_t len = MUST(fin_metrics_text(metrics, &text));

	CHECK(len == (ssize_t)strlen(text));
	snprintf(copy, sizeof(copy), "%s", text);
	free(text);
	fin_metrics_free(metrics);
	return copy;
}

#define EXPECT_LINE(text, ...)                                             \
	do {                                                               \
		char line[640];                                            \
		snprintf(line, sizeof(line), __VA_ARGS__);                 \
		EXPECT_NE(NULL, strstr(text, line)) TH_LOG("no %s", line); \
	} while (0)

static void *add_pool_of_another_loop(void *ctx)
{
	struct outcome leased = { 0 };
	struct fin_route *its_route;
	struct fin_loop *its_loop;
	struct fin_pool *its_pool;

	MUST(fin_loop_new(&its_loop, NULL));
	MUST(fin_pool_new(its_loop, &its_pool, NULL));
	MUST(fin_pool_route(its_pool, &its_route, target, NULL));
	start_acquire(its_route, &leased);
	MUST(fin_loop_run(its_loop, FIN_RUN_DEFAULT));
	MUST(fin_metrics_add(metrics, its_pool, "api"));
	MUST(fin_loop_close(its_loop));
	return NULL;
}

TEST_F(pool, pools_with_one_name_are_added_up_across_loops)
{
	pthread_t threads[2];
	const char *text;

	fin_pool_discard(acquire(route));
	fin_pool_release(acquire(route_with_key("alice")));
	MUST(fin_metrics_new(&metrics));
	for (int i = 0; i < 2; i++)
		CHECK(!pthread_create(&threads[i], NULL, add_pool_of_another_loop, NULL));
	MUST(fin_metrics_add(metrics, pool, "api"));
	MUST(fin_metrics_add(metrics, pool, "db"));
	for (int i = 0; i < 2; i++)
		pthread_join(threads[i], NULL);

	text = report();
	EXPECT_LINE(text, "\nfinloop_pool_leased{pool=\"api\"} 2\n");
	EXPECT_LINE(text, "\nfinloop_pool_leased{pool=\"db\"} 0\n");
	EXPECT_LINE(text, "\nfinloop_pool_available{pool=\"api\"} 1\n");
	EXPECT_LINE(text, "\nfinloop_pool_pending{pool=\"api\"} 0\n");
	EXPECT_LINE(text, "\nfinloop_pool_max{pool=\"api\"} 1200\n");
	EXPECT_LINE(text, "\nfinloop_pool_closed_total{pool=\"api\",reason=\"discard\"} 1\n");
	EXPECT_LINE(text,
		    "\nfinloop_pool_acquire_wait_seconds_bucket{pool=\"api\",le=\"+Inf\"} 4\n");
	EXPECT_LINE(text,
		    "\nfinloop_pool_route_opened_total{pool=\"api\",route=\"%s\",key=\"\"} 3\n",
		    target);
	EXPECT_EQ(NULL, strstr(text, "learned_timeout_seconds{"));
}

TEST_F(pool, any_key_stays_one_label)
{
	const char *text;

	route_with_key("a\"b\\c\nd\r \xc3\xa9 \xff\xed\xa0\x80 \xc3");
	route_with_key("\xff");
	route_with_key("\\xff");
	MUST(fin_metrics_new(&metrics));
	MUST(fin_metrics_add(metrics, pool, "\"} 1\nfake{"));
	text = report();
	EXPECT_LINE(
		text,
		"key=\"a\\\"b\\\\c\\nd\\\\x0d \xc3\xa9 \\\\xff\\\\xed\\\\xa0\\\\x80 \\\\xc3\"} 0\n");
	EXPECT_LINE(text, "key=\"\\\\xff\"} 200\n");
	EXPECT_EQ(NULL, strstr(text, "\nfake"));
}

static int occurrences(const char *text, const char *part)
{
	int count = 0;

	for (; (text = strstr(text, part)); text++)
		count++;
	return count;
}

/* Each use opens a connection. The key's route is never freed. */
static void use(struct fin_pool *from, const char *key, int times)
{
	struct fin_route *used;

	MUST(fin_pool_route(from, &used, target, key));
	while (times--)
		fin_pool_discard(acquire(used));
}

static char *report_with_limit(size_t limit, struct fin_pool *first, struct fin_pool *second)
{
	MUST(fin_metrics_new(&metrics));
	fin_metrics_set_limit(metrics, limit);
	MUST(fin_metrics_add(metrics, first, "api"));
	if (second)
		MUST(fin_metrics_add(metrics, second, "api"));
	return report();
}

#define OF_ROUTE "{pool=\"api\",route=\"%s\",key=\"%s\"} %d\n"

TEST_F(pool, by_default_a_hundred_routes_are_listed_and_the_rest_summed)
{
	char key[16], *text;

	for (int i = 1; i < 10000; i++) {
		snprintf(key, sizeof(key), "%d", i);
		route_with_key(key);
	}
	use(pool, "9999", 1);
	MUST(fin_metrics_new(&metrics));
	MUST(fin_metrics_add(metrics, pool, "api"));
	EXPECT_LT(MUST(fin_metrics_text(metrics, &text)), 1 << 20);
	EXPECT_EQ(101, occurrences(text, "\nfinloop_pool_route_max{"));
	EXPECT_LINE(text, "route_opened_total" OF_ROUTE, target, "9999", 1);
	EXPECT_LINE(text, "route_max" OF_ROUTE, "other", "", 9900 * 100);
	free(text);
	fin_metrics_free(metrics);
}

TEST_F(pool, the_busiest_routes_are_chosen_after_the_pools_are_added_up)
{
	struct fin_pool *second;
	const char *text;

	MUST(fin_pool_new(loop, &second, NULL));
	use(pool, "a", 3);
	use(second, "b", 3);
	use(pool, "both", 2);
	use(second, "both", 2);
	text = report_with_limit(1, pool, second);
	EXPECT_EQ(2, occurrences(text, "\nfinloop_pool_route_opened_total{"));
	EXPECT_LINE(text, "route_opened_total" OF_ROUTE, target, "both", 4);
	EXPECT_LINE(text, "route_opened_total" OF_ROUTE, "other", "", 6);
	text = report_with_limit(0, pool, second);
	EXPECT_LINE(text, "route_opened_total" OF_ROUTE, "other", "", 10);
	text = report_with_limit(1, pool, second);
	EXPECT_LINE(text, "route_opened_total" OF_ROUTE, "other", "", 6);
	EXPECT_EQ(NULL, strstr(report_with_limit(SIZE_MAX, pool, second), "\"other\""));
}

TEST_F(pool, the_rest_does_not_go_backwards_when_a_route_leaves_it)
{
	struct fin_route *reusing = route_with_key("reusing");
	struct fin_pool *second;
	const char *text;

	MUST(fin_pool_new(loop, &second, NULL));
	for (int i = 0; i < 4; i++)
		fin_pool_release(acquire(reusing));
	use(second, "opening", 3);
	text = report_with_limit(1, pool, second);
	EXPECT_LINE(text, "route_opened_total" OF_ROUTE, "other", "", 3);
	use(second, "opening", 2);
	text = report_with_limit(1, second, pool);
	EXPECT_LINE(text, "route_opened_total" OF_ROUTE, target, "opening", 5);
	EXPECT_LINE(text, "route_opened_total" OF_ROUTE, "other", "", 3);
	EXPECT_LINE(text, "route_reused_total" OF_ROUTE, "other", "", 3);
	EXPECT_LINE(text, "route_available" OF_ROUTE, "other", "", 1);
}

TEST_F(pool, the_rest_keeps_the_counts_of_routes_that_were_freed)
{
	struct fin_route *passing = route_with_key("passing");

	use(pool, "busy", 2);
	fin_pool_discard(acquire(passing));
	fin_route_put(passing);
	run_iterations(3);
	EXPECT_EQ(NULL, strstr(report_with_limit(SIZE_MAX, pool, NULL), "passing"));
	EXPECT_LINE(report_with_limit(1, pool, NULL), "route_opened_total" OF_ROUTE, "other", "",
		    1);
}

TEST_F(pool, a_report_can_outlive_its_pool)
{
	MUST(fin_metrics_new(&metrics));
	fin_metrics_set_limit(metrics, 0);
	MUST(fin_metrics_add(metrics, pool, "api"));
	rig_reopen(NULL);
	EXPECT_LINE(report(), "route_max" OF_ROUTE, "other", "", 100);
}

/* Lease a connection to each of three backends of a new route, whose target @list receives. */
static void lease_from_three_backends(char list[3 * FIN_ADDR_TEXT_MAX])
{
	struct fin_route *group;
	struct fin_addr addr;
	char *end = stpcpy(list, target);

	for (int i = 0; i < 2; i++) {
		own(peer_listen(&addr, "127.0.0.1:0"));
		*end++ = ',';
		end += strlen(fin_addr_format(&addr, end));
	}
	MUST(fin_pool_route(pool, &group, list, NULL));
	for (int i = 0; i < 3; i++)
		acquire(group);
}

#define OF_BACKEND "{pool=\"api\",route=\"%s\",key=\"\",backend=\"%s\"} %d\n"

TEST_F(pool, backends_are_listed_within_the_limit_where_a_route_has_several)
{
	char list[3 * FIN_ADDR_TEXT_MAX];
	const char *text;

	use(pool, "single", 1);
	EXPECT_EQ(NULL, strstr(report_with_limit(3, pool, NULL), "finloop_pool_backend_"));
	lease_from_three_backends(list);
	text = report_with_limit(3, pool, NULL);
	EXPECT_EQ(3, occurrences(text, "\nfinloop_pool_backend_leased{"));
	EXPECT_LINE(text, "backend_leased" OF_BACKEND, list, target, 1);
	EXPECT_EQ(NULL, strstr(text, "finloop_pool_backend_max"));
	text = report_with_limit(1, pool, NULL);
	EXPECT_EQ(2, occurrences(text, "\nfinloop_pool_backend_leased{"));
	EXPECT_LINE(text, "backend_opened_total" OF_BACKEND, "other", "other", 2);
}

RIG_FIXTURE(prometheus);

TEST_F(prometheus, promtool_accepts_the_text)
{
	char list[3 * FIN_ADDR_TEXT_MAX];
	FILE *promtool;

	if (system("command -v promtool >/dev/null"))
		SKIP(return, "needs promtool");
	backend = own(peer_listen(&backend_addr, "127.0.0.1:0"));
	fin_addr_format(&backend_addr, target);
	learning = true;
	reopen_pool(NULL);
	route_with_key("a\"b\\c\nd\r \xc3\xa9 \xff\xed\xa0\x80 \xc3");
	while (stats().learned_timeout_ns == FIN_NEVER) {
		int fd, peer;

		make_idle(1, &fd, &peer);
		run_for(FIN_MS(2));
		close(peer);
		RUN_UNTIL(!stats().available && !stats().held_back);
	}
	lease_from_three_backends(list);
	for (size_t limit = 1; limit <= 3; limit += 2) {
		promtool = popen("promtool check metrics", "w");
		fputs(report_with_limit(limit, pool, NULL), promtool);
		EXPECT_EQ(0, pclose(promtool));
	}
}

TEST_F(pool, a_report_with_a_piece_missing_is_not_written)
{
	char *text;

	MUST(fin_metrics_new(&metrics));
	fail_allocations(1);
	EXPECT_EQ(-ENOMEM, fin_metrics_add(metrics, pool, "api"));
	fail_allocations(0);
	EXPECT_EQ(-ENOMEM, fin_metrics_text(metrics, &text));
	fin_metrics_free(metrics);
}

TEST_HARNESS_MAIN
