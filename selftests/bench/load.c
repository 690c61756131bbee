// SPDX-License-Identifier: GPL-2.0
/*
 * load echo PID PORT CONNECTIONS SIZE - keep one message in flight on each connection, check every
 * byte that comes back, and measure the server. Byte N of a message is (N + K) % 251, where K goes up
 * with each message that is sent.
 *
 * load idle PID PORT CONNECTIONS SIZE - find what each further idle connection costs the server.
 */
#include "lib/ring.h"

#define MAX_SIZE (16 << 10)

struct connection {
	int fd;
	size_t received;
	uint64_t sent_ns;
	char *buf;
	const char *expected;
};

static char pattern[MAX_SIZE + 251];
static size_t size;
static uint64_t done, least, deadline_ns;
static long in_flight;

static void receive(struct connection *connection)
{
	struct io_uring_sqe *sqe = next_sqe();

	io_uring_prep_recv(sqe, connection->fd, connection->buf + connection->received,
			   size - connection->received, 0);
	sqe->ioprio |= IORING_RECVSEND_POLL_FIRST;
	io_uring_sqe_set_data(sqe, connection);
}

static void ask(struct connection *connection, uint64_t now_ns)
{
	struct io_uring_sqe *sqe = next_sqe();
	static unsigned int sent;

	connection->expected = pattern + sent++ % 251;
	io_uring_prep_send(sqe, connection->fd, connection->expected, size,
			   MSG_NOSIGNAL | MSG_WAITALL);
	sqe->flags |= IOSQE_CQE_SKIP_SUCCESS;
	io_uring_sqe_set_data(sqe, NULL);
	connection->received = 0;
	connection->sent_ns = now_ns;
	receive(connection);
}

static void complete(const struct io_uring_cqe *cqe)
{
	struct connection *connection = io_uring_cqe_get_data(cqe);
	uint64_t now_ns;

	must(connection && cqe->res > 0 ? 0 : cqe->res < 0 ? cqe->res : -ECONNRESET);
	connection->received += cqe->res;
	if (connection->received < size) {
		receive(connection);
		return;
	}
	must(memcmp(connection->buf, connection->expected, size) != 0 ? -EBADMSG : 0);
	now_ns = fin_now();
	meter_latency(now_ns - connection->sent_ns);
	done++;
	if (now_ns < deadline_ns || done < least)
		ask(connection, now_ns);
	else
		in_flight--;
}

static void run_for(struct connection *connections, long count, uint64_t duration_ns)
{
	done = 0;
	deadline_ns = fin_now() + duration_ns;
	for (in_flight = 0; in_flight < count; in_flight++)
		ask(&connections[in_flight], fin_now());
	while (in_flight)
		ring_iterate(complete);
}

int main(int argc, char **argv)
{
	struct connection *connections;
	long count, before_kib = 0;
	bool idle;
	pid_t server;

	need_arguments(argc, 5, "echo|idle PID PORT CONNECTIONS SIZE");
	idle = !strcmp(argv[1], "idle");
	server = (pid_t)number(argv[2]);
	count = number(argv[4]);
	size = number(argv[5]);
	must(size <= MAX_SIZE && count > 0 ? 0 : -EINVAL);
	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = (char)(i % 251);
	ring_open();
	connections = must_have(calloc(count, sizeof(*connections)));
	for (long i = 0; i < count; i++) {
		connections[i].fd = connect_to(number(argv[3]));
		connections[i].buf = must_have(malloc(size));
		if (idle)
			run_for(&connections[i], 1, 0);
		if (idle && i == count / 4)
			before_kib = resident_kib(server);
	}
	if (idle) {
		count -= count / 4 + 1;
		printf("{\"bytes\": %f}\n",
		       (double)(resident_kib(server) - before_kib) * 1024 / (double)count);
		exit(0);
	}
	run_for(connections, count, round_ns() / 8);
	least = 2 * count;
	meter_begin(server);
	run_for(connections, count, round_ns());
	meter_end(done);
	exit(0);
}
