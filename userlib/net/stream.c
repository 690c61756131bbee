// SPDX-License-Identifier: MIT
/* A stream as a whole: its creation, failure, orderly end and close, and its socket's options. */
#include <fcntl.h>
#include <sys/stat.h>

#include <finloop/socket.h>

#include "net/stream.h"
#include "util/socket.h"

static struct fin_stream *to_stream(struct handle *handle)
{
	return container_of(handle, struct fin_stream, handle);
}

static void stream_stop(struct handle *handle)
{
	struct fin_stream *stream = to_stream(handle);

	stream->on_flushed = NULL;
	timeout_free(stream);
	if (stream->owner)
		stream->owner->ops->closing(stream->owner);
	output_stop(stream, -ECANCELED);
	input_stop(stream);
}

static int stream_fd(const struct handle *handle)
{
	return container_of(handle, struct fin_stream, handle)->fd;
}

static void file_closed(struct task *task)
{
	struct fin_stream *stream = container_of(task, struct fin_stream, send.task);

	handle_take(&stream->handle, &stream->send);
}

/* Closing a file can wait for storage. */
static void close_file(struct fin_stream *stream)
{
	fd_end_close(&stream_loop(stream)->fds, stream->fd);
	stream->send = (struct io){ .kind = IO_CLOSE, .fd = stream->fd };
	task_init(&stream->send.task, file_closed);
	handle_submit(&stream->handle, &stream->send);
}

static void stream_release(struct handle *handle)
{
	struct fin_stream *stream = to_stream(handle);

	/* A FIN after half a message would tell the peer that it has it all. */
	if (stream->reset_on_close)
		socket_reset_on_close(stream->fd);
	/* O_NONBLOCK is shared with every copy of the descriptor, such as the shell's. */
	if (stream->was_blocking)
		fcntl(stream->fd, F_SETFL, fcntl(stream->fd, F_GETFL) & ~O_NONBLOCK);
	if (stream->type == STREAM_FILE)
		close_file(stream);
	else
		loop_close_fd(handle->loop, stream->fd);
	stream->fd = -1;
	stream_forget_room(stream);
	input_drop(stream);
	fds_discard(stream);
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

static const struct handle_type stream_handle_type = {
	.name = "stream",
	.stop = stream_stop,
	.fd = stream_fd,
	.release = stream_release,
	.closed = stream_closed,
	.destroy = stream_destroy,
};

static void destroy_totals(void *totals)
{
	pipes_close_spare(&((struct stream_totals *)totals)->pipes);
}

static const struct loop_local totals_key = { sizeof(struct stream_totals), destroy_totals };

struct stream_totals *stream_totals(const struct fin_stream *stream)
{
	return loop_local(stream_loop(stream), &totals_key);
}

/* Make what a loop needs for any stream. After this, stream_move() can bring streams to it. */
int stream_prepare_loop(struct fin_loop *loop)
{
	struct stream_totals *totals = loop_local(loop, &totals_key);

	if (!totals)
		return -ENOMEM;
	if (!totals->unblock_signals.run) {
		task_init(&totals->unblock_signals, zero_copy_unblock_signals);
		pipes_init(&totals->pipes);
	}
	return buffer_pool_map(&loop->buffers);
}

/* Takes over @fd, unless it fails. */
struct fin_stream *stream_new(struct fin_loop *loop, int fd, int *err)
{
	struct fin_stream *stream;

	*err = stream_prepare_loop(loop);
	stream = *err ? NULL : handle_new(loop, &stream_handle_type, sizeof(*stream), err);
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
	struct statx st;

	/* A file's type never changes, so there is no need to wait for its file system. */
	if (flags < 0 || statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &st))
		return -errno;
	if (flags & O_DIRECT)
		return -EINVAL;
	if (S_ISSOCK(st.stx_mode) &&
	    (socket_get(fd, SO_TYPE) != SOCK_STREAM || socket_get(fd, SO_ACCEPTCONN)))
		return -EPROTOTYPE;
	stream = stream_new(loop, fd, &err);
	if (!stream)
		return err;
	if (S_ISSOCK(st.stx_mode)) {
		socket_adopt(fd);
	} else if (S_ISREG(st.stx_mode) || S_ISBLK(st.stx_mode)) {
		stream->type = STREAM_FILE;
		stream->recv.hints = stream->send.hints = IO_LONG_LIVED;
	} else {
		stream->type = STREAM_PIPE;
	}
	stream->was_blocking = !(flags & O_NONBLOCK);
	fcntl(fd, F_SETFL, flags | O_NONBLOCK);
	*result = stream;
	return 0;
}

/* End both directions with @error. The stream stays open until its user closes it. */
void stream_fail(struct fin_stream *stream, int error)
{
	if (stream->failed)
		return;
	stream->failed = true;
	stream->input_end = error;
	stream->reset_on_close |= error == -ECONNABORTED;
	input_schedule(stream);
	output_stop(stream, error);
}

static void discard(void *ctx, const void *data, ssize_t len)
{
	if (len <= 0 && output_is_flushed(ctx))
		fin_close(ctx);
}

/*
 * Wait before closing. If input reached a closed socket, the kernel would reset the connection and
 * throw away what it has yet to send.
 */
static void linger(struct fin_stream *stream)
{
	if (stream->type != STREAM_SOCKET || stream->input_end || stream->output_error) {
		fin_close(stream);
		return;
	}
	shutdown(stream->fd, SHUT_WR);
	timeout_linger(stream);
}

void fin_stream_end(struct fin_stream *stream)
{
	if (stream_is_ending(stream) || loop_is_forked(stream_loop(stream)))
		return;
	timeout_limit_flush(stream);
	stream->expected = 0;
	if (stream->reader)
		op_abort(&stream->reader->op, -ECANCELED);
	/* A filter may have a closing message to send, as TLS does. */
	if (stream->filter)
		fin_stream_shutdown(stream, NULL, NULL);
	if (stream->type != STREAM_SOCKET)
		fin_stream_pause(stream);
	else
		input_flow(stream, discard, stream);
	stream->state = STREAM_ENDING;
	output_when_flushed(stream, linger);
}

void fin_stream_reset(struct fin_stream *stream)
{
	stream->reset_on_close = true;
	fin_close(stream);
}

int fin_stream_fd(const struct fin_stream *stream)
{
	return stream->fd;
}

int fin_stream_local_addr(const struct fin_stream *stream, struct fin_addr *addr)
{
	return socket_addr(stream->fd, addr);
}

int fin_stream_peer_addr(const struct fin_stream *stream, struct fin_addr *addr)
{
	return socket_peer_addr(stream->fd, addr);
}

int fin_stream_set_nodelay(struct fin_stream *stream, bool nodelay)
{
	return socket_set_nodelay(stream->fd, nodelay);
}

int fin_stream_set_keepalive(struct fin_stream *stream, uint64_t idle_ns, uint64_t interval_ns,
			     unsigned int count)
{
	return socket_set_keepalive(stream->fd, idle_ns, interval_ns, count);
}

int fin_stream_set_user_timeout(struct fin_stream *stream, uint64_t timeout_ns)
{
	return socket_set_user_timeout(stream->fd, timeout_ns);
}
