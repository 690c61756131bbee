// SPDX-License-Identifier: MIT
/* The stack of filters on a stream, and feeding them the user's writes. */
#include <stdlib.h>

#include "net/stream.h"
#include "util/options.h"

/*
 * Filters copy their input, so they get only this much until the socket has taken their output. They
 * get more, for a larger send, if the socket has room for it.
 */
#define FEED_SIZE     (64 << 10)
#define MAX_FEED_SIZE (256 << 10)

int fin_filter_push(struct fin_stream *stream, const struct fin_filter_ops *user_ops, void *ctx)
{
	struct fin_filter_ops ops;
	struct fin_filter *filter;
	int err = fin_opts_read(&ops, sizeof(ops), user_ops);

	if (err)
		return err;
	if (!ops.read || !ops.write || (ops.flags & ~(uint64_t)FIN_FILTER_MOVABLE))
		return -EINVAL;
	if (stream_is_ending(stream))
		return -FIN_ECLOSED;
	if (stream->reader || (stream->filter && !list_empty(&stream->filter->writes)))
		return -EBUSY;
	filter = malloc(sizeof(*filter));
	if (!filter)
		return -ENOMEM;

	*filter = (struct fin_filter){ ops, ctx, stream, .below = stream->filter };
	list_init(&filter->writes);
	stream->filter = filter;
	input_schedule(stream);
	return 0;
}

ssize_t fin_filter_read(struct fin_filter *filter, void *buf, size_t len)
{
	struct fin_filter *below = filter->below;

	if (below)
		return below->ops.read(below->ctx, below, buf, len);
	return input_take(filter->stream, buf, len);
}

ssize_t fin_filter_write(struct fin_filter *filter, const void *data, size_t len)
{
	struct fin_filter *below = filter->below;

	if (below)
		return below->ops.write(below->ctx, below, data, len);
	return len ? write_from_filter(filter->stream, data, len) ?: (ssize_t)len : 0;
}

void *fin_filter_find(const struct fin_stream *stream, const struct fin_filter_ops *ops)
{
	for (const struct fin_filter *filter = stream->filter; filter; filter = filter->below) {
		if (filter->ops.read == ops->read)
			return filter->ctx;
	}
	return NULL;
}

/* A filter has failed. Try to send what it wrote last, such as an alert that tells the peer why. */
void filters_fail(struct fin_stream *stream, int error)
{
	const struct write_op *last = op_of(stream->writes.prev);

	if (!list_empty(&stream->writes) && stream->writes.next == stream->writes.prev &&
	    last->kind == WRITE_BYTES && last->left == last->single_iov.iov_len &&
	    !io_is_busy(&stream->send))
		send(stream->fd, last->single_iov.iov_base, last->left,
		     MSG_DONTWAIT | MSG_NOSIGNAL);
	stream_fail(stream, error);
}

bool filters_have_input(const struct fin_stream *stream)
{
	for (const struct fin_filter *filter = stream->filter; filter; filter = filter->below) {
		if (filter->ops.has_input && filter->ops.has_input(filter->ctx))
			return true;
	}
	return false;
}

static int shut_down_all(struct fin_filter *top)
{
	for (struct fin_filter *filter = top; filter; filter = filter->below) {
		if (!filter->shut_down && filter->ops.shutdown) {
			int err = filter->ops.shutdown(filter->ctx, filter);

			if (err)
				return err;
		}
		filter->shut_down = true;
	}
	return 0;
}

static ssize_t feed_write(struct fin_filter *filter, struct write_op *write, size_t max)
{
	/* Even a filter that asks to be called again may have begun on these bytes. */
	write->started |= write->left || write->kind == WRITE_SHUTDOWN;
	if (write->kind == WRITE_SHUTDOWN)
		return shut_down_all(filter);
	return filter->ops.write(filter->ctx, filter, write->iov->iov_base,
				 min_size(write->iov->iov_len, max));
}

/* The filter has taken all of a write, which now only waits for the filter's output to be sent. */
static void move_behind_output(struct write_op *write)
{
	write->state = WRITE_QUEUED;
	list_move_to_end(&write->stream->writes, &write->op.io.task.link);
	if (write->kind != WRITE_BYTES)
		return;
	block_put(&write->op.loop->blocks, write->op.block);
	write->op.block = NULL;
	write->iov = &write->single_iov;
}

void filters_feed(struct fin_stream *stream)
{
	struct fin_filter *filter = stream->filter;
	size_t fed = 0, limit = FEED_SIZE;

	filter->needs_input &= !list_empty(&filter->writes);
	while (!list_empty(&filter->writes) && !filter->needs_input && fed < limit) {
		struct write_op *write = op_of(filter->writes.next);
		ssize_t taken;

		if (write_needs_refill(write)) {
			(fed ? file_read_ahead : file_refill)(write);
			break;
		}
		taken = feed_write(filter, write, FEED_SIZE);
		if (taken == -EAGAIN) {
			filter->needs_input = true;
		} else if (taken < 0) {
			filters_fail(stream, (int)taken);
		} else {
			fed += taken;
			write_advance(write, taken);
			if (!write->left)
				move_behind_output(write);
		}
		if (fed >= limit && limit == FEED_SIZE)
			limit = min_size(fin_stream_room(stream), MAX_FEED_SIZE);
	}
	if (fed >= FEED_SIZE)
		output_schedule(stream);

	/* A handshake takes input, and may have left some for the reader. */
	if (input_is_buffered(stream))
		input_schedule(stream);
	input_update(stream);
}

void filters_free(struct fin_stream *stream)
{
	while (stream->filter) {
		struct fin_filter *filter = stream->filter;

		stream->filter = filter->below;
		if (filter->ops.close)
			filter->ops.close(filter->ctx);
		free(filter);
	}
}
