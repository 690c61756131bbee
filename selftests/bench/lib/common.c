// SPDX-License-Identifier: GPL-2.0
#include <grp.h>
#include <netinet/tcp.h>
#include <sys/prctl.h>

#include "bench.h"

int64_t must(int64_t result)
{
	if (result < 0) {
		fprintf(stderr, "%s: %s\n", program_invocation_short_name, fin_strerror(result));
		exit(1);
	}
	return result;
}

int must_sys(int result)
{
	return (int)must(result < 0 ? -errno : result);
}

void *must_have(void *memory)
{
	if (!memory)
		exit((int)must(-ENOMEM));
	return memory;
}

void need_arguments(int argc, int count, const char *usage)
{
	if (argc == count + 1)
		return;
	fprintf(stderr, "usage: %s %s\n", program_invocation_short_name, usage);
	exit(2);
}

long number(const char *text)
{
	return strtol(text, NULL, 10);
}

uint64_t round_ns(void)
{
	return FIN_MS(number(getenv("BENCH_ROUND_MS") ?: "250"));
}

/*
 * Take the ID in BENCH_USER, if that is set. It is done here and not before the exec, since that
 * user may have no access to the program. Call it before making a ring, which keeps its maker's ID.
 */
void become_user(void)
{
	const char *id = getenv("BENCH_USER");

	if (!id)
		return;
	must_sys(setgroups(0, NULL));
	must_sys(setgid(number(id)));
	must_sys(setuid(number(id)));
	/* The change has given /proc/self to root. */
	must_sys(prctl(PR_SET_DUMPABLE, 1));
}

/* The loop never falls back, so that epoll is not measured in place of a refused ring. */
struct fin_loop *new_loop(void)
{
	struct fin_loop *loop;

	setenv("FINLOOP_ENGINE", "uring", 0);
	must(fin_loop_new(&loop, NULL));
	return loop;
}

static int open_socket(struct fin_addr *addr, uint16_t port)
{
	int fd = must_sys(socket(AF_INET, SOCK_STREAM, 0));

	must(fin_addr_parse(addr, "127.0.0.1:0"));
	addr->in.sin_port = htons(port);
	must_sys(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)));
	return fd;
}

int listen_and_announce(void)
{
	struct fin_addr addr;
	int fd = open_socket(&addr, 0);

	must_sys(bind(fd, &addr.sa, addr.len));
	must_sys(listen(fd, 65535));
	must_sys(getsockname(fd, &addr.sa, &addr.len));
	printf("%u\n", fin_addr_port(&addr));
	fflush(stdout);
	return fd;
}

/* It ends with a reset, so that rounds leave no TIME_WAIT to the next. */
int connect_to(uint16_t port)
{
	struct fin_addr addr;
	int fd = open_socket(&addr, port);

	must_sys(setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 },
			    sizeof(struct linger)));
	must_sys(connect(fd, &addr.sa, addr.len));
	return fd;
}
