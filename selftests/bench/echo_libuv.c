// SPDX-License-Identifier: GPL-2.0
/* echo_libuv write|try - by uv_write(), or by uv_try_write() first. Buffers are recycled. */
#include <signal.h>
#include <uv.h>

#include "lib/bench.h"

struct message {
	uv_write_t write;
	struct message *next;
	size_t capacity;
	char data[];
};

static struct message *spare;
static bool try_first;

static void alloc_buffer(uv_handle_t *handle, size_t suggested, uv_buf_t *buf)
{
	static char shared[64 << 10];

	*buf = uv_buf_init(shared, sizeof(shared));
}

/* All messages of a load have the same size, so one free list is enough. */
static struct message *copy_of(const char *data, size_t len)
{
	struct message *message = spare;

	if (message && message->capacity >= len) {
		spare = message->next;
	} else {
		message = must_have(malloc(sizeof(*message) + len));
		message->capacity = len;
	}
	memcpy(message->data, data, len);
	return message;
}

static void on_written(uv_write_t *write, int status)
{
	struct message *message = (struct message *)write;

	message->next = spare;
	spare = message;
}

static void on_closed(uv_handle_t *handle)
{
	free(handle);
}

static void on_read(uv_stream_t *stream, ssize_t len, const uv_buf_t *buf)
{
	uv_buf_t rest = uv_buf_init(buf->base, len);
	struct message *message;
	int sent;

	if (len < 0) {
		uv_close((uv_handle_t *)stream, on_closed);
		return;
	}
	sent = len && try_first ? uv_try_write(stream, &rest, 1) : 0;
	if (sent == len)
		return;
	if (sent > 0)
		rest = uv_buf_init(buf->base + sent, len - sent);
	message = copy_of(rest.base, rest.len);
	rest.base = message->data;
	must(uv_write(&message->write, stream, &rest, 1, on_written));
}

static void on_accept(uv_stream_t *listener, int status)
{
	uv_tcp_t *tcp = must_have(malloc(sizeof(*tcp)));

	must(status ?: uv_tcp_init(listener->loop, tcp));
	must(uv_accept(listener, (uv_stream_t *)tcp));
	must(uv_read_start((uv_stream_t *)tcp, alloc_buffer, on_read));
}

int main(int argc, char **argv)
{
	uv_tcp_t listener;

	need_arguments(argc, 1, "write|try");
	try_first = !strcmp(argv[1], "try");
	signal(SIGPIPE, SIG_IGN);
	must(uv_tcp_init(uv_default_loop(), &listener));
	must(uv_tcp_open(&listener, listen_and_announce()));
	must(uv_listen((uv_stream_t *)&listener, 65535, on_accept));
	return uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}
