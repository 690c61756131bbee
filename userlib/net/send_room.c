// SPDX-License-Identifier: MIT
/* How much a socket can take without waiting. */
#include <linux/sock_diag.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#include "net/stream.h"

/*
 * A kernel that is short of memory refuses bytes that a socket has room for, and they stay queued. So
 * only this many of a loop's streams may be counting on room at a time.
 */
#define MAX_STREAMS 16

/* A socket with less is nearly full, and a stream that counted on it would soon have to wait. */
#define MIN_ROOM (64 << 10)

static uint32_t system_limit = UINT32_MAX;

static void read_system_limit(void)
{
	FILE *file = fopen("/proc/sys/net/ipv4/tcp_notsent_lowat", "re");
	char text[16];

	if (!file)
		return;
	if (fgets(text, sizeof(text), file))
		system_limit = strtoul(text, NULL, 10);
	fclose(file);
}

/* TCP takes no more once it holds this many bytes that it has not sent. */
static uint32_t limit_on_unsent(int socket)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	uint32_t limit;

	if (getsockopt(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &limit,
		       &(socklen_t){ sizeof(limit) }))
		return UINT32_MAX;
	pthread_once(&once, read_system_limit);
	return limit ?: system_limit;
}

static size_t measure_room(int socket)
{
	uint32_t memory[SK_MEMINFO_VARS], used, room, limit, unsent = 0;

	if (getsockopt(socket, SOL_SOCKET, SO_MEMINFO, memory, &(socklen_t){ sizeof(memory) }))
		return 0;
	/* TCP counts what it holds in the first, and a Unix socket in the second. */
	used = memory[SK_MEMINFO_WMEM_QUEUED] ?: memory[SK_MEMINFO_WMEM_ALLOC];
	/* The kernel counts its own overhead against the buffer too. */
	room = used < memory[SK_MEMINFO_SNDBUF] ? (memory[SK_MEMINFO_SNDBUF] - used) / 2 : 0;
	if (room < MIN_ROOM)
		return 0;
	limit = limit_on_unsent(socket);
	if (used && used + room > limit)
		ioctl(socket, SIOCOUTQNSD, &unsent);
	return unsent < limit ? min_size(room, limit - unsent) : 0;
}

size_t fin_stream_room(struct fin_stream *stream)
{
	size_t room;

	if (!stream->counts_on_room && stream_totals(stream)->streams_with_room == MAX_STREAMS)
		return 0;
	room = measure_room(stream->fd);
	if (room < MIN_ROOM)
		return 0;
	stream_totals(stream)->streams_with_room += !stream->counts_on_room;
	stream->counts_on_room = true;
	return room;
}
