// SPDX-License-Identifier: MIT
/*
 * server [ADDRESS:PORT] - answer each line with the number of the loop that got it, on every core.
 *
 * SIGTERM or SIGINT stops it cleanly: it accepts no more, sends the answers it owes, and exits.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include <finloop/finloop.h>

#define HIGH_WATER (64 << 10)

struct client {
	struct fin_stream *stream;
	LIST_ENTRY(client) link;
};

static struct fin_addr addr;

/* Each loop has its own, so nothing is locked. */
static _Thread_local struct fin_listener *listener;
static _Thread_local LIST_HEAD(, client) clients;
static _Thread_local char answer[32];

static void on_written(void *stream, ssize_t result)
{
	if (result < 0)
		fin_close(stream);
	else if (fin_stream_queued(stream) < HIGH_WATER)
		fin_stream_resume(stream);
}

static void on_read(void *stream, const void *data, ssize_t len)
{
	for (ssize_t i = 0; i < len; i++) {
		if (((const char *)data)[i] == '\n' &&
		    fin_stream_write(stream, answer, strlen(answer), on_written, stream) < 0)
			fin_close(stream);
	}
	if (len <= 0)
		fin_stream_end(stream);
	else if (fin_stream_queued(stream) >= HIGH_WATER)
		fin_stream_pause(stream);
}

static void forget(void *client)
{
	LIST_REMOVE((struct client *)client, link);
	free(client);
}

static void on_accept(void *ctx, struct fin_stream *stream, int error)
{
	struct client *client = stream ? malloc(sizeof(*client)) : NULL;

	if (!client) {
		fin_close(stream);
		return;
	}
	client->stream = stream;
	LIST_INSERT_HEAD(&clients, client, link);
	fin_on_close(stream, forget, client);
	/* The write timeout also bounds how long a client that does not read can delay the stop. */
	if (fin_stream_set_timeouts(stream, FIN_SEC(60), FIN_SEC(5)) ||
	    fin_stream_read(stream, on_read, stream))
		fin_close(stream);
}

/* If the port is 0, the first loop learns which it got, and the others share that. */
static int start(void *ctx, struct fin_loop *loop, unsigned int index)
{
	int err = fin_listen(loop, &listener, &addr,
			     FIN_OPTS(fin_listen_opts, .flags = FIN_BIND_REUSE_PORT), on_accept,
			     NULL);

	if (err)
		return err;
	snprintf(answer, sizeof(answer), "loop %u\n", index);
	return fin_listener_addr(listener, &addr);
}

static void stop(void *ctx, struct fin_loop *loop, unsigned int index)
{
	fin_close(listener);
	for (struct client *client = LIST_FIRST(&clients); client; client = LIST_NEXT(client, link))
		fin_stream_end(client->stream);
}

int main(int argc, char **argv)
{
	const struct fin_group_opts *opts = FIN_OPTS(fin_group_opts, .start = start, .stop = stop,
						     .flags = FIN_GROUP_STOP_ON_SIGNAL);
	const char *where = argc > 1 ? argv[1] : "127.0.0.1:7000";
	char text[FIN_ADDR_TEXT_MAX];
	struct fin_group *group;
	int err;

	err = fin_addr_parse(&addr, where);
	if (err)
		goto out;
	err = fin_group_start(&group, opts, NULL);
	if (err)
		goto out;
	printf("listening on %s with %u loops\n", fin_addr_format(&addr, text),
	       fin_group_size(group));
	fflush(stdout);
	err = fin_group_join(group);
out:
	if (err)
		fprintf(stderr, "server: %s: %s\n", where, fin_strerror(err));
	return err != 0;
}
