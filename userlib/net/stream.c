// SPDX-License-Identifier: MIT
/* A stream's life: how it starts, fails, ends and closes. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "net/socket.h"
#include "net/stream.h"

static struct fin_stream *to_stream(struct handle *handle)
{
	return container_of(handle, struct fin_stream, handle);
}

static void stream_stop(struct handle *handle)
{
	struct fin_stream *stream = to_stream(handle);

	stream->on_flushed = NULL;
	clock_free(stream);
	if (stream->owner)
		stream->owner->ops->closing(stream->owner);
	output_stop(stream, -ECANCELED);
	input_stop(stream);
}

static int stream_fd(const struct handle *handle)
{
	return container_of(handle, struct fin_stream, handle)->fd;
}

static void stream_release(struct handle *handle)
{
	struct fin_stream *stream = to_stream(handle);
	const struct linger reset = { .l_onoff = 1 };

	/* A FIN after half a message would tell the peer that it has it all. */
	if (stream->torn || stream->failure == -ECONNABORTED)
		setsockopt(stream->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
	/* The flag is shared with every copy of the descriptor, such as the shell's. */
	if (stream->was_blocking)
		fcntl(stream->fd, F_SETFL, fcntl(stream->fd, F_GETFL) & ~O_NONBLOCK);
	io_forget(handle->loop, stream->fd);
	close(stream->fd);
	stream->fd = -1;
	input_drop(stream);
	filters_free(stream);
}

static void stream_closed(struct handle *handle)
{
	struct stream_owner *owner = to_stream(handle)->owner;

	if (owner)
		owner->ops->closed(owner);
}

static void stream_destroy(struct handle *handle)
{
	struct stream_owner *owner = to_stream(handle)->owner;

	if (owner)
		owner->ops->destroy(owner);
}

static const struct handle_type stream_type = {
	.name = "stream",
	.stop = stream_stop,
	.fd = stream_fd,
	.release = stream_release,
	.closed = stream_closed,
	.destroy = stream_destroy,
};

/* Takes over @fd, unless it fails. */
struct fin_stream *stream_new(struct fin_loop *loop, int fd, int *err)
{
	struct fin_stream *stream = handle_new(loop, &stream_type, sizeof(*stream), err);

	if (!stream)
		return NULL;
	stream->fd = fd;
	input_init(stream);
	output_init(stream);
	return stream;
}

int fin_stream_adopt(struct fin_loop *loop, struct fin_stream **result, int fd)
{
	int flags = fcntl(fd, F_GETFL), err;
	struct fin_stream *stream;
	struct stat st;

	if (flags < 0 || fstat(fd, &st))
		return -errno;
	if (flags & O_DIRECT)
		return -EINVAL;
	if (S_ISSOCK(st.st_mode) &&
	    (socket_get(fd, SO_TYPE) != SOCK_STREAM || socket_get(fd, SO_ACCEPTCONN)))
		return -EPROTOTYPE;
	stream = stream_new(loop, fd, &err);
	if (!stream)
		return err;
	stream->not_socket = !S_ISSOCK(st.st_mode);
	if (S_ISSOCK(st.st_mode))
		socket_adopt(fd);
	stream->recv.pollable = stream->send.pollable = !S_ISREG(st.st_mode) &&
							!S_ISBLK(st.st_mode);
	stream->was_blocking = !(flags & O_NONBLOCK);
	fcntl(fd, F_SETFL, flags | O_NONBLOCK);
	*result = stream;
	return 0;
}

/* End both directions with @error. The stream stays open until its user closes it. */
void stream_fail(struct fin_stream *stream, int error)
{
	if (stream->failure)
		return;
	stream->failure = error;
	input_schedule(stream);
	output_stop(stream, error);
}

/* Whether both directions are open, as far as we have heard. */
bool stream_is_sound(const struct fin_stream *stream)
{
	return !stream->input_end && !stream->output_error && !stream->shut_down;
}

static void discard(void *ctx, const void *data, ssize_t len)
{
	if (len <= 0 && output_is_flushed(ctx))
		fin_close(ctx);
}

/* Input that meets a closed socket makes it reset, and throw away what it has yet to send. */
static void linger(struct fin_stream *stream)
{
	if (stream->not_socket || stream->input_end || stream->output_error) {
		fin_close(stream);
		return;
	}
	shutdown(stream->fd, SHUT_WR);
	clock_linger(stream);
}

void fin_stream_end(struct fin_stream *stream)
{
	if (stream_is_ending(stream) || loop_is_forked(stream_loop(stream)))
		return;
	clock_begin_end(stream);
	if (stream->reader)
		op_abort(&stream->reader->op, -ECANCELED);
	/* A filter may have last words. */
	if (stream->filter)
		fin_stream_shutdown(stream, NULL, NULL);
	if (stream->not_socket)
		fin_stream_pause(stream);
	else
		input_flow(stream, discard, stream);
	stream->ending = true;
	output_when_flushed(stream, linger);
}

int fin_stream_fd(const struct fin_stream *stream)
{
	return stream->fd;
}
