// SPDX-License-Identifier: MIT
/* How much a socket can take without waiting. */
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "net/stream.h"

/* What writers queue for the room stays in memory until the loop polls, so only this many may. */
#define MAX_ANSWERS 16

static bool system_has_no_limit;

static void read_system_limit(void)
{
	FILE *file = fopen("/proc/sys/net/ipv4/tcp_notsent_lowat", "re");
	char text[16];

	if (!file)
		return;
	system_has_no_limit = fgets(text, sizeof(text), file) &&
			      strtoul(text, NULL, 10) == UINT32_MAX;
	fclose(file);
}

/* With a low-water mark for unsent bytes, TCP refuses some that its buffer has room for. */
static bool may_limit_unsent_bytes(int socket)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	socklen_t len = sizeof(int);
	int limit = 0;

	pthread_once(&once, read_system_limit);
	getsockopt(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &limit, &len);
	return limit || !system_has_no_limit;
}

size_t fin_stream_room(const struct fin_stream *stream)
{
	struct fin_loop *loop = stream_loop(stream);
	uint32_t memory[SK_MEMINFO_VARS], used;
	socklen_t len = sizeof(memory);

	if (loop->room_answers == MAX_ANSWERS || may_limit_unsent_bytes(stream->fd) ||
	    getsockopt(stream->fd, SOL_SOCKET, SO_MEMINFO, memory, &len))
		return 0;
	/* TCP counts what it holds in the first, and a Unix socket in the second. */
	used = memory[SK_MEMINFO_WMEM_QUEUED] ?: memory[SK_MEMINFO_WMEM_ALLOC];
	if (used >= memory[SK_MEMINFO_SNDBUF])
		return 0;
	loop->room_answers++;
	/* The kernel counts its own overhead against the buffer too. */
	return (memory[SK_MEMINFO_SNDBUF] - used) / 2;
}
