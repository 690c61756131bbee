// SPDX-License-Identifier: GPL-2.0
/* A backend that fails on the session tickets that it has issued. */
#include "tls_backend.h"

static void close_connections(void)
{
	SERVE_UNTIL(!stats().connecting);
	far_close_all();
	RUN_UNTIL(!stats().available && !stats().held_back);
}

/* Leave the client with a ticket and no connection. */
static void get_ticket(int version, enum ticket_fault fault, struct fin_pool_opts pool)
{
	far_start(version, pool);
	CHECK(far_fetch(1, "GET") == 1);
	close_connections();
	far.fault = fault;
	far.requests = 0;
}

#define GET_TICKET(version, fault, ...) \
	get_ticket(version, fault, (struct fin_pool_opts){ __VA_ARGS__ })

FIXTURE(ticket){};

FIXTURE_VARIANT(ticket)
{
	int version;
	enum ticket_fault fault;
};

FIXTURE_VARIANT_ADD(ticket, alert_1_2){ TLS1_2_VERSION, TICKET_ALERT };
FIXTURE_VARIANT_ADD(ticket, alert_1_3){ TLS1_3_VERSION, TICKET_ALERT };
FIXTURE_VARIANT_ADD(ticket, close_1_2){ TLS1_2_VERSION, TICKET_CLOSE };
FIXTURE_VARIANT_ADD(ticket, close_1_3){ TLS1_3_VERSION, TICKET_CLOSE };
FIXTURE_VARIANT_ADD(ticket, reset_1_3){ TLS1_3_VERSION, TICKET_RESET };
FIXTURE_VARIANT_ADD(ticket, hang_1_3){ TLS1_3_VERSION, TICKET_HANG };

FIXTURE_SETUP(ticket)
{
	freeze_clock();
	rig_setup();
	backend = own(peer_listen(&backend_addr, "127.0.0.1:0"));
	GET_TICKET(variant->version, variant->fault, 0);
}

FIXTURE_TEARDOWN(ticket)
{
	far_close_all();
	thaw_clock();
	rig_teardown();
}

TEST_F(ticket, concurrent_posts_go_once_each_on_full_handshakes_and_no_later_ticket_is_offered)
{
	uint64_t failed;

	EXPECT_EQ(8, far_fetch(8, "POST"));
	EXPECT_EQ(8, far.requests);
	EXPECT_FALSE(answer.result.retried);
	close_connections();
	failed = stats().failed;
	EXPECT_TRUE(failed >= 1 && failed <= 8);
	EXPECT_EQ(8, far_fetch(8, "POST"));
	EXPECT_EQ(failed, stats().failed);
}

TEST_F(client, a_backend_that_fails_the_full_handshake_too_gets_two_and_no_more)
{
	GET_TICKET(TLS1_3_VERSION, TICKET_ACCEPT, 0);
	far.refuses_all = true;
	EXPECT_EQ(0, far_fetch(1, "POST"));
	EXPECT_EQ(-FIN_EALERT, answer.result.error);
	EXPECT_EQ(FIN_HTTP_NOT_SENT, answer.result.fate);
	EXPECT_EQ(2, stats().failed);
	far_close_all();
}

TEST_F(client, a_ticket_that_hangs_until_the_connect_timeout_does_not_fail_the_request)
{
	GET_TICKET(TLS1_2_VERSION, TICKET_HANG, .connect_timeout_ns = FIN_MS(2500));
	EXPECT_EQ(1, far_fetch(1, "POST"));
	EXPECT_EQ(1, stats().failed);
	far_close_all();
}

TEST_F(client, a_ticket_that_is_rejected_after_the_handshake_is_dropped_before_the_retry)
{
	GET_TICKET(TLS1_3_VERSION, TICKET_CLOSE_AFTER_HANDSHAKE, 0);
	EXPECT_EQ(1, far_fetch(1, "GET"));
	far_close_all();
}

TEST_F(client, warm_connections_get_past_a_bad_ticket)
{
	char target[FIN_ADDR_TEXT_MAX];
	struct fin_route *route;

	GET_TICKET(TLS1_3_VERSION, TICKET_ALERT, 0);
	MUST(fin_pool_route(fin_http_client_pool(client), &route,
			    fin_addr_format(&backend_addr, target), NULL));
	fin_route_set_limits(route, 0, 2);
	while (stats().available < 2) {
		advance_clock(FIN_MS(100));
		SERVE_UNTIL(!stats().connecting);
	}
	EXPECT_TRUE(stats().failed >= 1 && stats().failed <= 2);
	far_close_all();
}

static ssize_t shake_hands(void)
{
	struct outcome handshake = { 0 };

	MUST(AWAIT(fin_connect(loop, &backend_addr, record_stream, &waited)));
	MUST(fin_tls_start(waited.stream, trusting, "127.0.0.1", record, &handshake));
	SERVE_UNTIL(handshake.calls);
	return handshake.result;
}

TEST_F(client, a_plain_stream_does_not_offer_a_ticket_that_has_failed)
{
	GET_TICKET(TLS1_2_VERSION, TICKET_ALERT, 0);
	EXPECT_EQ(-FIN_EALERT, shake_hands());
	EXPECT_EQ(0, shake_hands());
	EXPECT_EQ(0, shake_hands());
	far_close_all();
}

TEST_HARNESS_MAIN
