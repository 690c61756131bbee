// SPDX-License-Identifier: GPL-2.0
/*
 * sink - an HTTP backend for uploads. It answers a request only when all of its body has arrived.
 *
 * The kernel drops the body without copying it, so that the backend is not what limits a proxy.
 * Only the body of "PUT /check" is read, and compared with the driver's pattern.
 */
#include <stdbool.h>
#include <sys/epoll.h>

#include "lib/bench.h"

#define PATTERN_PERIOD 251 /* as in driver/lab.py */

struct connection {
	int fd;
	char head[4096];
	size_t head_len;
	size_t body_len; /* 0 until the head is complete */
	size_t received; /* of the body */
	bool checking;
};

static char buf[1 << 20];

static void require(bool condition, const char *otherwise)
{
	if (condition)
		return;
	fprintf(stderr, "sink: %s\n", otherwise);
	exit(1);
}

static void take_body(struct connection *conn, const char *data, size_t len)
{
	static const char answer[] = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\ntaken";

	for (size_t i = 0; conn->checking && i < len; i++)
		require((uint8_t)data[i] == (conn->received + i) % PATTERN_PERIOD, "a wrong byte");
	conn->received += len;
	require(conn->received <= conn->body_len, "a body is too long");
	if (conn->received < conn->body_len)
		return;
	send(conn->fd, answer, strlen(answer), MSG_NOSIGNAL);
	conn->head_len = conn->body_len = conn->received = 0;
}

static ssize_t read_body(struct connection *conn)
{
	ssize_t len = recv(conn->fd, buf, sizeof(buf), conn->checking ? 0 : MSG_TRUNC);

	if (len > 0)
		take_body(conn, buf, len);
	return len;
}

static ssize_t read_head(struct connection *conn)
{
	static const char field[] = "\r\nContent-Length:", check[] = "PUT /check ";
	size_t room = sizeof(conn->head) - 1 - conn->head_len;
	ssize_t len = recv(conn->fd, conn->head + conn->head_len, room, 0);
	char *end, *length;

	if (len <= 0)
		return len;
	conn->head_len += len;
	conn->head[conn->head_len] = '\0';
	end = strstr(conn->head, "\r\n\r\n");
	if (!end)
		return len;
	*end = '\0';
	length = strcasestr(conn->head, field);
	conn->body_len = length ? number(length + strlen(field)) : 0;
	require(conn->body_len, "a request has no Content-Length");
	conn->checking = !strncmp(conn->head, check, strlen(check));
	end += strlen("\r\n\r\n");
	take_body(conn, end, conn->head + conn->head_len - end);
	return len;
}

/* It reads once for each event, so it never has to wait. */
static void serve(struct connection *conn)
{
	if ((conn->body_len ? read_body(conn) : read_head(conn)) > 0)
		return;
	close(conn->fd);
	free(conn);
}

static void watch(int epoll, int fd, struct connection *conn)
{
	must_sys(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){ EPOLLIN, { conn } }));
}

static void admit(int epoll, int listener)
{
	struct connection *conn = must_have(calloc(1, sizeof(*conn)));

	conn->fd = must_sys(accept(listener, NULL, NULL));
	watch(epoll, conn->fd, conn);
}

int main(void)
{
	int epoll = must_sys(epoll_create1(0)), listener = listen_and_announce();
	struct epoll_event events[64];

	watch(epoll, listener, NULL);
	for (;;) {
		int count = epoll_wait(epoll, events, COUNT(events), -1);

		for (int i = 0; i < count; i++) {
			if (events[i].data.ptr)
				serve(events[i].data.ptr);
			else
				admit(epoll, listener);
		}
	}
}
