// SPDX-License-Identifier: MIT
/*
 * embed_libuv [FILE] - print a file, or /proc/loadavg, three times at short intervals.
 *
 * libuv keeps the time, and finloop reads the file inside libuv's loop.
 */
#include <stdio.h>
#include <stdlib.h>

#include <uv.h>

#include <finloop/finloop.h>

#define INTERVAL_MS 100

static struct fin_loop *loop;
static uv_poll_t loop_poll;
static uv_timer_t timer;
static const char *path;
static int rounds_left = 3;

/* libuv too returns negated errno values. */
static int64_t check(int64_t result, const char *what)
{
	if (result < 0) {
		fprintf(stderr, "embed_libuv: %s: %s\n", what, fin_strerror((int)result));
		exit(1);
	}
	return result;
}

/* This poll is all the glue. finloop needs no timer and no hook of libuv's. */
static void on_readable(uv_poll_t *handle, int status, int events)
{
	check(status, "uv_poll");
	check(fin_loop_run(loop, FIN_RUN_NOWAIT), "fin_loop_run");
}

static void on_timer(uv_timer_t *handle);

static void on_contents(void *ctx, const char *data, ssize_t len)
{
	fwrite(data, 1, check(len, path), stdout);
	fflush(stdout);
	if (--rounds_left) {
		uv_timer_start(&timer, on_timer, INTERVAL_MS, 0);
		return;
	}
	uv_close((uv_handle_t *)&timer, NULL);
	uv_close((uv_handle_t *)&loop_poll, NULL);
}

static void on_timer(uv_timer_t *handle)
{
	check(fin_fs_read_file(loop, path, 1 << 24, on_contents, NULL), path);
}

int main(int argc, char **argv)
{
	uv_loop_t host;

	path = argc > 1 ? argv[1] : "/proc/loadavg";
	check(uv_loop_init(&host), "uv_loop_init");
	check(fin_loop_new(&loop, NULL), "fin_loop_new");
	check(uv_poll_init(&host, &loop_poll, check(fin_loop_fd(loop), "fin_loop_fd")),
	      "uv_poll_init");
	check(uv_poll_start(&loop_poll, UV_READABLE, on_readable), "uv_poll_start");
	uv_timer_init(&host, &timer);
	uv_timer_start(&timer, on_timer, INTERVAL_MS, 0);

	uv_run(&host, UV_RUN_DEFAULT);
	return fin_loop_close(loop) || uv_loop_close(&host);
}
