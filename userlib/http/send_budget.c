// SPDX-License-Identifier: MIT
/*
 * The budget for what clients that do not read can leave in the kernel. Left alone, each holds several
 * MiB of the TCP memory that all sockets of the machine share.
 *
 * A socket that is sent much gets a small part of what is left of the budget, as its limit on unsent
 * bytes. So the parts shrink as they become many, and add up to no more than the budget and MIN_PART for
 * each. While half of the budget is left, a client that has shown that it reads gets a large part. A socket
 * gives its part back once it is empty and at rest.
 */
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <finloop/handle.h>

#include "http/output.h"
#include "util/macros.h"

/* A smaller part costs more CPU for each byte: a quarter more at 1 MiB, and 1.7 times at 128 KiB. */
#define MAX_PART (1 << 20)
#define MIN_PART (32 << 10)
#define PARTS	 128

/* TCP seldom holds more than this in any case. A client earns it by taking as much. */
#define LARGE_PART (4 << 20)

/* A socket can be sent this much without a part, which keeps small responses off this path. */
#define FREE_BYTES (64 << 10)

#define CHECK_NS FIN_SEC(1)

static _Atomic int64_t budget_left;
static int64_t budget;
static uint32_t largest_part; /* The system may have a limit of its own. */

/* The first number of tcp_mem is that below which TCP never saves memory. */
static void find_budget(void)
{
	uint64_t tcp_pages = min_size(read_limit("/proc/sys/net/ipv4/tcp_mem"), UINT32_MAX);

	budget_left = budget = (int64_t)min_size(memory_limit() / 64,
						 tcp_pages * sysconf(_SC_PAGESIZE) / 2);
	largest_part = min_size(read_limit("/proc/sys/net/ipv4/tcp_notsent_lowat") ?: LARGE_PART,
				LARGE_PART);
}

/* A @limit of 0 is the system's. A Unix socket refuses it, and has a small buffer in any case. */
void socket_limit_unsent(const struct fin_stream *stream, uint32_t limit)
{
	setsockopt(fin_stream_fd(stream), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &limit, sizeof(limit));
}

/* What the kernel has and the peer has not. TCP counts a FIN as one byte. */
size_t socket_undelivered(const struct fin_stream *stream)
{
	int bytes = 0;

	ioctl(fin_stream_fd(stream), SIOCOUTQ, &bytes);
	return bytes;
}

/* Call this before an output is freed. */
void send_budget_release(struct output *output)
{
	struct send_allowance *allowance = &output->allowance;

	if (!allowance->granted)
		return;
	budget_left += allowance->granted;
	fin_close(allowance->timer);
	*allowance = (struct send_allowance){ .settled = output->total };
}

static void grant(struct output *output, uint32_t part)
{
	part = min_size(part, largest_part);
	budget_left -= (int64_t)part - output->allowance.granted;
	output->allowance.granted = part;
	if (!output->is_flushing)
		socket_limit_unsent(output->stream, part);
}

static void enlarge_if_earned(struct output *output)
{
	const struct send_allowance *allowance = &output->allowance;
	uint64_t taken = output->total - min_size(fin_stream_queued(output->stream), output->total);

	if (allowance->granted < largest_part && budget_left > budget / 2 + LARGE_PART &&
	    taken > allowance->settled + allowance->granted + LARGE_PART)
		grant(output, LARGE_PART);
}

static void check_part(void *ctx)
{
	struct output *output = ctx;

	if (output->total == output->allowance.seen && !output->writes &&
	    !socket_undelivered(output->stream))
		send_budget_release(output);
	else
		enlarge_if_earned(output);
	output->allowance.seen = output->total;
}

/* Call this after each write. Without a timer, the part is kept until the output is freed. */
void send_budget_charge(struct output *output)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct send_allowance *allowance = &output->allowance;
	int64_t part;

	if (allowance->granted)
		enlarge_if_earned(output);
	if (allowance->granted || output->total - allowance->settled <= FREE_BYTES)
		return;
	pthread_once(&once, find_budget);
	part = budget_left / PARTS;
	grant(output, min_size(part > MIN_PART ? part : MIN_PART, MAX_PART));
	if (fin_timer_new(output->loop, &allowance->timer, check_part, output))
		return;
	fin_unref(allowance->timer);
	fin_timer_start(allowance->timer, CHECK_NS, CHECK_NS);
}
