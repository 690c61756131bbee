/* SPDX-License-Identifier: GPL-2.0 */
/* A real server for one test, on loopback. It ends with the test. */
#ifndef SELFTESTS_SERVER_H
#define SELFTESTS_SERVER_H

#include <arpa/inet.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

/*
 * These servers cannot pick a port, so each shares one that is held on 127.0.0.1. That keeps it from
 * sockets on the wildcard address, and no test outside this directory binds to SERVER_HOST.
 */
#define SERVER_HOST "127.0.83.1"
#define NOT_FOUND   127

static pid_t server;

static inline int port_of(int fd)
{
	struct sockaddr_in addr = { 0 };
	socklen_t len = sizeof(addr);

	MUST(getsockname(fd, (struct sockaddr *)&addr, &len));
	return ntohs(addr.sin_port);
}

/* On SERVER_HOST, the port refuses connections and datagrams until a server takes it. */
static inline int reserve_port(void)
{
	int udp = own(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
	struct fin_addr addr;

	for (;;) {
		own(peer_listen(&addr, "127.0.0.1:0"));
		if (!bind(udp, &addr.sa, addr.len))
			return port_of(udp);
		CHECK(errno == EADDRINUSE);
	}
}

/* Returns a port of 127.0.0.1 whose backlog is full, so that a connect waits. */
static inline int full_port(void)
{
	struct fin_addr addr;
	int listener = own(peer_listen(&addr, "127.0.0.1:0"));

	MUST(listen(listener, 0));
	own(peer_connect(&addr));
	CHECK(await_readable(listener));
	return port_of(listener);
}

static inline bool server_accepts(int port)
{
	const struct sockaddr_in addr = { .sin_family = AF_INET,
					  .sin_port = htons(port),
					  .sin_addr.s_addr = inet_addr(SERVER_HOST) };
	int fd = MUST(socket(AF_INET, SOCK_STREAM, 0));
	int err = connect(fd, (const struct sockaddr *)&addr, sizeof(addr));

	close(fd);
	return !err;
}

/* Returns false if the program is not installed. */
static inline bool server_start(int port, char *const argv[])
{
	uint64_t deadline_ns = fin_now() + WAIT_LIMIT_NS;
	int status;

	server = MUST(fork());
	if (!server) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		execvp(argv[0], argv);
		syscall(SYS_exit_group, NOT_FOUND);
	}
	while (!server_accepts(port)) {
		if (waitpid(server, &status, WNOHANG) == server) {
			CHECK(WIFEXITED(status) && WEXITSTATUS(status) == NOT_FOUND);
			server = 0;
			return false;
		}
		CHECK(fin_now() < deadline_ns);
		usleep(2000);
	}
	return true;
}

static inline void server_kill(void)
{
	if (!server)
		return;
	MUST(kill(server, SIGKILL));
	exit_status(server);
	server = 0;
}

/* Its sockets stay open, and it answers nothing. */
static inline void server_freeze(void)
{
	MUST(kill(server, SIGSTOP));
	MUST(waitpid(server, NULL, WUNTRACED));
}

static inline void stop_loop(void *ctx)
{
	fin_loop_stop(loop);
}

/* Run the loop as a program does. It has to end by itself. */
static inline void run_to_end(void)
{
	struct fin_timer *limit;

	MUST(fin_timer_new(loop, &limit, stop_loop, NULL));
	fin_unref(limit);
	fin_timer_start(limit, WAIT_LIMIT_NS, 0);
	CHECK(fin_loop_run(loop, FIN_RUN_DEFAULT) == 0);
	fin_close(limit);
}

/* Run the loop as a host does, which sleeps until the loop's descriptor is readable. */
static inline void run_embedded(void)
{
	do
		CHECK(await_readable(MUST(fin_loop_fd(loop))));
	while (MUST(fin_loop_run(loop, FIN_RUN_NOWAIT)));
}

/* From now on the loop can watch no further socket, as at the limit of max_user_watches. */
static inline void exhaust_watches(void)
{
	rig_reopen(FIN_OPTS(fin_loop_opts, .engine = FIN_ENGINE_EPOLL));
	refuse_syscall(SYS_epoll_ctl, ENOSPC);
}

#define SERVER_FIXTURE(name, start, program)            \
	FIXTURE(name){};                                \
	FIXTURE_SETUP(name)                             \
	{                                               \
		rig_setup();                            \
		if (!start()) {                         \
			rig_teardown();                 \
			SKIP(return, "needs " program); \
		}                                       \
	}                                               \
	FIXTURE_TEARDOWN(name)                          \
	{                                               \
		server_kill();                          \
		rig_teardown();                         \
	}                                               \
	struct swallow_semicolon

#endif
