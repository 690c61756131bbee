// SPDX-License-Identifier: GPL-2.0
/* Watch, lease, FIN, reset, close and unwatch, all racing, and garbage in the table. */
#include <pthread.h>

#include "device.h"

#define ROUNDS 12000

enum peer_move {
	SEND_FIN,
	SEND_RESET,
	SEND_BYTE_AND_FIN,
	NR_PEER_MOVES
};

static pthread_barrier_t start_line, finish_line;
static struct {
	enum peer_move move;
	uint32_t delay;
	bool garbage, over;
} plan;

static void spin(uint32_t steps)
{
	while (steps--)
		getppid();
}

static void overwrite_table(uint32_t value)
{
	for (int slot = 0; plan.garbage && slot < 4; slot++)
		__atomic_store_n(&table[slot], value * 2654435761U >> slot, __ATOMIC_RELAXED);
}

static void *play_peer(void *arg)
{
	for (;;) {
		pthread_barrier_wait(&start_line);
		if (plan.over)
			return NULL;
		spin(plan.delay);
		overwrite_table(plan.delay);
		if (plan.move == SEND_BYTE_AND_FIN)
			send(peer, "x", 1, MSG_NOSIGNAL);
		if (plan.move == SEND_RESET)
			(void)connect(peer, &(struct sockaddr){ AF_UNSPEC },
				      sizeof(struct sockaddr));
		else
			shutdown(peer, SHUT_WR);
		overwrite_table(~plan.delay);
		pthread_barrier_wait(&finish_line);
	}
}

static struct {
	int leases_won, leases_lost, reaped;
} score;

/* Go back and forth between idle and leased until the peer's move freezes the word. */
static void lease_until_frozen(struct finwatch_add watch)
{
	while (swap(watch, 0, FINWATCH_IDLE) && swap(watch, FINWATCH_IDLE, 0))
		continue;
	pthread_barrier_wait(&finish_line);
	while (!(word(watch) & FINWATCH_ENDED))
		next_event();
	if (word(watch) & FINWATCH_IDLE) {
		score.leases_lost++;
		score.reaped += plan.move != SEND_RESET && await_state(sock, TCP_CLOSE);
		return;
	}
	score.leases_won++;
	usleep(100);
	CHECK(!(word(watch) & FINWATCH_REAPED));
	CHECK(plan.move == SEND_RESET || tcp_state(sock) == TCP_CLOSE_WAIT);
}

/* Whatever order these come in, nothing may break. */
static void tear_down_at_random(struct finwatch_add watch)
{
	bool close_first = random_below(2), forget = !random_below(50);

	swap(watch, 0, FINWATCH_IDLE);
	spin(random_below(100));
	if (close_first)
		close(sock);
	/* The sweep may have been first. */
	if (!forget)
		CHECK(!remove_watch(watch) || close_first);
	if (!close_first)
		close(sock);
	sock = -1;
	pthread_barrier_wait(&finish_line);
}

static void play_round(int listener, const struct fin_addr *addr)
{
	struct finwatch_add watch = { .flags = FINWATCH_ADD_REAP };
	bool late_watch = !random_below(5);
	int err = 0;

	sock = watch.fd = peer_connect(addr);
	peer = MUST(accept(listener, NULL, NULL));
	plan.move = random_below(NR_PEER_MOVES);
	plan.delay = random_below(100);
	plan.garbage = !random_below(3);

	if (!late_watch)
		MUST(call(dev, FINWATCH_ADD, &watch));
	pthread_barrier_wait(&start_line);
	if (late_watch)
		err = call(dev, FINWATCH_ADD, &watch);
	if (err) {
		CHECK(err == -ENOTCONN && plan.move == SEND_RESET);
		pthread_barrier_wait(&finish_line);
	} else if (plan.garbage || random_below(2)) {
		tear_down_at_random(watch);
	} else {
		lease_until_frozen(watch);
		MUST(remove_watch(watch));
	}
	close(sock);
	peer_reset(peer);
}

static bool has_seen_every_outcome(void)
{
	return score.leases_won && score.leases_lost && score.reaped;
}

TEST_F_TIMEOUT(finwatch, no_race_reaps_a_leased_socket_or_harms_the_kernel, 2400)
{
	struct fin_addr addr;
	int listener = peer_listen(&addr, "127.0.0.1:0"), played;
	pthread_t thread;

	pthread_barrier_init(&start_line, NULL, 2);
	pthread_barrier_init(&finish_line, NULL, 2);
	CHECK(!pthread_create(&thread, NULL, play_peer, NULL));
	for (played = 0; played < rounds(ROUNDS); played++)
		play_round(listener, &addr);
	/* Who wins depends on timing, so the rounds go on until each side has. */
	for (; !has_seen_every_outcome() && played < 2 * ROUNDS; played++)
		play_round(listener, &addr);
	plan.over = true;
	pthread_barrier_wait(&start_line);
	pthread_join(thread, NULL);

	TH_LOG("%d rounds: the lease won %d and lost %d; %d reaped", played, score.leases_won,
	       score.leases_lost, score.reaped);
	EXPECT_TRUE(has_seen_every_outcome());
}

TEST_HARNESS_MAIN
