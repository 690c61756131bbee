// SPDX-License-Identifier: GPL-2.0
/* udp_finloop send|receive PEERS */
#include "lib/datagrams.h"

static struct fin_loop *loop;
static struct fin_udp *udp;

static void received(void *ctx, const void *data, ssize_t len, const struct fin_addr *from)
{
	check_datagram(finished++, data, len);
}

static void open_socket(struct fin_addr *addr, bool receives)
{
	must(fin_udp_new(loop, &udp, addr, 0));
	must(fin_udp_addr(udp, addr));
	if (receives)
		fin_udp_receive(udp, received, NULL);
}

static void sent(void *ctx, ssize_t result)
{
	must(result);
	finished++;
}

static void send_burst(void)
{
	for (int i = 0; i < BURST; i++)
		must(fin_udp_send(udp, destination(i), datagrams[i], DATAGRAM_SIZE, sent, NULL));
}

static void run_once(void)
{
	must(fin_loop_run(loop, FIN_RUN_ONCE));
}

int main(int argc, char **argv)
{
	need_arguments(argc, 2, "send|receive PEERS");
	loop = new_loop();
	return run_datagrams(argv[1], argv[2]);
}
