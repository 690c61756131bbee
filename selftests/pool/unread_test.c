// SPDX-License-Identifier: GPL-2.0
/* Requests that cross a close, on a link with real delay, for streams and foreign connections. */
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "backend.h"
#include "link.h"

#define ROUND_TRIP_NS FIN_MS(2)
#define REQUEST	      "request"

static bool is_foreign;
static struct fin_stream *stream;
static struct fin_conn *conn;
static struct sink sink;
static int64_t offset;
static int fd = -1, peer;

/* The foreign library is a plain socket. */
static void open_socket(void *ctx, struct fin_conn *opening, const struct fin_addr *addr)
{
	fd = peer_connect(addr);
	fin_conn_opened(opening, fd);
}

static void close_socket(void *ctx, struct fin_conn *closing)
{
	close(fd);
	fin_conn_closed(closing);
}

static void record_conn(void *ctx, struct fin_conn *leased, int error)
{
	conn = leased;
	record(ctx, error);
}

static void lease(void)
{
	if (is_foreign) {
		MUST(AWAIT(fin_conn_acquire(route, NULL, record_conn, &waited)));
		offset = fin_conn_offset(conn);
		return;
	}
	sink = (struct sink){ 0 };
	stream = acquire(route);
	fd = fin_stream_fd(stream);
	MUST(fin_stream_read(stream, collect, &sink));
}

static void discard(void)
{
	if (is_foreign)
		fin_conn_discard(conn);
	else
		fin_pool_discard(stream);
}

static ssize_t write_text(const char *text)
{
	if (is_foreign)
		return send(fd, text, strlen(text), MSG_NOSIGNAL);
	return AWAIT(fin_stream_write(stream, text, strlen(text), record, &waited));
}

static void read_to_the_end(void)
{
	char text[64];

	if (!is_foreign)
		RUN_UNTIL(sink.ends);
	while (is_foreign && await_readable(fd) && recv(fd, text, sizeof(text), 0) > 0)
		continue;
}

/* Lease a connection that has carried one request, so that earlier bytes have been acknowledged. */
static void lease_used_connection(void)
{
	lease();
	peer = backend_accept();
	MUST(write_text(REQUEST));
	CHECK(peer_receives(peer, REQUEST));
	MUST(send(peer, "ok", 2, 0));
	if (is_foreign) {
		CHECK(peer_receives(fd, "ok"));
		fin_conn_release(conn);
	} else {
		RUN_UNTIL(sink.len == 2);
		fin_pool_release(stream);
	}
	lease();
}

static fin_op start_check(void)
{
	return is_foreign ? fin_conn_check_unread(conn, offset, record, &waited) :
			    fin_pool_check_unread(stream, record, &waited);
}

static ssize_t verdict(void)
{
	read_to_the_end();
	return AWAIT(start_check());
}

/* Send the request, and keep it on the link until link_release(). */
static void send_held_request(void)
{
	link_hold();
	MUST(write_text(REQUEST));
}

static void half_close_and_read(void)
{
	send_held_request();
	MUST(shutdown(peer, SHUT_WR));
	link_release();
	CHECK(peer_receives(peer, REQUEST));
}

/* The FIN arrives, and the request that follows it stays on the link. */
static void await_fin_and_lose_the_request(void)
{
	close(peer);
	CHECK(await_state(fd, TCP_CLOSE_WAIT));
	link_hold();
	MUST(send(fd, REQUEST, strlen(REQUEST), 0));
}

static int unacknowledged(void)
{
	int count;

	MUST(ioctl(fd, SIOCOUTQ, &count));
	return count;
}

static void reopen(const char *where)
{
	const struct fin_conn_hooks hooks = { .size = sizeof(hooks),
					      .open = open_socket,
					      .close = close_socket };

	snprintf(target, sizeof(target), "%s", where);
	reopen_pool(FIN_OPTS(fin_pool_opts, .conn_hooks = is_foreign ? &hooks : NULL));
}

FIXTURE(crossing){};

FIXTURE_VARIANT(crossing)
{
	const char *watcher;
	bool is_foreign;
};

FIXTURE_VARIANT_ADD(crossing, poll){ "poll" };
FIXTURE_VARIANT_ADD(crossing, finwatch){ "finwatch" };
FIXTURE_VARIANT_ADD(crossing, foreign){ "auto", true };

FIXTURE_SETUP(crossing)
{
	char where[32];

	if (!link_start(ROUND_TRIP_NS))
		SKIP(return, "needs a network namespace and /dev/net/tun");
	setenv("FINLOOP_WATCHER", variant->watcher, 1);
	is_foreign = variant->is_foreign;
	rig_setup();
	backend = own(peer_listen(&backend_addr, "0.0.0.0:0"));
	snprintf(where, sizeof(where), LINK_FAR ":%u", fin_addr_port(&backend_addr));
	reopen(where);
	lease_used_connection();
}

FIXTURE_TEARDOWN(crossing)
{
	rig_teardown();
}

TEST_F(crossing, a_close_before_the_request_arrives_is_shown_and_counted_once)
{
	struct fin_pool_stats of_backend = { .size = sizeof(of_backend) };

	send_held_request();
	close(peer);
	link_release();
	EXPECT_EQ(1, verdict());
	EXPECT_EQ(1, AWAIT(start_check()));
	EXPECT_EQ(1, stats().unread);
	MUST(fin_route_get_backend(route, 0, NULL, &of_backend));
	EXPECT_EQ(1, of_backend.unread);
}

TEST_F(crossing, an_abort_before_the_request_arrives_shows_nothing)
{
	send_held_request();
	peer_reset(peer);
	link_release();
	EXPECT_EQ(0, verdict());
	EXPECT_EQ(0, stats().unread);
}

TEST_F(crossing, a_close_with_the_request_unread_shows_nothing)
{
	MUST(write_text(REQUEST));
	ASSERT_TRUE(await_readable(peer));
	close(peer);
	EXPECT_EQ(0, verdict());
}

TEST_F(crossing, a_read_and_a_close_show_nothing)
{
	MUST(write_text(REQUEST));
	ASSERT_TRUE(peer_receives(peer, REQUEST));
	close(peer);
	EXPECT_EQ(0, verdict());
}

TEST_F(crossing, a_read_and_an_abort_show_nothing)
{
	MUST(write_text(REQUEST));
	ASSERT_TRUE(peer_receives(peer, REQUEST));
	peer_reset(peer);
	EXPECT_EQ(0, verdict());
}

TEST_F(crossing, a_half_close_a_read_and_a_close_show_nothing)
{
	half_close_and_read();
	close(peer);
	EXPECT_EQ(0, verdict());
}

TEST_F(crossing, a_half_close_a_read_and_lingering_show_nothing)
{
	half_close_and_read();
	EXPECT_EQ(0, verdict());
	close(peer);
}

/*
 * This is why the verdict is not proof. The peer's delayed acknowledgement can leave before its
 * abort if the test is held up, and then the test tries again.
 */
static ssize_t verdict_after_half_close(size_t bytes_read)
{
	char text[sizeof(REQUEST)];

	for (;;) {
		ssize_t result;

		send_held_request();
		MUST(shutdown(peer, SHUT_WR));
		link_release();
		CHECK(recv(peer, text, bytes_read, MSG_WAITALL) == bytes_read);
		if (bytes_read == strlen(REQUEST))
			peer_reset(peer);
		else
			close(peer);
		CHECK(await_state(fd, TCP_CLOSE));
		result = verdict();
		if (unacknowledged())
			return result;
		CHECK(!result);
		discard();
		run_iterations(2);
		lease_used_connection();
	}
}

TEST_F(crossing, a_half_close_a_read_and_an_abort_look_like_an_early_close)
{
	EXPECT_EQ(1, verdict_after_half_close(strlen(REQUEST)));
}

TEST_F(crossing, so_do_a_half_close_and_a_close_with_part_unread)
{
	EXPECT_EQ(1, verdict_after_half_close(1));
}

TEST_F(crossing, one_acknowledged_byte_spoils_the_evidence)
{
	MUST(write_text("r"));
	ASSERT_TRUE(peer_receives(peer, "r"));
	send_held_request();
	close(peer);
	link_release();
	ASSERT_TRUE(await_state(fd, TCP_CLOSE));
	EXPECT_EQ(0, verdict());
}

TEST_F(crossing, a_goodbye_that_is_left_unread_does_not_hide_the_fin)
{
	if (stream)
		fin_stream_pause(stream);
	send_held_request();
	MUST(send(peer, "bye", 3, 0));
	close(peer);
	link_release();
	ASSERT_TRUE(await_state(fd, TCP_CLOSE));
	EXPECT_EQ(1, AWAIT(start_check()));
}

TEST_F(crossing, a_goodbye_before_an_abort_is_not_taken_for_a_fin)
{
	if (stream)
		fin_stream_pause(stream);
	send_held_request();
	MUST(send(peer, "bye", 3, 0));
	peer_reset(peer);
	link_release();
	ASSERT_TRUE(await_state(fd, TCP_CLOSE));
	EXPECT_EQ(0, AWAIT(start_check()));
}

TEST_F(crossing, the_evidence_outlasts_a_write_that_takes_the_error)
{
	send_held_request();
	close(peer);
	link_release();
	ASSERT_TRUE(await_state(fd, TCP_CLOSE));
	EXPECT_GT(0, write_text("more"));
	EXPECT_EQ(1, verdict());
}

TEST_F(crossing, the_wait_for_a_reset_that_never_comes_ends)
{
	await_fin_and_lose_the_request();
	EXPECT_EQ(0, verdict());
	EXPECT_EQ(TCP_CLOSE_WAIT, tcp_state(fd));
}

TEST_F(crossing, a_cancel_or_the_end_of_the_lease_ends_the_wait)
{
	fin_op op;

	await_fin_and_lose_the_request();
	op = start_check();
	fin_op_cancel(loop, op);
	EXPECT_EQ(-ECANCELED, AWAIT(op));
	op = start_check();
	discard();
	EXPECT_EQ(-FIN_ECLOSED, start_check());
	EXPECT_EQ(-ECANCELED, AWAIT(op));
}

TEST_F(crossing, the_check_goes_on_after_the_library_or_the_pool_has_closed)
{
	fin_op op;

	await_fin_and_lose_the_request();
	op = start_check();
	if (is_foreign) {
		fin_conn_lost(conn);
		close(fd);
		fd = -1;
		EXPECT_EQ(-EBADF, start_check());
	} else {
		fin_close(pool);
	}
	link_release();
	EXPECT_EQ(1, AWAIT(op));
}

TEST_F(crossing, a_unix_socket_shows_nothing)
{
	close(peer);
	discard();
	run_iterations(2);
	backend = own(peer_listen(&backend_addr, "unix:socket"));
	reopen("unix:socket");
	lease();
	MUST(write_text(REQUEST));
	close(backend_accept());
	EXPECT_EQ(0, verdict());
}

TEST_HARNESS_MAIN
