// SPDX-License-Identifier: GPL-2.0
/* Sockets that come from elsewhere, and connections that fail before they are accepted. */
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <kselftest_harness.h>

#include "rig.h"

RIG_FIXTURE(listener);

static int accept_error, accept_failures;

/* It stands in for libc's, since no peer on loopback can cause these errors. */
int accept4(int fd, struct sockaddr *addr, socklen_t *len, int flags)
{
	if (!accept_failures)
		return (int)syscall(SYS_accept4, fd, addr, len, flags);
	accept_failures--;
	errno = accept_error;
	return -1;
}

static int nodelay(int fd)
{
	int value;

	MUST(getsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &value, &(socklen_t){ sizeof(value) }));
	return value;
}

/* Prepare @fd as a service manager would hand it over. */
static int inherited(int fd)
{
	MUST(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 0 }, sizeof(int)));
	MUST(fcntl(fd, F_SETFD, 0));
	return fd;
}

TEST_F(listener, an_adopted_one_gives_no_delay_even_to_connections_that_were_waiting)
{
	struct fin_listener *listener;
	struct outcome got = { 0 };
	struct fin_addr addr;
	int fd = inherited(peer_listen(&addr, "127.0.0.1:0"));

	own(peer_connect(&addr));
	ASSERT_TRUE(await_readable(fd));
	MUST(fin_listener_adopt(loop, &listener, fd, record_stream, &got));
	RUN_UNTIL(got.calls);
	EXPECT_EQ(1, nodelay(fin_stream_fd(got.stream)));
	own(peer_connect(&addr));
	RUN_UNTIL(got.calls == 2);
	EXPECT_EQ(1, nodelay(fin_stream_fd(got.stream)));
	EXPECT_EQ(FD_CLOEXEC, fcntl(fd, F_GETFD));
}

TEST_F(listener, an_adopted_connection_gets_the_defaults_of_our_own)
{
	struct fin_stream *stream;
	int fds[2];

	peer_pair(fds, "127.0.0.1:0");
	own(fds[1]);
	MUST(fin_stream_adopt(loop, &stream, inherited(fds[0])));
	EXPECT_EQ(1, nodelay(fds[0]));
	EXPECT_EQ(FD_CLOEXEC, fcntl(fds[0], F_GETFD));
}

static void listen_on(struct fin_addr *addr, struct outcome *got)
{
	struct fin_listener *listener;

	MUST(fin_listener_adopt(loop, &listener, peer_listen(addr, "127.0.0.1:0"), record_stream,
				got));
}

TEST_F(listener, the_errors_of_one_connection_are_retried_and_not_reported)
{
	static const int errors[] = {
		ENETDOWN,     EPROTO,	  ENOPROTOOPT, EHOSTDOWN, ENONET,
		EHOSTUNREACH, EOPNOTSUPP, ENETUNREACH, EINTR,	  ECONNABORTED
	};
	struct outcome got = { 0 };
	struct fin_addr addr;

	listen_on(&addr, &got);
	for (size_t i = 0; i < ARRAY_SIZE(errors); i++) {
		accept_error = errors[i];
		accept_failures = 2;
		own(peer_connect(&addr));
		RUN_UNTIL(got.calls == i + 1);
		ASSERT_EQ(0, got.result);
	}
}

TEST_F(listener, such_an_error_that_never_clears_does_not_spin_the_loop)
{
	struct outcome got = { 0 };
	struct fin_addr addr;
	uint64_t start_ns = fin_now(), iterations;

	listen_on(&addr, &got);
	accept_error = ECONNABORTED;
	accept_failures = INT32_MAX;
	own(peer_connect(&addr));
	iterations = iterations_during(FIN_MS(100));
	EXPECT_LT(iterations, 10 + (fin_now() - start_ns) / FIN_MS(2));
	accept_failures = 0;
	RUN_UNTIL(got.calls);
	EXPECT_EQ(0, got.result);
}

TEST_F(listener, one_whose_loop_has_no_room_for_receive_buffers_is_refused)
{
	struct fin_listener *listener;
	struct fin_addr addr;
	struct rlimit limit;
	int fd = own(peer_listen(&addr, "127.0.0.1:0")), listened, adopted;
	char pages[128];

	rig_reopen(FIN_OPTS(fin_loop_opts, .buffer_count = 64, .buffer_size = 1 << 20));
	MUST(fin_addr_parse(&addr, "127.0.0.1:0"));
	MUST(file_read("/proc/self/statm", pages, sizeof(pages)));
	MUST(getrlimit(RLIMIT_AS, &limit));
	MUST(setrlimit(RLIMIT_AS,
		       &(struct rlimit){ strtoul(pages, NULL, 10) * getpagesize() + (32 << 20),
					 limit.rlim_max }));
	listened = fin_listen(loop, &listener, &addr, NULL, NULL, NULL);
	adopted = fin_listener_adopt(loop, &listener, fd, NULL, NULL);
	MUST(setrlimit(RLIMIT_AS, &limit));
	EXPECT_EQ(-ENOMEM, listened);
	EXPECT_EQ(-ENOMEM, adopted);
	EXPECT_EQ(0, fin_listen(loop, &listener, &addr, NULL, NULL, NULL));
}

TEST_HARNESS_MAIN
