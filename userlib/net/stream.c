// SPDX-License-Identifier: MIT
/* A stream's life: how it starts, fails and closes. */
#include <unistd.h>

#include "net/stream.h"

static struct fin_stream *to_stream(struct handle *handle)
{
	return container_of(handle, struct fin_stream, handle);
}

static void stream_stop(struct handle *handle)
{
	struct fin_stream *stream = to_stream(handle);

	stream->on_flushed = NULL;
	if (stream->owner)
		stream->owner->ops->closing(stream->owner);
	output_stop(stream, -ECANCELED);
	task_unqueue(&stream->deliver);
	stream->reading = READING_FINISHED;
	io_cancel(handle->loop, &stream->recv);
}

static void stream_release(struct handle *handle)
{
	struct fin_stream *stream = to_stream(handle);
	const struct linger reset = { .l_onoff = 1 };

	/* A FIN after half a message would tell the peer that it has it all. */
	if (stream->failure == -ECONNABORTED)
		setsockopt(stream->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
	close(stream->fd);
	stream->fd = -1;
	input_drop(stream);
	filters_free(stream);
}

static void stream_destroy(struct handle *handle)
{
	struct stream_owner *owner = to_stream(handle)->owner;

	if (owner)
		owner->ops->destroy(owner);
}

static const struct handle_type stream_type = {
	.stop = stream_stop,
	.release = stream_release,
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

static void close_stream(struct fin_stream *stream)
{
	fin_close(stream);
}

void fin_stream_end(struct fin_stream *stream)
{
	if (stream->handle.closing)
		return;
	fin_stream_pause(stream);
	/* For a socket the close says it all, but a filter may have last words. */
	if (stream->filter)
		fin_stream_shutdown(stream, NULL, NULL);
	output_when_flushed(stream, close_stream);
}

int fin_stream_fd(const struct fin_stream *stream)
{
	return stream->fd;
}
