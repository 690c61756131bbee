// SPDX-License-Identifier: GPL-2.0
/*
 * engines FOLDER - the very same code on the ring and on epoll: files, and an echo server.
 *
 * The echo client is always on the ring, in another thread. It checks every byte, and its CPU time
 * is not counted.
 */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "lib/bench.h"

#define MAX_CLIENTS 400

struct server {
	struct fin_group *group;
	struct fin_addr addr;
	clockid_t cpu_clock;
};

static struct client {
	struct fin_stream *stream;
	size_t received;
} clients[MAX_CLIENTS];

static struct fin_loop *ring;
static char message[16 << 10];
static size_t message_len;
static uint64_t done, deadline_ns;

static void echo(void *stream, const void *data, ssize_t len)
{
	if (len <= 0)
		fin_close(stream);
	else
		must(fin_stream_write_copy(stream, data, len, NULL, NULL));
}

static void on_accept(void *ctx, struct fin_stream *stream, int error)
{
	must(error ?: fin_stream_read(stream, echo, stream));
}

static int start_listening(void *ctx, struct fin_loop *loop, unsigned int index)
{
	struct fin_listener *listener;
	struct server *server = ctx;

	must(-pthread_getcpuclockid(pthread_self(), &server->cpu_clock));
	must(fin_addr_parse(&server->addr, "127.0.0.1:0"));
	must(fin_listen(loop, &listener, &server->addr, NULL, on_accept, NULL));
	return fin_listener_addr(listener, &server->addr);
}

static void start_server(struct server *server, enum fin_engine engine)
{
	must(fin_group_start(&server->group,
			     FIN_OPTS(fin_group_opts, .start = start_listening, .loops = 1,
				      .loop = FIN_OPTS(fin_loop_opts, .engine = engine)),
			     server));
}

static uint64_t cpu_ns(const struct server *server)
{
	struct timespec used;

	clock_gettime(server->cpu_clock, &used);
	return FIN_SEC(used.tv_sec) + used.tv_nsec;
}

static void on_echo(void *ctx, const void *data, ssize_t len)
{
	struct client *client = ctx;

	if (must(len) == 0 || client->received + len > message_len ||
	    memcmp(data, message + client->received, len) != 0)
		must(-EBADMSG);
	client->received = (client->received + len) % message_len;
	if (client->received)
		return;
	done++;
	if (fin_now() < deadline_ns)
		must(fin_stream_write(client->stream, message, message_len, NULL, NULL));
	else
		fin_stream_pause(client->stream);
}

static void on_connect(void *client, struct fin_stream *stream, int error)
{
	must(error);
	*(struct client *)client = (struct client){ stream, 0 };
}

static struct round run_echo(const struct contender *contender, int count)
{
	const struct server *server = contender->ctx;
	struct round round;

	for (int i = 0; i < count; i++)
		must(fin_connect(ring, &server->addr, on_connect, &clients[i]));
	must(fin_loop_run(ring, FIN_RUN_DEFAULT));

	done = 0;
	round = (struct round){ 0, fin_now(), cpu_ns(server) };
	deadline_ns = round.elapsed_ns + ROUND_NS;
	for (int i = 0; i < count; i++) {
		must(fin_stream_write(clients[i].stream, message, message_len, NULL, NULL));
		must(fin_stream_read(clients[i].stream, on_echo, &clients[i]));
	}
	must(fin_loop_run(ring, FIN_RUN_DEFAULT));
	round = (struct round){ done, fin_now() - round.elapsed_ns, cpu_ns(server) - round.cpu_ns };

	for (int i = 0; i < count; i++)
		fin_close(clients[i].stream);
	must(fin_loop_run(ring, FIN_RUN_DEFAULT));
	return round;
}

static void compare_echo(void)
{
	struct server servers[2];
	const struct contender contenders[] = {
		{ "uring", run_echo, &servers[0], NULL },
		{ "epoll", run_echo, &servers[1], NULL },
	};

	for (size_t i = 0; i < sizeof(message); i++)
		message[i] = (char)(i % 251);
	start_server(&servers[0], FIN_ENGINE_URING);
	start_server(&servers[1], FIN_ENGINE_EPOLL);
	message_len = 64;
	run_case("echo 64 B", 1, contenders, 2);
	run_case("echo 64 B", 64, contenders, 2);
	run_case("echo 64 B", MAX_CLIENTS, contenders, 2);
	message_len = sizeof(message);
	run_case("echo 16 KiB", 64, contenders, 2);
	for (int i = 0; i < 2; i++) {
		fin_group_stop(servers[i].group);
		must(fin_group_join(servers[i].group));
	}
}

int main(int argc, char **argv)
{
	struct fin_loop *epoll = new_loop(FIN_ENGINE_EPOLL);

	ring = new_loop(FIN_ENGINE_URING);
	make_files(argc == 2 ? argv[1] : NULL);
	print_heading();
	for (int depth = 1; depth <= MAX_DEPTH; depth *= MAX_DEPTH) {
		run_case("cached 4 KiB read", depth,
			 (struct contender[]){ { "uring", run_chains, ring, chain_read },
					       { "epoll", run_chains, epoll, chain_read } },
			 2);
		run_case("whole 4 KiB file", depth,
			 (struct contender[]){ { "uring", run_chains, ring, chain_read_whole },
					       { "epoll", run_chains, epoll, chain_read_whole } },
			 2);
	}
	remove_files();
	compare_echo();
	return fin_loop_close(ring) || fin_loop_close(epoll);
}
