// SPDX-License-Identifier: GPL-2.0
/* Clients on two threads under a limit of one HTTP/2 connection, which has to move between them. */
#include <pthread.h>
#include <stdatomic.h>

#include "h2_backend.h"

static struct fin_pool_share *share;
static char url[64];
static _Atomic int turn, nr_finished;
static int nr_turns;

static void check_success(void *ctx, const struct fin_http_result *result)
{
	MUST(result->error);
}

static void pass_turn(void *ctx, const struct fin_http_result *result)
{
	MUST(result->error);
	turn++;
}

/* The loop runs between its turns too, since it has to hand the connection over. */
static void *take_turns(void *parity)
{
	struct fin_http_request request = { sizeof(request), .url = url, .flags = FIN_HTTP_H2C };
	struct fin_http_client *client;
	struct fin_loop *own_loop;
	int next = (intptr_t)parity;

	MUST(fin_loop_new(&own_loop, NULL));
	MUST(fin_http_client_new(
		own_loop, &client,
		FIN_OPTS(fin_http_client_opts, .pool = FIN_OPTS(fin_pool_opts, .share = share,
								.flags = FIN_POOL_NO_LEARNING))));
	while (turn < nr_turns) {
		if (turn == next && next < nr_turns) {
			MUST(fin_http_send(client, &request, check_success, NULL));
			MUST(fin_http_send(client, &request, pass_turn, NULL));
			next += 2;
		}
		MUST(fin_loop_run(own_loop, FIN_RUN_NOWAIT));
		usleep(10);
	}
	MUST(fin_loop_run(own_loop, FIN_RUN_DEFAULT));
	fin_loop_close(own_loop);
	nr_finished++;
	return NULL;
}

static void answer_and_ping(struct seen *seen)
{
	put_ok(seen);
	end_flush(seen->end);
	put_frame(seen->end, NGHTTP2_PING, 0, 0, "12345678", 8);
}

RIG_FIXTURE(share);

/* A loop that is slow to hand it over loses it, so the count of connections depends on scheduling. */
TEST_F_TIMEOUT(share, a_connection_moves_between_loops_with_its_state, 300)
{
	pthread_t threads[2];
	struct fin_addr addr;

	nr_turns = 10 + rounds(100);
	far_start(own(peer_listen(&addr, "127.0.0.1:0")), false);
	far.on_end = answer_and_ping;
	sprintf(url, "http://127.0.0.1:%u", fin_addr_port(&addr));
	MUST(fin_pool_share_new(&share, 1, 1));
	for (intptr_t i = 0; i < 2; i++)
		MUST(-pthread_create(&threads[i], NULL, take_turns, (void *)i));
	for (int i = 1; i <= nr_turns; i++)
		SERVE_UNTIL(turn >= i);
	SERVE_UNTIL(nr_finished == 2);
	for (int i = 0; i < 2; i++)
		pthread_join(threads[i], NULL);
	fin_pool_share_free(share);
	far_close_all();
	TH_LOG("%d turns took %d connections", nr_turns, far.nr_ends);
	EXPECT_GT(nr_turns, far.nr_ends);
}

TEST_HARNESS_MAIN
