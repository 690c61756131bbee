// SPDX-License-Identifier: GPL-2.0
/*
 * reap pool|bare - from a FIN on an idle connection to the FIN that answers it, as the peer sees
 * it. The client is a child, on another core: finloop's pool, or a bare epoll loop.
 */
#include <sched.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/prctl.h>

#include "lib/bench.h"

#define CONNECTIONS 300
#define GAP_US	    300 /* This is long enough for the client to fall asleep. */

static struct fin_stream *leased[CONNECTIONS];
static int nr_leased;

static void keep(void *ctx, struct fin_stream *stream, int error)
{
	must(error);
	leased[nr_leased++] = stream;
}

static void be_pool(const struct fin_addr *addr, int ready)
{
	struct fin_loop *loop = new_loop();
	char text[FIN_ADDR_TEXT_MAX];
	struct fin_route *route;
	struct fin_pool *pool;

	must(fin_pool_new(loop, &pool, FIN_OPTS(fin_pool_opts, .max_per_route = CONNECTIONS)));
	must(fin_pool_route(pool, &route, fin_addr_format(addr, text), NULL));
	for (int i = 0; i < CONNECTIONS; i++)
		must(fin_pool_acquire(route, NULL, keep, NULL));
	must(fin_loop_run(loop, FIN_RUN_DEFAULT));
	while (nr_leased)
		fin_pool_release(leased[--nr_leased]);
	must(fin_loop_run(loop, FIN_RUN_NOWAIT));
	close(ready);
	fin_loop_ref(loop);
	fin_loop_run(loop, FIN_RUN_DEFAULT);
}

static void be_bare(const struct fin_addr *addr, int ready)
{
	int epoll = must_sys(epoll_create1(0));
	struct epoll_event event;

	for (int i = 0; i < CONNECTIONS; i++) {
		event = (struct epoll_event){ EPOLLRDHUP,
					      { .fd = must_sys(socket(AF_INET, SOCK_STREAM, 0)) } };
		must_sys(connect(event.data.fd, &addr->sa, addr->len));
		must_sys(epoll_ctl(epoll, EPOLL_CTL_ADD, event.data.fd, &event));
	}
	close(ready);
	while (epoll_wait(epoll, &event, 1, -1) > 0)
		close(event.data.fd);
}

/* Move to the first core that we may use, or to the last. */
static void pin(bool last)
{
	cpu_set_t cores;
	int chosen = -1;

	must_sys(sched_getaffinity(0, sizeof(cores), &cores));
	for (int core = 0; core < CPU_SETSIZE; core++)
		chosen = CPU_ISSET(core, &cores) && (last || chosen < 0) ? core : chosen;
	CPU_ZERO(&cores);
	CPU_SET(chosen, &cores);
	must_sys(sched_setaffinity(0, sizeof(cores), &cores));
}

int main(int argc, char **argv)
{
	int listener = must_sys(socket(AF_INET, SOCK_STREAM, 0)), fds[CONNECTIONS], ready[2];
	struct fin_addr addr;
	pid_t client;
	char byte;

	need_arguments(argc, 1, "pool|bare");
	must(fin_addr_parse(&addr, "127.0.0.1:0"));
	must_sys(bind(listener, &addr.sa, addr.len)		    ?:
			 listen(listener, CONNECTIONS)		    ?:
			 getsockname(listener, &addr.sa, &addr.len) ?:
								      pipe(ready));
	client = must_sys(fork());
	pin(client);
	if (!client) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		(strcmp(argv[1], "pool") ? be_bare : be_pool)(&addr, ready[1]);
		return 1;
	}
	close(ready[1]);
	must_sys((int)read(ready[0], &byte, 1) ?: fcntl(listener, F_SETFL, O_NONBLOCK));
	for (int i = 0; i < CONNECTIONS; i++)
		fds[i] = must_sys(accept(listener, NULL, NULL));
	meter_begin(client);
	for (int i = 0; i < CONNECTIONS; i++) {
		uint64_t sent_ns;

		usleep(GAP_US);
		sent_ns = fin_now();
		must_sys(shutdown(fds[i], SHUT_WR));
		while (recv(fds[i], &byte, 1, MSG_DONTWAIT))
			must(errno == EAGAIN ? 0 : -errno);
		meter_latency(fin_now() - sent_ns);
	}
	meter_end(CONNECTIONS);
	return 0;
}
