/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Bursts of datagrams, sent to plain sockets or received from them. The same thread does the peer's
 * work between bursts, with the meter paused, so every contender finds the same queue.
 */
#ifndef BENCH_DATAGRAMS_H
#define BENCH_DATAGRAMS_H

#include <netinet/udp.h>

#include "bench.h"

#define BURST	      64
#define DATAGRAM_SIZE 1200
#define MAX_PEERS     2

static char datagrams[BURST][DATAGRAM_SIZE];
static struct fin_addr peer_addrs[MAX_PEERS];
static int peers[MAX_PEERS], nr_peers;
static int finished; /* This many of the burst's datagrams have been sent or received. */

/* Each contender defines these. */
static void open_socket(struct fin_addr *addr, bool receives);
static void send_burst(void);
static void run_once(void);

static inline struct fin_addr *destination(int index)
{
	return &peer_addrs[index % nr_peers];
}

static inline void check_datagram(int index, const char *data, ssize_t len)
{
	const char *wanted = datagrams[index % BURST];

	if (must(len) != DATAGRAM_SIZE || data[0] != wanted[0] || data[len - 1] != wanted[len - 1])
		must(-EBADMSG);
}

static inline void open_peers(void)
{
	for (int i = 0; i < nr_peers; i++) {
		struct fin_addr *addr = &peer_addrs[i];

		must(fin_addr_parse(addr, "127.0.0.1:0"));
		peers[i] = must_sys(socket(AF_INET, SOCK_DGRAM, 0));
		must_sys(bind(peers[i], &addr->sa, addr->len));
		must_sys(getsockname(peers[i], &addr->sa, &addr->len));
	}
}

/* With one peer the burst is two runs, as a sender with offload or a network card makes them. */
static inline void peers_send(const struct fin_addr *to)
{
	int step = nr_peers == 1 ? BURST / 2 : 1;

	for (int i = 0; i < BURST; i += step)
		must_sys((int)sendto(peers[i % nr_peers], datagrams[i],
				     (size_t)step * DATAGRAM_SIZE, 0, &to->sa, to->len));
}

static inline void peers_receive(void)
{
	char data[2 * DATAGRAM_SIZE];

	for (int i = 0; i < BURST; i++)
		check_datagram(i, data,
			       must_sys((int)recv(peers[i % nr_peers], data, sizeof(data), 0)));
}

static inline uint64_t run_bursts(const struct fin_addr *ours, bool receives, uint64_t duration_ns)
{
	uint64_t deadline_ns = fin_now() + duration_ns, count = 0;

	for (; fin_now() < deadline_ns || !count; count += BURST) {
		finished = 0;
		if (receives) {
			meter_pause();
			peers_send(ours);
			meter_resume();
		} else {
			send_burst();
		}
		while (finished < BURST)
			run_once();
		if (!receives) {
			meter_pause();
			peers_receive();
			meter_resume();
		}
	}
	return count;
}

/* The direction is send or receive. With two peers, neighbours differ, and offload cannot apply. */
static inline int run_datagrams(const char *direction, const char *peer_count)
{
	bool receives = !strcmp(direction, "receive");
	struct fin_addr ours;

	nr_peers = (int)number(peer_count);
	if (nr_peers < 1 || nr_peers > MAX_PEERS || (!receives && strcmp(direction, "send") != 0))
		return (int)must(-EINVAL);
	for (int i = 0; i < BURST; i++)
		memset(datagrams[i], i, DATAGRAM_SIZE);
	open_peers();
	if (receives && nr_peers == 1)
		must_sys(setsockopt(peers[0], SOL_UDP, UDP_SEGMENT, &(int){ DATAGRAM_SIZE },
				    sizeof(int)));
	must(fin_addr_parse(&ours, "127.0.0.1:0"));
	open_socket(&ours, receives);
	run_bursts(&ours, receives, round_ns() / 8);
	meter_begin(0);
	meter_end(run_bursts(&ours, receives, round_ns()));
	return 0;
}

#endif
