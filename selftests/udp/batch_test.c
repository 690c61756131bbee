// SPDX-License-Identifier: GPL-2.0
/* Batches and offload must not show in what a UDP socket delivers, or to those who share it. */
#include <fcntl.h>
#include <net/if.h>
#include <netinet/udp.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <kselftest_harness.h>

#include "rig.h"

RIG_FIXTURE_WITH(udp_batch, rig_setup_for_udp);

#define MAX_SENDS 400
#define LARGEST	  65507

/* What one socket should get. Datagram N is the pattern from offset N on. */
struct inbox {
	struct fin_udp *udp;
	struct fin_addr addr;
	size_t lens[MAX_SENDS];
	int expected;
	int received;
	int pauses_one_in;
};

static char pattern[LARGEST + MAX_SENDS];
static struct fin_udp *sender;
static struct fin_addr sender_addr;
static int sends_started, sends_ended;

static struct fin_udp *bound(const char *where, struct fin_addr *addr)
{
	struct fin_udp *udp;

	MUST(fin_addr_parse(addr, where));
	MUST(fin_udp_new(loop, &udp, addr, 0));
	MUST(fin_udp_addr(udp, addr));
	return udp;
}

static int plain_socket(const char *where, struct fin_addr *addr)
{
	int fd;

	MUST(fin_addr_parse(addr, where));
	fd = MUST(socket(addr->sa.sa_family, SOCK_DGRAM, 0));
	MUST(bind(fd, &addr->sa, addr->len));
	MUST(getsockname(fd, &addr->sa, &addr->len));
	return fd;
}

static void open_sender(const char *where)
{
	pattern_fill(pattern, sizeof(pattern), 0);
	sender = bound(where, &sender_addr);
}

static bool has_gro(int fd)
{
	int value = 0;

	MUST(getsockopt(fd, SOL_UDP, UDP_GRO, &value, &(socklen_t){ sizeof(value) }));
	return value;
}

static void take(void *ctx, const void *data, ssize_t len, const struct fin_addr *from)
{
	struct inbox *inbox = ctx;

	if (inbox->pauses_one_in && !random_below(inbox->pauses_one_in))
		fin_udp_receive(inbox->udp, NULL, NULL);
	CHECK(inbox->received < inbox->expected && len == (ssize_t)inbox->lens[inbox->received]);
	CHECK(pattern_matches(data, len, inbox->received++));
	CHECK(!((uintptr_t)data % _Alignof(uint64_t)));
	CHECK(!memcmp(&from->storage, &sender_addr.storage, sizeof(from->storage)));
}

static void open_inbox(struct inbox *inbox, const char *where)
{
	inbox->udp = bound(where, &inbox->addr);
	fin_udp_receive(inbox->udp, take, inbox);
}

/* The context holds the send's number and the result that it should get. */
static void sent(void *ctx, ssize_t result)
{
	ssize_t *wanted = ctx;

	CHECK(wanted[0] == sends_ended++ && wanted[1] == result);
	free(wanted);
}

static void send_expecting(const struct fin_addr *to, const void *data, size_t len, ssize_t result)
{
	ssize_t *wanted = calloc(2, sizeof(*wanted));

	if (!wanted)
		abort();
	wanted[0] = sends_started++;
	wanted[1] = result;
	MUST(fin_udp_send(sender, to, data, len, sent, wanted));
}

static void post(struct inbox *inbox, int count, size_t len)
{
	while (count--) {
		CHECK(inbox->expected < MAX_SENDS);
		inbox->lens[inbox->expected] = len;
		send_expecting(&inbox->addr, pattern + inbox->expected++, len, (ssize_t)len);
	}
}

static void await_sends(void)
{
	RUN_UNTIL(sends_ended == sends_started);
}

static void await_all(struct inbox *inbox)
{
	await_sends();
	while (inbox->received < inbox->expected) {
		int before = inbox->received;

		fin_udp_receive(inbox->udp, take, inbox);
		RUN_UNTIL(inbox->received > before);
	}
	inbox->expected = 0;
	inbox->received = 0;
}

/* A socket with UDP_GRO gets a run as one packet, which shows how it was sent. */
static int run_detector(struct fin_addr *addr)
{
	int fd = own(plain_socket("127.0.0.1:0", addr));

	set_option(fd, SOL_UDP, UDP_GRO, 1);
	return fd;
}

static ssize_t next_packet_len(int fd)
{
	CHECK(await_readable(fd));
	return recv(fd, NULL, 0, MSG_TRUNC | MSG_DONTWAIT);
}

TEST_F(udp_batch, a_run_ends_at_a_shorter_a_longer_or_an_empty_datagram_and_at_its_limits)
{
	static const int sends[][2] = { { 3, 100 }, { 2, 50 }, { 2, 200 },  { 2, 0 },
					{ 70, 10 }, { 1, 20 }, { 3, 30000 } };
	static const int packets[] = { 350, 50, 400, 0, 0, 640, 60, 20, 60000, 30000 };
	struct inbox inbox = { 0 };
	int fd = run_detector(&inbox.addr);

	open_sender("127.0.0.1:0");
	for (size_t i = 0; i < ARRAY_SIZE(sends); i++)
		post(&inbox, sends[i][0], sends[i][1]);
	await_sends();
	for (size_t i = 0; i < ARRAY_SIZE(packets); i++)
		EXPECT_EQ(packets[i], next_packet_len(fd));
}

TEST_F(udp_batch, a_busy_socket_takes_runs_whole_and_can_pause_at_each_datagram)
{
	struct inbox inbox = { .pauses_one_in = 1 };

	open_sender("127.0.0.1:0");
	open_inbox(&inbox, "127.0.0.1:0");
	for (int round = 0; round < 3; round++) {
		post(&inbox, 40, 101);
		post(&inbox, 1, 7);
		post(&inbox, 40, 1200);
		await_all(&inbox);
	}
	EXPECT_TRUE(has_gro(fin_udp_fd(inbox.udp)));
}

static size_t random_len(void)
{
	static const uint32_t limits[] = { 2, 20, 1500, 1500, 9000, LARGEST + 1 };

	return random_below(limits[random_below(ARRAY_SIZE(limits))]);
}

/* It stays within what a default receive buffer holds, with the kernel's overhead. */
static void post_random_burst(struct inbox inboxes[3])
{
	size_t room[3] = { 160000, 160000, 160000 };

	for (int runs = 1 + random_below(40); runs--;) {
		int which = random_below(3), count = random_below(2) ? 1 : 1 + random_below(80);
		size_t len = random_len(), cost = 2 * len + 1200;

		for (; count-- && room[which] >= cost; room[which] -= cost)
			post(&inboxes[which], 1, len);
		if (!random_below(10))
			send_expecting(&inboxes[which].addr, pattern, sizeof(pattern), -EMSGSIZE);
		for (int n = random_below(10) ? 0 : 3; n--;)
			send_expecting(NULL, pattern, 100, -EDESTADDRREQ);
	}
}

TEST_F(udp_batch, seeded_bursts_of_mixed_sizes_and_destinations_arrive_in_order)
{
	static struct inbox inboxes[3];

	for (int round = 0; round < rounds(60) + 1; round++) {
		const char *where = round % 2 ? "127.0.0.1:0" : "[::1]:0";

		/* The first is the library's own, the second is exposed, and the third is adopted. */
		open_sender(where);
		open_inbox(&inboxes[0], where);
		open_inbox(&inboxes[1], where);
		fin_udp_fd(inboxes[1].udp);
		MUST(fin_udp_adopt(loop, &inboxes[2].udp, plain_socket(where, &inboxes[2].addr)));
		for (int burst = 0; burst < 8; burst++) {
			post_random_burst(inboxes);
			for (int i = 0; i < 3; i++)
				inboxes[i].pauses_one_in = random_below(20);
			for (int i = 0; i < 3; i++)
				await_all(&inboxes[i]);
		}
		fin_close(sender);
		for (int i = 0; i < 3; i++)
			fin_close(inboxes[i].udp);
	}
}

TEST_F(udp_batch, a_run_that_is_too_large_for_the_path_goes_one_by_one)
{
	struct ifreq lo = { .ifr_name = "lo", .ifr_mtu = 1280 };
	struct inbox inbox = { 0 };

	if (!enter_namespace(CLONE_NEWNET))
		SKIP(return, "needs a network namespace: %s", strerror(errno));
	open_sender("127.0.0.1:0");
	MUST(ioctl(fin_udp_fd(sender), SIOCSIFMTU, &lo));
	open_inbox(&inbox, "127.0.0.1:0");
	post(&inbox, 1, 10);
	post(&inbox, 10, 2000);
	await_all(&inbox);

	/* Without fragments, only the datagrams that do not fit fail. */
	open_sender("127.0.0.1:0");
	set_option(fin_udp_fd(sender), IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
	for (int i = 0; i < 3; i++)
		send_expecting(&inbox.addr, pattern, 2000, -EMSGSIZE);
	post(&inbox, 1, 500);
	await_all(&inbox);
}

TEST_F(udp_batch, runs_come_back_some_time_after_a_refusal)
{
	struct inbox inbox = { 0 };
	int fd = run_detector(&inbox.addr), singles = 0;

	open_sender("127.0.0.1:0");
	set_option(fin_udp_fd(sender), SOL_SOCKET, SO_NO_CHECK, 1);
	for (;; singles += 32) {
		ssize_t len;

		inbox.expected = 0;
		post(&inbox, 32, 10);
		await_sends();
		len = next_packet_len(fd);
		if (len == 320)
			break;
		ASSERT_TRUE(len == 10 && singles < 10000);
		for (int i = 1; i < 32; i++)
			ASSERT_EQ(10, next_packet_len(fd));
		set_option(fin_udp_fd(sender), SOL_SOCKET, SO_NO_CHECK, 0);
	}
	EXPECT_GT(singles, 32);
}

TEST_F(udp_batch, a_segment_size_that_the_user_has_set_is_kept)
{
	struct inbox inbox = { 0 };
	int fd = own(plain_socket("127.0.0.1:0", &inbox.addr));

	open_sender("127.0.0.1:0");
	post(&inbox, 2, 200);
	await_sends();
	set_option(fin_udp_fd(sender), SOL_UDP, UDP_SEGMENT, 100);
	post(&inbox, 2, 200);
	await_sends();
	for (int i = 0; i < 6; i++)
		EXPECT_EQ(i < 2 ? 200 : 100, next_packet_len(fd));
}

TEST_F(udp_batch, an_error_from_icmp_fails_only_the_first_send_of_a_run)
{
	struct inbox inbox = { 0 };
	struct fin_addr closed;
	struct pollfd failed;

	open_sender("127.0.0.1:0");
	open_inbox(&inbox, "127.0.0.1:0");
	own(reserve_udp_port(&closed));
	failed = (struct pollfd){ .fd = fin_udp_fd(sender) };
	set_option(failed.fd, IPPROTO_IP, IP_RECVERR, 1);
	send_expecting(&closed, pattern, 1, 1);
	POLL_UNTIL(poll(&failed, 1, 0));
	send_expecting(&inbox.addr, pattern, 100, -ECONNREFUSED);
	post(&inbox, 5, 100);
	await_all(&inbox);
}

TEST_F(udp_batch, runs_are_split_whatever_else_the_socket_reports)
{
	struct inbox inbox = { 0 };
	int fd = plain_socket("127.0.0.1:0", &inbox.addr);

	set_option(fd, SOL_UDP, UDP_GRO, 1);
	set_option(fd, SOL_SOCKET, SO_TIMESTAMPNS, 1);
	set_option(fd, IPPROTO_IP, IP_PKTINFO, 1);
	open_sender("127.0.0.1:0");
	MUST(fin_udp_adopt(loop, &inbox.udp, fd));
	post(&inbox, 50, 33);
	await_all(&inbox);
}

TEST_F(udp_batch, a_socket_whose_descriptor_was_asked_for_keeps_its_datagrams_apart)
{
	struct inbox inbox = { 0 };
	int fd;

	open_sender("127.0.0.1:0");
	open_inbox(&inbox, "127.0.0.1:0");
	fd = fin_udp_fd(inbox.udp);
	post(&inbox, 50, 100);
	await_all(&inbox);
	fin_udp_receive(inbox.udp, NULL, NULL);
	post(&inbox, 50, 100);
	await_sends();
	EXPECT_EQ(100, next_packet_len(fd));
}

TEST_F(udp_batch, an_adopted_socket_leaves_its_settings_and_unread_datagrams_to_others)
{
	struct inbox inbox = { 0 };
	int other = own(plain_socket("127.0.0.1:0", &inbox.addr)), fd = MUST(dup(other));

	open_sender("127.0.0.1:0");
	MUST(fin_udp_adopt(loop, &inbox.udp, fd));
	EXPECT_EQ(FD_CLOEXEC, fcntl(fd, F_GETFD));
	post(&inbox, 50, 100);
	await_all(&inbox);
	inbox.pauses_one_in = 1;
	post(&inbox, 50, 100);
	RUN_UNTIL(inbox.received && sends_ended == sends_started);
	fin_close(inbox.udp);
	run_iterations(2);
	EXPECT_FALSE(has_gro(other) || (fcntl(other, F_GETFL) & O_NONBLOCK));
	for (int i = 1; i < 50; i++)
		ASSERT_EQ(100, next_packet_len(other));
}

TEST_F(udp_batch, only_a_udp_socket_can_be_adopted)
{
	int tcp = own(socket(AF_INET, SOCK_STREAM, 0));
	struct fin_udp *udp;

	EXPECT_EQ(-EPROTOTYPE, fin_udp_adopt(loop, &udp, tcp));
	EXPECT_EQ(0, fcntl(tcp, F_GETFD));
	EXPECT_EQ(-EPROTOTYPE, fin_udp_adopt(loop, &udp, own(socket(AF_UNIX, SOCK_DGRAM, 0))));
	EXPECT_EQ(-ENOTSOCK, fin_udp_adopt(loop, &udp, own(open(".", O_RDONLY))));
	EXPECT_EQ(-EBADF, fin_udp_adopt(loop, &udp, -1));
}

TEST_F(udp_batch, idle_and_paused_sockets_hold_no_large_buffer)
{
	static struct inbox inboxes[100];
	size_t before = heap_in_use();

	open_sender("127.0.0.1:0");
	for (size_t i = 0; i < ARRAY_SIZE(inboxes); i++) {
		open_inbox(&inboxes[i], "127.0.0.1:0");
		inboxes[i].pauses_one_in = i % 2;
		post(&inboxes[i], 2, 100);
		RUN_UNTIL(inboxes[i].received && sends_ended == sends_started);
	}
	EXPECT_LT(heap_in_use(), before + (1 << 20));
}

TEST_F(udp_batch, without_memory_datagrams_wait_and_the_loop_sleeps)
{
	struct outcome fired = { 0 };
	struct inbox inbox = { 0 };
	struct fin_timer *timer;
	int iterations = 0;

	open_sender("127.0.0.1:0");
	open_inbox(&inbox, "127.0.0.1:0");
	run_iterations(1);
	fin_udp_receive(inbox.udp, NULL, NULL);
	post(&inbox, 10, 100);
	await_sends();
	fin_udp_receive(inbox.udp, take, &inbox);
	MUST(fin_timer_new(loop, &timer, count_call, &fired));
	fin_timer_start(timer, FIN_MS(50), 0);
	fail_allocations(1);
	for (; !fired.calls; iterations++)
		MUST(fin_loop_run(loop, FIN_RUN_ONCE));
	fail_allocations(0);
	EXPECT_LT(iterations, 20);
	EXPECT_EQ(0, inbox.received);
	RUN_UNTIL(inbox.received == 10);
}

static void take_unless_error(void *ctx, const void *data, ssize_t len, const struct fin_addr *from)
{
	if (len == -ENOSPC)
		record(&waited, len);
	else
		take(ctx, data, len, from);
}

TEST_F(udp_batch, if_the_engine_cannot_wait_datagrams_still_arrive_and_the_loop_sleeps)
{
	struct inbox inbox = { 0 };

	open_sender("127.0.0.1:0");
	run_iterations(1);
	refuse_syscall(SYS_epoll_ctl, ENOSPC);
	open_inbox(&inbox, "127.0.0.1:0");
	fin_udp_receive(inbox.udp, take_unless_error, &inbox);
	RUN_UNTIL(waited.calls);
	EXPECT_LT(iterations_during(FIN_MS(50)), 20);
	post(&inbox, 10, 100);
	RUN_UNTIL(inbox.received == 10);
}

static void take_and_close(void *ctx, const void *data, ssize_t len, const struct fin_addr *from)
{
	fin_close(((struct inbox *)ctx)->udp);
	take(ctx, data, len, from);
}

TEST_F(udp_batch, a_close_in_the_callback_ends_the_batch)
{
	struct inbox inbox = { 0 };

	open_sender("127.0.0.1:0");
	open_inbox(&inbox, "127.0.0.1:0");
	fin_udp_receive(inbox.udp, take_and_close, &inbox);
	post(&inbox, 10, 100);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(1, inbox.received);
}

TEST_HARNESS_MAIN
