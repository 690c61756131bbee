// SPDX-License-Identifier: GPL-2.0
/* Options before a connect, the mode of a Unix listener, a reset, and the names of errors. */
#include <netinet/tcp.h>
#include <sys/stat.h>

#include <kselftest_harness.h>

#include "rig.h"

RIG_FIXTURE(option);

#define SEGMENT 700

/* The peer learns this from the SYN, and so sees it only if it is set before the connect. */
static int set_segment(void *result, int fd, const struct fin_addr *peer)
{
	CHECK(peer->sa.sa_family == AF_INET);
	MUST(setsockopt(fd, IPPROTO_TCP, TCP_MAXSEG, &(int){ SEGMENT }, sizeof(int)));
	return *(int *)result;
}

static bool accepts_configured(int listener)
{
	struct sockaddr_in from = { 0 };
	int fd = own(accept(listener, &from, &(socklen_t){ sizeof(from) })), segment;

	MUST(getsockopt(fd, IPPROTO_TCP, TCP_MAXSEG, &segment, &(socklen_t){ sizeof(segment) }));
	return segment <= SEGMENT && from.sin_addr.s_addr == htonl(INADDR_LOOPBACK + 8);
}

TEST_F(option, every_way_to_connect_configures_its_socket_first)
{
	int result = 0;
	struct fin_connect_opts opts = { sizeof(opts), .configure = set_segment, .ctx = &result };
	struct fin_route *route;
	struct fin_pool *pool;
	struct fin_addr addr;
	int listener = own(peer_listen(&addr, "127.0.0.1:0"));
	char name[32];

	MUST(fin_addr_parse(&opts.local, "127.0.0.9:0"));
	set_test_name("127.0.0.1");
	snprintf(name, sizeof(name), "app.test:%u", fin_addr_port(&addr));
	MUST(fin_pool_new(loop, &pool, FIN_OPTS(fin_pool_opts, .connect = &opts)));
	MUST(fin_pool_route(pool, &route, name, NULL));
	for (int pass = 0; pass < 2; pass++, result = -EPERM) {
		ASSERT_EQ(result,
			  AWAIT(fin_connect_with(loop, &addr, &opts, record_stream, &waited)));
		EXPECT_TRUE(result || accepts_configured(listener));
		ASSERT_EQ(result,
			  AWAIT(fin_connect_name_with(loop, name, &opts, record_stream, &waited)));
		EXPECT_TRUE(result || accepts_configured(listener));
		ASSERT_EQ(result, AWAIT(fin_pool_acquire(route, NULL, record_stream, &waited)));
		EXPECT_TRUE(result || accepts_configured(listener));
	}
	EXPECT_FALSE(is_readable(listener));
}

TEST_F(option, a_unix_listener_gets_its_mode_whatever_the_umask)
{
	struct fin_listener *listener;
	struct fin_addr addr;
	struct stat st;

	umask(027);
	MUST(fin_addr_parse(&addr, "unix:socket"));
	EXPECT_EQ(-EINVAL, fin_listen(loop, &listener, &addr,
				      FIN_OPTS(fin_listen_opts, .mode = 04660), NULL, NULL));
	MUST(fin_listen(loop, &listener, &addr, FIN_OPTS(fin_listen_opts, .mode = 0660), NULL,
			NULL));
	MUST(stat("socket", &st));
	EXPECT_EQ(S_IFSOCK | 0660, st.st_mode);
	MUST(fin_addr_parse(&addr, "unix:@abstract"));
	EXPECT_EQ(-EINVAL, fin_listen(loop, &listener, &addr,
				      FIN_OPTS(fin_listen_opts, .mode = 0600), NULL, NULL));
}

TEST_F(option, a_reset_reaches_the_peer_as_an_error)
{
	char byte;
	int peer;

	fin_stream_reset(stream_pair(&peer, "127.0.0.1:0"));
	POLL_UNTIL(is_readable(peer));
	EXPECT_EQ(-1, read(own(peer), &byte, 1));
	EXPECT_EQ(ECONNRESET, errno);
}

TEST(errors_have_names)
{
	EXPECT_STREQ("ECONNRESET", fin_error_name(-ECONNRESET));
	EXPECT_STREQ("FIN_ENONAME", fin_error_name(-FIN_ENONAME));
	EXPECT_STREQ("OK", fin_error_name(0));
	EXPECT_STREQ("UNKNOWN", fin_error_name(INT64_MIN));
	EXPECT_STREQ("UNKNOWN", fin_error_name(-3999));
	for (int error = FIN_ECLOSED; error <= FIN_EREFUSED; error++) {
		EXPECT_EQ(0, strncmp("FIN_E", fin_error_name(-error), 5));
	}
}

TEST_HARNESS_MAIN
