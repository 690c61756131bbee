// SPDX-License-Identifier: GPL-2.0
/* udp_libuv send|receive PEERS queue|try */
#include <sys/param.h>
#include <uv.h>

#include "lib/datagrams.h"

static uv_udp_t udp;
static bool tries;

/* libuv takes a datagram for each 64 KiB, and at most 20 in a call. */
static void lend_buffer(uv_handle_t *handle, size_t suggested, uv_buf_t *buf)
{
	static char memory[20 << 16];

	*buf = uv_buf_init(memory, sizeof(memory));
}

static void received(uv_udp_t *handle, ssize_t len, const uv_buf_t *buf,
		     const struct sockaddr *from, unsigned int flags)
{
	if (len)
		check_datagram(finished++, buf->base, len);
}

static void open_socket(struct fin_addr *addr, bool receives)
{
	must(uv_udp_init_ex(uv_default_loop(), &udp, AF_INET | UV_UDP_RECVMMSG));
	must(uv_udp_bind(&udp, &addr->sa, 0));
	must(uv_udp_getsockname(&udp, &addr->sa, &(int){ sizeof(addr->storage) }));
	if (receives)
		must(uv_udp_recv_start(&udp, lend_buffer, received));
}

static void sent(uv_udp_send_t *request, int status)
{
	must(status);
	finished++;
}

static void try_burst(uv_buf_t bufs[BURST])
{
#if UV_VERSION_HEX >= 0x013200
	struct sockaddr *addrs[BURST];
	unsigned int counts[BURST];
	uv_buf_t *each[BURST];

	for (int i = 0; i < BURST; i++) {
		addrs[i] = &destination(i)->sa;
		counts[i] = 1;
		each[i] = &bufs[i];
	}
	/* libuv 1.52 sends the wrong datagrams if it is given more than its own batch of 20. */
	while (finished < BURST)
		finished += (int)must(uv_udp_try_send2(&udp, MIN(BURST - finished, 20),
						       each + finished, counts + finished,
						       addrs + finished, 0));
#else
	must(-ENOSYS);
#endif
}

static void send_burst(void)
{
	static uv_udp_send_t requests[BURST];
	uv_buf_t bufs[BURST];

	for (int i = 0; i < BURST; i++)
		bufs[i] = uv_buf_init(datagrams[i], DATAGRAM_SIZE);
	if (tries) {
		try_burst(bufs);
		return;
	}
	for (int i = 0; i < BURST; i++)
		must(uv_udp_send(&requests[i], &udp, &bufs[i], 1, &destination(i)->sa, sent));
}

static void run_once(void)
{
	uv_run(uv_default_loop(), UV_RUN_ONCE);
}

int main(int argc, char **argv)
{
	need_arguments(argc, 3, "send|receive PEERS queue|try");
	tries = !strcmp(argv[3], "try");
	return run_datagrams(argv[1], argv[2]);
}
