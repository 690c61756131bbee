// SPDX-License-Identifier: GPL-2.0
/* How the proxy's long requests share a small pool of connections to a backend of HTTP/2. */
#include "h2_backend.h"
#include "routed.h"

#define POOL_LIMIT 2

static void route_to_h2c(uint64_t lifetime_ns, uint64_t flags)
{
	const struct fin_pool_opts *pool =
		FIN_OPTS(fin_pool_opts, .max_total = POOL_LIMIT, .max_per_route = POOL_LIMIT,
			 .lifetime_ns = lifetime_ns, .flags = FIN_POOL_NO_LEARNING);
	struct fin_http_client *client;
	char url[sizeof(backend_url)];

	snprintf(url, sizeof(url), "h2c%s", strchr(backend_url, ':'));
	far_start(backend, false);
	MUST(fin_http_client_new(loop, &client, FIN_OPTS(fin_http_client_opts, .pool = pool)));
	MUST(fin_http_route_proxy(router, "/", url,
				  FIN_OPTS(fin_http_proxy_opts, .client = client, .flags = flags)));
}

/* The status of an ordinary request, which the backend answers at once. */
static int status_of_get(void)
{
	int fd = ask(GET("/"));

	far.on_end = put_ok;
	FAST_FORWARD_UNTIL((far_serve(), is_readable(fd)));
	far.on_end = NULL;
	far.nr_awaited = far.nr_seen;
	return status_of(receive_head(fd));
}

TEST_F(routed, long_streams_on_connections_that_have_had_a_goaway_do_not_fill_the_pool)
{
	route_to_h2c(0, 0);
	for (int i = 0; i < POOL_LIMIT; i++) {
		int fd = ask(GET("/events"));
		struct seen *seen = next_seen();

		PUT_FIELDS(seen, false, ":status", "200", "content-type", "text/event-stream");
		round_trip(seen->end);
		receive_head(fd);
		pass_time(FIN_SEC(2));
		put_goaway(seen->end, seen->id);
		round_trip(seen->end);
	}
	pass_time(FIN_SEC(1));
	EXPECT_EQ(200, status_of_get());
	for (int i = 0; i < POOL_LIMIT; i++) {
		EXPECT_FALSE(far.seen[i].was_reset || far.seen[i].end->fd < 0);
	}
	far_close_all();
}

/* Each sends a head, and would wait for the backend before it sent more. */
static void begin_conversations(int count)
{
	for (int i = 0; i < count; i++)
		ask(POST("/") CHUNKED);
	for (int i = 0; i < count; i++)
		next_seen();
}

TEST_F(routed, more_conversations_than_connections_reach_the_backend)
{
	route_to_h2c(0, 0);
	ASSERT_EQ(200, status_of_get());
	begin_conversations(POOL_LIMIT + 1);
	far_close_all();
}

TEST_F(routed, conversations_that_come_before_the_first_connection_all_reach_the_backend)
{
	route_to_h2c(0, 0);
	begin_conversations(POOL_LIMIT + 1);
	far_close_all();
}

/* Give each of the pool's connections @count endless streams. Returns the status of one more request. */
static int status_behind_endless_streams(int count)
{
	int fd;

	for (int i = 1; i <= POOL_LIMIT * count; i++) {
		struct seen *seen;

		fd = ask(GET("/events"));
		seen = next_seen();
		PUT_FIELDS(seen, false, ":status", "200", "content-type", "text/event-stream");
		round_trip(seen->end);
		receive_head(fd);
		if (i % count == 0)
			pass_time(FIN_SEC(5));
	}
	CHECK(far.nr_ends == POOL_LIMIT);
	far.on_end = put_ok;
	fd = ask(GET("/"));
	FAST_FORWARD_UNTIL((far_serve(), is_readable(fd)));
	return status_of(receive_head(fd));
}

TEST_F(routed, endless_streams_on_connections_past_their_lifetime_do_not_fill_the_pool)
{
	route_to_h2c(FIN_SEC(3), 0);
	EXPECT_EQ(200, status_behind_endless_streams(1));
	far_close_all();
}

TEST_F(routed, endless_streams_on_full_connections_do_not_fill_the_pool)
{
	route_to_h2c(0, 0);
	far.max_streams = 1;
	EXPECT_EQ(200, status_behind_endless_streams(1));
	far_close_all();
}

TEST_F(routed, under_strict_limits_the_endless_streams_of_a_connection_share_its_place)
{
	int kept = 0;

	route_to_h2c(FIN_SEC(3), FIN_PROXY_STRICT_LIMITS);
	EXPECT_EQ(200, status_behind_endless_streams(8));
	for (int i = 0; i < POOL_LIMIT * 8; i++)
		kept += !far.seen[i].was_reset && far.seen[i].end->fd >= 0;
	EXPECT_EQ(8, kept);
	far_close_all();
}

TEST_F(routed, uploads_that_need_http1_do_not_fill_the_pool)
{
	route_to_h2c(0, 0);
	for (int i = 0; i < POOL_LIMIT; i++)
		ask(POST("/") "Authorization: NTLM abc=\r\nContent-Length: 100000\r\n\r\n");
	SERVE_UNTIL(far.nr_ends);
	for (int i = 0; i < 5; i++) {
		pass_time(FIN_MS(100));
		far_serve();
	}
	EXPECT_EQ(1, far.nr_ends);
	far_close_all();
}

TEST_HARNESS_MAIN
