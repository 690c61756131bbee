// SPDX-License-Identifier: GPL-2.0
/* Uses of sockets and processes that a simple module would get wrong. */
#include <signal.h>

#include "device.h"

TEST_F(finwatch, a_socket_has_one_watch_in_the_whole_module)
{
	struct finwatch_add watch = add(sock, 0);
	int first = dev;

	EXPECT_EQ(-EEXIST, try_add(dup(sock)));
	open_device();
	EXPECT_EQ(-EEXIST, try_add(sock));
	MUST(call(first, FINWATCH_REMOVE,
		  &(struct finwatch_remove){ watch.slot, watch.generation }));
	EXPECT_EQ(0, try_add(sock));
}

static void dissolve(int fd)
{
	MUST(connect(fd, &(struct sockaddr){ AF_UNSPEC }, sizeof(struct sockaddr)));
}

TEST_F(finwatch, dissolving_a_connection_ends_its_watch)
{
	struct finwatch_add watch = add_idle(sock, FINWATCH_ADD_REAP);
	struct fin_addr addr;
	int listener = peer_listen(&addr, "127.0.0.1:0");

	dissolve(sock);
	EXPECT_EQ(FINWATCH_ERROR, next_event().flags);
	MUST(connect(sock, &addr.sa, addr.len));
	close(accept(listener, NULL, NULL));
	await_arrival(sock);
	allow_time_to_reap();
	EXPECT_EQ(TCP_CLOSE_WAIT, tcp_state(sock));
	EXPECT_EQ(FINWATCH_IDLE | FINWATCH_ERROR, word(watch));
	EXPECT_FALSE(is_readable(dev));
}

/* The reap runs on this core, and a real-time task keeps it from that until it sleeps. */
TEST_F(finwatch, a_late_reap_spares_the_next_connection_of_the_same_socket)
{
	struct fin_addr addr;
	int listener = peer_listen(&addr, "127.0.0.1:0"), late = 0;

	stay_on_this_cpu();
	if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 }))
		SKIP(return, "needs real-time priority: %s", strerror(errno));

	for (int i = 0; i < 10; i++) {
		struct finwatch_add watch;

		connect_pair("127.0.0.1:0");
		watch = add_idle(sock, FINWATCH_ADD_REAP);
		shutdown(peer, SHUT_WR);
		late += tcp_state(sock) == TCP_CLOSE_WAIT;
		dissolve(sock);
		MUST(connect(sock, &addr.sa, addr.len));
		close(accept(listener, NULL, NULL));
		await_arrival(sock);
		allow_time_to_reap();
		ASSERT_EQ(TCP_CLOSE_WAIT, tcp_state(sock));
		MUST(remove_watch(watch));
	}
	EXPECT_GT(late, 0);
}

TEST_F(finwatch, listening_connecting_and_unconnected_sockets_are_refused)
{
	struct fin_addr addr;
	int listener = peer_listen(&addr, "127.0.0.1:0");
	int fd = MUST(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));

	EXPECT_EQ(-ENOTCONN, try_add(listener));
	EXPECT_EQ(-ENOTCONN, try_add(fd));
	MUST(listen(listener, 0));
	peer_connect(&addr);
	ASSERT_TRUE(await_readable(listener));
	ASSERT_TRUE(connect(fd, &addr.sa, addr.len) && errno == EINPROGRESS);
	ASSERT_EQ(TCP_SYN_SENT, tcp_state(fd));
	EXPECT_EQ(-ENOTCONN, try_add(fd));
}

TEST_F(finwatch, a_raised_low_water_mark_is_refused)
{
	MUST(setsockopt(sock, SOL_SOCKET, SO_RCVLOWAT, &(int){ 2 }, sizeof(int)));
	EXPECT_EQ(-EINVAL, try_add(sock));
}

TEST_F(finwatch, a_child_of_fork_can_do_nothing_to_its_parents_watches)
{
	struct finwatch_add watch = add_idle(sock, 0);
	struct finwatch_event event;
	pid_t pid;

	shutdown(peer, SHUT_WR);
	ASSERT_TRUE(await_readable(dev));
	pid = MUST(fork());
	if (!pid) {
		CHECK(try_add(peer) == -EPERM && remove_watch(watch) == -EPERM &&
		      set_up(dev, 1) == -EPERM);
		CHECK(read(dev, &event, sizeof(event)) < 0 && errno == EPERM);
		CHECK(msync(table, 4096, MS_ASYNC) && errno == ENOMEM);
		CHECK(mmap(NULL, 4096, PROT_READ, MAP_SHARED, dev, 0) == MAP_FAILED &&
		      errno == EPERM);
		_exit(0);
	}
	EXPECT_EQ(0, exit_status(pid));
	EXPECT_EQ(FINWATCH_FIN, next_event().flags);
}

/* Only one watch is allowed, so a socket that can be watched again has been let go. */
static bool is_let_go(int fd)
{
	open_device();
	return !try_add(fd);
}

TEST_F(finwatch, a_child_that_has_closed_the_device_pins_nothing)
{
	int ready[2];
	char byte;
	pid_t pid;

	add(sock, 0);
	MUST(pipe(ready));
	pid = MUST(fork());
	if (!pid) {
		close(dev);
		close(ready[1]);
		pause();
	}
	close(ready[1]);
	ASSERT_EQ(0, read(ready[0], &byte, 1));
	munmap(table, SLOTS * sizeof(*table));
	close(dev);
	EXPECT_TRUE(is_let_go(sock));
	kill(pid, SIGKILL);
	EXPECT_EQ(128 + SIGKILL, exit_status(pid));
}

TEST_F(finwatch, a_killed_process_leaves_no_watch)
{
	pid_t pid = MUST(fork());

	if (!pid) {
		open_device();
		add_idle(sock, FINWATCH_ADD_REAP);
		raise(SIGKILL);
	}
	EXPECT_EQ(128 + SIGKILL, exit_status(pid));
	EXPECT_TRUE(is_let_go(sock));
}

static bool await_counter(const char *name, long value)
{
	uint64_t start_ns = fin_now();

	while (counter(name) != value && fin_now() - start_ns < WAIT_LIMIT_NS)
		usleep(10000);
	return counter(name) == value;
}

TEST_F(finwatch, sockets_closed_without_unwatching_are_swept_up_in_any_network_namespace)
{
	struct finwatch_add forgotten;
	int kept = sock;

	add(kept, 0);
	if (!enter_namespace(CLONE_NEWNET))
		SKIP(return, "needs a network namespace: %s", strerror(errno));
	connect_pair("127.0.0.1:0");
	forgotten = add_idle(sock, FINWATCH_ADD_REAP);
	shutdown(peer, SHUT_WR);
	ASSERT_TRUE(await_state(sock, TCP_CLOSE));
	close(peer);
	close(sock);
	/* Now only the watch holds the first namespace. */
	ASSERT_TRUE(enter_namespace(CLONE_NEWNET));

	EXPECT_TRUE(await_counter("swept", 1));
	EXPECT_EQ(1, counter("watches"));
	EXPECT_EQ(-ENOENT, remove_watch(forgotten));
	EXPECT_FALSE(is_readable(dev));
}

TEST_F(finwatch, a_32_bit_program_has_the_same_abi)
{
	pid_t pid;

	if (access("caller32", X_OK))
		SKIP(return, "the 32-bit caller of finwatch is built only on x86-64");
	shutdown(peer, SHUT_WR);
	pid = MUST(fork());
	if (!pid) {
		dup2(sock, STDIN_FILENO);
		_exit(execl("./caller32", "caller32", NULL));
	}
	EXPECT_EQ(0, exit_status(pid));
}

TEST_HARNESS_MAIN
