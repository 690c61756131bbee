// SPDX-License-Identifier: MIT
/* Taking a socket's input into a pipe, for a reader that only passes it on. zero_copy.c sends it from there. */
#include <fcntl.h>

#include "net/stream.h"
#include "util/socket.h"

void fin_stream_expect(struct fin_stream *stream, uint64_t len, fin_pipe_cb cb)
{
	stream->expected = len == UINT64_MAX ? EXPECTED_ANY : min_size(len, EXPECTED_ANY - 1);
	stream->on_pipe = stream_is_ending(stream) ? NULL : cb;
}

/* Whether the next input goes into a pipe. Fewer bytes than fill a buffer are cheaper to copy. */
bool splice_suits(const struct fin_stream *stream)
{
	const struct fin_loop *loop = stream_loop(stream);

	return stream->is_bulk && stream->on_pipe && stream->expected > loop->buffers.size &&
	       !stream->filter && pipe_is_available(loop, &stream_totals(stream)->pipes);
}

/* An end, or a call that is refused, is left for an ordinary receive to find. */
static size_t fill_pipe(struct fin_stream *stream, const struct fin_pipe *pipe, size_t max)
{
	ssize_t len = 0;

	if (!socket_would_block(stream->fd))
		len = splice(stream->fd, NULL, pipe->write_fd, NULL, max, SPLICE_F_NONBLOCK);
	if (len >= 0)
		return len;
	if (errno != EAGAIN && errno != EPERM && errno != EACCES && errno != ENOSYS &&
	    errno != EINVAL && errno != ENOMEM) {
		stream->input_end = -errno;
		input_schedule(stream);
	}
	return 0;
}

/* The stream must be ready for more, and hold none. Returns whether the socket has probably been emptied. */
bool splice_deliver(struct fin_stream *stream)
{
	struct fin_loop *loop = stream_loop(stream);
	struct pipe_pool *pipes = &stream_totals(stream)->pipes;
	struct fin_pipe *pipe = pipe_get(loop, pipes);
	size_t max = min_size(stream->expected, PIPE_CAPACITY), len;

	if (!pipe)
		return false;
	pipe->len = len = fill_pipe(stream, pipe, max);
	stream->is_bulk = len >= loop->buffers.size;
	stream->has_piped_all = len == stream->expected;
	pipes->offered = pipe;
	if (len) {
		stream->expected = 0;
		stream->on_pipe(stream->read_ctx, pipe, len);
	}
	if (pipes->offered)
		pipe_put(loop, pipes, pipe);
	pipes->offered = NULL;
	return len < max;
}
