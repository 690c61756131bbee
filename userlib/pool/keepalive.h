/* SPDX-License-Identifier: MIT */
/*
 * Noticing that the peer of a TCP connection has been silent for twice the keepalive time.
 *
 * The kernel sends no keepalive probes while it has data to deliver, and retransmits for a quarter
 * of an hour. TCP_USER_TIMEOUT would end that, but it also ends a connection whose peer is alive
 * and keeps its window shut. So each connection has a timer that reads TCP_INFO about once in each
 * keepalive time. It runs whether or not the connection is leased, so a lease does not touch it.
 */
#ifndef POOL_KEEPALIVE_H
#define POOL_KEEPALIVE_H

#include "loop/loop.h"

struct keepalive {
	struct alarm alarm;
	struct fin_loop *loop; /* NULL if it has not been started. */
	void (*timed_out)(struct keepalive *keepalive);
	uint64_t idle_ns;
	uint64_t suspected_ns; /* The time of the last check if the peer owed an answer, or 0. */
	uint64_t moved_due_ns; /* The alarm's time, while it is between two loops. */
	uint64_t cookie;       /* The library that owns a foreign socket may have closed it. */
	int fd;
	bool backoff_limited;
};

void keepalive_start(struct keepalive *keepalive, struct fin_loop *loop, int fd, uint64_t idle_ns,
		     void (*timed_out)(struct keepalive *keepalive));
void keepalive_move(struct keepalive *keepalive, struct fin_loop *loop);
void keepalive_stop(struct keepalive *keepalive);

#endif
