// SPDX-License-Identifier: GPL-2.0
/* echo_finloop - on the engine in FINLOOP_ENGINE. */
#include "lib/bench.h"

static void on_read(void *stream, const void *data, ssize_t len)
{
	if (len <= 0 || fin_stream_write_copy(stream, data, len, NULL, NULL) < 0)
		fin_close(stream);
}

static void on_accept(void *ctx, struct fin_stream *stream, int error)
{
	must(error ?: fin_stream_read(stream, on_read, stream));
}

int main(void)
{
	struct fin_loop *loop = new_loop();
	struct fin_listener *listener;

	must(fin_listener_adopt(loop, &listener, listen_and_announce(), on_accept, NULL));
	return fin_loop_run(loop, FIN_RUN_DEFAULT);
}
