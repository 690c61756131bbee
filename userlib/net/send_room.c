// SPDX-License-Identifier: MIT
/* How much a socket can take without waiting. */
#include <linux/sock_diag.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "net/stream.h"

static bool unsent_is_limited;

static void read_unsent_limit(void)
{
	FILE *file = fopen("/proc/sys/net/ipv4/tcp_notsent_lowat", "re");
	char text[16];

	if (!file)
		return;
	unsent_is_limited = fgets(text, sizeof(text), file) && strtoul(text, NULL, 10) < UINT32_MAX;
	fclose(file);
}

/*
 * The kernel counts its own overhead against the send
 * buffer, and where tcp_notsent_lowat is set it may refuse bytes that the buffer has room for.
 */
size_t fin_stream_room(const struct fin_stream *stream)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	uint32_t memory[SK_MEMINFO_VARS], used;
	socklen_t len = sizeof(memory);

	pthread_once(&once, read_unsent_limit);
	if (unsent_is_limited || getsockopt(stream->fd, SOL_SOCKET, SO_MEMINFO, memory, &len))
		return 0;
	/* TCP counts what it holds in the first, and a Unix socket in the second. */
	used = memory[SK_MEMINFO_WMEM_QUEUED] ?: memory[SK_MEMINFO_WMEM_ALLOC];
	return used < memory[SK_MEMINFO_SNDBUF] ? (memory[SK_MEMINFO_SNDBUF] - used) / 2 : 0;
}
