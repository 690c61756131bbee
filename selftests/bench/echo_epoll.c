// SPDX-License-Identifier: GPL-2.0
/* echo_epoll - edge-triggered epoll by hand: one receive and one send a message. */
#include <sys/epoll.h>

#include "lib/bench.h"

static char buf[64 << 10];

/* The load has one message in flight on a connection, so a send never has to wait for long. */
static void serve(int fd, uint32_t events)
{
	ssize_t len;

	do {
		len = recv(fd, buf, sizeof(buf), MSG_DONTWAIT);
		if (len > 0)
			send(fd, buf, len, MSG_NOSIGNAL);
	} while (len == sizeof(buf));
	if (events & ~EPOLLIN)
		close(fd);
}

static void watch(int epoll, int fd, uint32_t events)
{
	must_sys(
		epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){ events, { .fd = fd } }));
}

int main(void)
{
	int epoll = must_sys(epoll_create1(0)), listener;
	struct epoll_event events[1024];

	listener = listen_and_announce();
	watch(epoll, listener, EPOLLIN);
	for (;;) {
		int count = epoll_wait(epoll, events, COUNT(events), -1);

		for (int i = 0; i < count; i++) {
			if (events[i].data.fd == listener)
				watch(epoll, must_sys(accept(listener, NULL, NULL)),
				      EPOLLIN | EPOLLRDHUP | EPOLLET);
			else
				serve(events[i].data.fd, events[i].events);
		}
	}
}
