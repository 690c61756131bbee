// SPDX-License-Identifier: MIT
/* How much a socket can take without waiting. */
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "net/stream.h"

/*
 * A kernel that is short of memory refuses bytes that a socket has room for, and they stay queued. So
 * only this many of a loop's streams may be counting on room at a time.
 */
#define MAX_STREAMS 16

/* A socket with less is nearly full, and a stream that counted on it would soon have to wait. */
#define MIN_ROOM (64 << 10)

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

static size_t measure_room(int socket)
{
	uint32_t memory[SK_MEMINFO_VARS], used;
	socklen_t len = sizeof(memory);

	if (may_limit_unsent_bytes(socket) ||
	    getsockopt(socket, SOL_SOCKET, SO_MEMINFO, memory, &len))
		return 0;
	/* TCP counts what it holds in the first, and a Unix socket in the second. */
	used = memory[SK_MEMINFO_WMEM_QUEUED] ?: memory[SK_MEMINFO_WMEM_ALLOC];
	/* The kernel counts its own overhead against the buffer too. */
	return used < memory[SK_MEMINFO_SNDBUF] ? (memory[SK_MEMINFO_SNDBUF] - used) / 2 : 0;
}

size_t fin_stream_room(struct fin_stream *stream)
{
	size_t room;

	if (!stream->counts_on_room && stream->totals->streams_with_room == MAX_STREAMS)
		return 0;
	room = measure_room(stream->fd);
	if (room < MIN_ROOM)
		return 0;
	stream->totals->streams_with_room += !stream->counts_on_room;
	stream->counts_on_room = true;
	return room;
}
