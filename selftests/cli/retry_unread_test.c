// SPDX-License-Identifier: GPL-2.0
/* POSTs through finloop serve that cross the backend's close. The test plays client and backend. */
#include "../http/wire.h"
#include "link.h"
#include "proxy.h"

#define POST "POST / HTTP/1.1\r\nHost: a\r\n"
#define OK   "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"

static int listener, client, backend;

FIXTURE(post){};

FIXTURE_VARIANT(post)
{
	const char *request, *ending;
};

FIXTURE_VARIANT_ADD(post, whole){ POST "Content-Length: 4\r\n\r\nbody", "\r\n\r\nbody" };
FIXTURE_VARIANT_ADD(post, chunked){ POST "Transfer-Encoding: chunked\r\n\r\n4\r\nbody\r\n0\r\n\r\n",
				    "body\r\n0\r\n\r\n" };

FIXTURE_SETUP(post)
{
	if (!link_start(FIN_MS(2)))
		SKIP(return, "needs a network namespace and /dev/net/tun");
	rig_setup_for_proxy();
}

FIXTURE_TEARDOWN(post)
{
	rig_teardown();
}

/* Answer a request on a new connection, which must have one that ends with @ending. */
static void answer_new_connection(const char *ending)
{
	CHECK(await_readable(listener));
	backend = MUST(accept4(listener, NULL, NULL, SOCK_CLOEXEC));
	receive_until(backend, ending);
	send_text(backend, OK);
}

/* Start the proxy, and leave it with an idle connection to the backend. */
static void serve_with(char *flag)
{
	struct fin_addr addr;
	char route[64];

	listener = own(peer_listen(&addr, "0.0.0.0:0"));
	snprintf(route, sizeof(route), "--proxy=/=http://" LINK_FAR ":%u", fin_addr_port(&addr));
	start_proxy((char *[]){ route, flag, NULL });
	client = peer_connect(&proxy_addr);
	send_text(client, "GET / HTTP/1.1\r\nHost: a\r\n\r\n");
	answer_new_connection("\r\n\r\n");
	receive_head(client);
}

static void send_across_close(const char *request)
{
	link_hold();
	send_text(client, request);
	POLL_UNTIL(link_carries("body"));
	close(backend);
	/* The proxy waits only so long for the reset behind a FIN, so it is stopped until both are in. */
	MUST(kill(proxy, SIGSTOP));
	MUST(waitpid(proxy, NULL, WUNTRACED));
	link_release();
	MUST(kill(proxy, SIGCONT));
}

/* Returns the status that the client gets. The backend must have no further connection. */
static int finish(void)
{
	int status = (int)strtol(receive_head(client) + strlen("HTTP/1.1 "), NULL, 10);

	close(client);
	CHECK(!stop_proxy());
	link_release();
	CHECK(!is_readable(listener));
	return status;
}

TEST_F(post, with_the_flag_one_that_crosses_a_close_is_sent_once_more)
{
	serve_with("--retry-unread");
	send_across_close(variant->request);
	answer_new_connection(variant->ending);
	EXPECT_EQ(200, finish());
	EXPECT_STREQ("", receive_all(own(backend)));
}

TEST_F(post, without_the_flag_it_fails)
{
	serve_with(NULL);
	send_across_close(variant->request);
	EXPECT_EQ(502, finish());
}

TEST_F(post, one_that_was_read_before_the_close_is_not_repeated)
{
	serve_with("--retry-unread");
	send_text(client, variant->request);
	receive_until(backend, variant->ending);
	close(backend);
	EXPECT_EQ(502, finish());
}

TEST_HARNESS_MAIN
