// SPDX-License-Identifier: GPL-2.0
/* Clients of HTTP/2 and handlers that act at random, while allocations fail and the server closes. */
#include "h2_served.h"

#define PLACES 5

static struct fin_exchange *exchanges[64];
static unsigned int failing_one_in;

static void act(struct fin_exchange **slot);

static void act_on_event(void *slot)
{
	if (!random_below(2))
		act(slot);
}

static void act_on_result(void *slot, ssize_t result)
{
	act_on_event(slot);
}

static void act_on_piece(void *slot, const void *data, ssize_t len)
{
	act_on_event(slot);
}

static void end_exchange(struct fin_exchange *exchange)
{
	switch (random_below(5)) {
	case 0:
		fin_exchange_abort(exchange);
		break;
	case 1:
		fin_exchange_end_with(exchange, (struct fin_http_header[]){ { "a", "b" }, { 0 } });
		break;
	case 2:
		respond_with_pattern(exchange, random_below(200000));
		break;
	default:
		fin_exchange_reply(exchange, 200, "hello");
	}
}

/* The calls may fail, or come in the wrong order. */
static void act(struct fin_exchange **slot)
{
	const struct fin_http_header headers[] = { { "a", "b" }, { 0 } };
	struct fin_exchange *exchange = *slot;
	static const char piece[50000];

	switch (exchange ? random_below(12) : -1U) {
	case 0:
	case 1:
		fin_exchange_begin(exchange, FIN_OPTS(fin_http_response, .headers = headers,
						      .body_len = random_below(3) - 1ULL));
		break;
	case 2:
	case 3:
		fin_exchange_write(exchange, piece, random_below(2) ?: random_below(sizeof(piece)));
		break;
	case 4:
		fin_exchange_read(exchange, act_on_piece, slot);
		break;
	case 5:
		fin_exchange_watch(exchange, act_on_event, act_on_result, slot);
		break;
	case 6:
		fin_exchange_pause(exchange);
		break;
	case 7:
		fin_exchange_resume(exchange);
		break;
	case 8:
		fin_exchange_inform(exchange, 103, headers);
		break;
	case 9:
	case 10:
	case 11:
		*slot = NULL;
		end_exchange(exchange);
	}
}

static void take(void *ctx, struct fin_exchange *exchange, const struct fin_http_head *head)
{
	struct fin_exchange **slot = exchanges;

	while (*slot)
		CHECK(++slot < exchanges + COUNT(exchanges));
	requests++;
	*slot = exchange;
	while (*slot && head->target[1] && random_below(3))
		act(slot);
}

static void act_as_client(struct peer *peer)
{
	const char *const heads[] = { H2_POST("/x"), H2_POST("/x") "|expect=100-continue",
				      H2_POST("/x") "|content-length=1", HEAD_OF("HEAD", "/x"),
				      H2_POST("/x") "|host=b" };
	int back = 1 + random_below(6), choice = random_below(100);
	struct reply *reply = back <= peer->nr_streams ? &peer->replies[peer->nr_streams - back] :
							 NULL;

	if (!reply || choice < 35) {
		reply = put_request(peer, random_below(2), heads[random_below(COUNT(heads))]);
		reply->is_stalled = !random_below(4);
	} else if (choice < 55) {
		put_text(peer, reply, !random_below(4), "a");
	} else if (choice < 65) {
		put_pattern(peer, reply, 100000);
	} else if (choice < 70) {
		put_fields(peer, reply->id, END, "a=b");
	} else if (choice < 90) {
		put_reset(peer, reply);
	} else if (choice < 99) {
		peer->is_deaf = !random_below(3);
	} else {
		hang_up(peer);
	}
}

static void step(void)
{
	struct peer *peer = peers[random_below(nr_peers)];

	if (peer->is_closed && nr_peers < COUNT(peers) && !fin_is_closing(server))
		peer = new_peer();
	act_as_client(peer);
	run_peers();
	fail_allocations(failing_one_in);
	act(&exchanges[random_below(8)]);
	if (!random_below(10))
		advance_clock(FIN_MS(400));
	run_iterations(random_below(3));
	fail_allocations(0);
}

static void end_failed(void *slot, ssize_t error)
{
	struct fin_exchange *exchange = *(struct fin_exchange **)slot;

	*(struct fin_exchange **)slot = NULL;
	if (exchange)
		fin_exchange_abort(exchange);
}

static void end_exchanges(void)
{
	for (size_t i = 0; i < COUNT(exchanges); i++)
		end_failed(&exchanges[i], 0);
}

static void end_exchanges_when_they_fail(void)
{
	for (size_t i = 0; i < COUNT(exchanges); i++) {
		if (exchanges[i] &&
		    fin_exchange_watch(exchanges[i], NULL, end_failed, &exchanges[i]))
			end_failed(&exchanges[i], 0);
	}
}

static void run_at_random(int seed)
{
	random_state = seed;
	failing_one_in = seed % 2 ? 0 : 25;
	requests = summaries = 0;
	OPEN_SERVER(.on_request = take, .max_connections = PLACES, .max_requests = 40,
		    .body_timeout_ns = FIN_SEC(2), .write_timeout_ns = FIN_SEC(3));
	new_peer();
	new_peer();
	for (int steps = random_below(300); steps; steps--)
		step();
}

TEST_F(h2, whatever_has_happened_all_the_places_come_free)
{
	for (int seed = 1; seed <= rounds(60); seed++) {
		struct peer *peer;

		run_at_random(seed);
		free_peers();
		/* The backlog may still have connections, and a listener that has failed rests. */
		for (int i = 0; i < 3; i++) {
			end_exchanges();
			talk_for(FIN_MS(500));
		}
		end_exchanges();
		requests = 0;
		peer = new_peer();
		for (int i = 0; i < 2 * PLACES; i++)
			put_request(peer, END, H2_GET("/"));
		TALK_UNTIL(requests);
		talk();
		ASSERT_EQ(PLACES, requests) TH_LOG("seed %d", seed);
		free_peers();
		fin_close(server);
		end_exchanges();
	}
}

TEST_F(h2, a_server_or_a_loop_that_closes_at_any_point_leaks_nothing)
{
	for (int seed = 1; seed <= rounds(60); seed++) {
		run_at_random(1000 + seed);
		if (seed % 3 == 0)
			MUST(fin_http_server_drain(server, NULL, NULL));
		if (seed % 3 == 1)
			fin_close(server);
		run_iterations(random_below(4));
		end_exchanges_when_they_fail();
		rig_reopen(NULL);
		server = NULL;
		free_peers();
		ASSERT_EQ(0, (ptrdiff_t)bytes_in_blocks) TH_LOG("seed %d", seed);
	}
}

TEST_HARNESS_MAIN
