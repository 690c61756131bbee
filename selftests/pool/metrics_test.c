// SPDX-License-Identifier: GPL-2.0
/* Figures as Prometheus text. */
#include <pthread.h>

#include "backend.h"

static struct fin_metrics *metrics;

static char *report(void)
{
	static char copy[1 << 16];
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
		char line[256];                                            \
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

RIG_FIXTURE(prometheus);

TEST_F(prometheus, promtool_accepts_the_text)
{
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
	MUST(fin_metrics_new(&metrics));
	MUST(fin_metrics_add(metrics, pool, "api"));
	promtool = popen("promtool check metrics", "w");
	fputs(report(), promtool);
	EXPECT_EQ(0, pclose(promtool));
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
