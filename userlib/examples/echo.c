// SPDX-License-Identifier: MIT
/* echo [ADDRESS:PORT] - send back whatever a client sends. */
#include <stdio.h>

#include <finloop/finloop.h>

/* Stop reading from a client that has this much still to collect. */
#define HIGH_WATER (64 << 10)

static void on_written(void *stream, ssize_t result)
{
	if (result < 0)
		fin_close(stream);
	else if (fin_stream_queued(stream) < HIGH_WATER)
		fin_stream_resume(stream);
}

static void on_read(void *stream, const void *data, ssize_t len)
{
	if (len == 0)
		fin_stream_end(stream);
	else if (len < 0 || fin_stream_write_copy(stream, data, len, on_written, stream) < 0)
		fin_close(stream);
	else if (fin_stream_queued(stream) >= HIGH_WATER)
		fin_stream_pause(stream);
}

static void on_accept(void *ctx, struct fin_stream *stream, int error)
{
	if (stream)
		fin_stream_read(stream, on_read, stream);
	else
		fprintf(stderr, "echo: not accepting for now: %s\n", fin_strerror(error));
}

int main(int argc, char **argv)
{
	const char *where = argc > 1 ? argv[1] : "127.0.0.1:7000";
	char text[FIN_ADDR_TEXT_MAX];
	struct fin_listener *listener;
	struct fin_loop *loop = NULL;
	struct fin_addr addr;
	int err;

	err = fin_addr_parse(&addr, where);
	if (err)
		goto out;
	err = fin_loop_new(&loop, NULL);
	if (err)
		goto out;
	err = fin_listen(loop, &listener, &addr, NULL, on_accept, NULL);
	if (err)
		goto out;
	err = fin_listener_addr(listener, &addr);
	if (err)
		goto out;
	printf("listening on %s (%s)\n", fin_addr_format(&addr, text), fin_loop_engine(loop));
	fflush(stdout);
	err = fin_loop_run(loop, FIN_RUN_DEFAULT);
out:
	fprintf(stderr, "echo: %s: %s\n", where, fin_strerror(err));
	fin_loop_close(loop);
	return 1;
}
