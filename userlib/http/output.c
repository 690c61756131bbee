// SPDX-License-Identifier: MIT
/* Counting the writes that are under way on a stream, and telling when it is full. */
#include <errno.h>
#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <finloop/event.h>
#include <finloop/handle.h>
#include <finloop/http.h>

#include "http/output.h"
#include "util/macros.h"

/* A peer that stops reading leaves this much queued, and the piece that crossed the mark. */
#define HIGH_WATER (16 << 10)
#define MAX_BATCH  (256 << 10)

/* Each queued write takes memory of its own, so it counts for more than its bytes. */
#define WRITE_OVERHEAD 256

/* How often a flush looks at a socket whose peer has half-closed, since every poll of it ends at once. */
#define FLUSH_RETRY_NS FIN_MS(20)

static int count(struct output *output, fin_op op, size_t len)
{
	if (op < 0)
		return (int)op;
	output->writes++;
	output->total += len;
	if (output->is_budgeted)
		send_budget_charge(output);
	return 0;
}

/* Takes over @block, even if it fails. */
int output_block(struct output *output, void *block, size_t len)
{
	return count(
		output,
		fin_stream_write_block(output->stream, block, len, output->written, output->ctx),
		len);
}

int output_lent(struct output *output, const void *data, size_t len)
{
	return count(output,
		     fin_stream_write(output->stream, data, len, output->written, output->ctx),
		     len);
}

int output_file(struct output *output, int fd, int64_t offset, size_t len)
{
	return count(
		output,
		fin_stream_send_file(output->stream, fd, offset, len, output->written, output->ctx),
		len);
}

/* Returns FIN_HTTP_FULL, so that a peer which stalls keeps only one pipe; or an error. */
int output_pipe(struct output *output, struct fin_pipe *pipe, size_t len)
{
	int err = count(output,
			fin_stream_write_pipe(output->stream, pipe, output->written, output->ctx),
			len);

	output->is_full |= !err;
	return err ?: FIN_HTTP_FULL;
}

/*
 * The mark does not apply while the socket has room for all that is queued, since the next send will
 * take that. One send of many pieces costs far less than a send for each.
 */
static bool is_full(struct output *output, size_t added)
{
	size_t queued = fin_stream_queued(output->stream) + WRITE_OVERHEAD * (size_t)output->writes,
	       room;

	/* The stream's claim on room ends whenever its output has been sent. */
	if (queued < HIGH_WATER || fin_stream_queued(output->stream) <= added)
		output->spare_room = 0;
	if (queued < HIGH_WATER)
		return false;
	added += WRITE_OVERHEAD;
	if (added <= output->spare_room) {
		output->spare_room -= added;
		return false;
	}
	room = queued < MAX_BATCH ? min_size(fin_stream_room(output->stream), MAX_BATCH) : 0;
	output->spare_room = room > queued ? room - queued : 0;
	return !output->spare_room;
}

/* As output_block(), for a piece of a body. Returns 0, FIN_HTTP_FULL or an error. */
int output_piece(struct output *output, void *block, size_t len)
{
	int err = output_block(output, block, len);

	if (err)
		return err;
	output->is_full = output->is_full || is_full(output, len);
	return output->is_full ? FIN_HTTP_FULL : 0;
}

static void await_transmission(void *ctx, ssize_t result);

static void flushed(struct output *output, ssize_t result)
{
	if (output->is_flushing)
		socket_limit_unsent(output->stream, output->allowance.granted);
	output->is_flushing = false;
	fin_handle_put(output->stream);
	output->written(output->ctx, result);
}

static void end_delay(void *ctx, ssize_t reason)
{
	struct output *output = ctx;

	fin_op_finish(output->loop, output->delay, reason == -ETIME ? 0 : reason);
}

static const struct fin_op_type delay_type = {
	.size = sizeof(delay_type),
	.name = "http flush",
	.abort = end_delay,
	.done = await_transmission,
};

static void polled(void *ctx, ssize_t events)
{
	struct output *output = ctx;

	if (events < 0 || (events & (POLLOUT | POLLERR | POLLHUP))) {
		flushed(output, events < 0 ? events : 0);
		return;
	}
	output->delay = fin_op_new(output->loop, &delay_type, output);
	if (output->delay < 0)
		flushed(output, output->delay);
	else
		fin_op_deadline(output->loop, output->delay, FLUSH_RETRY_NS);
}

/* With a limit of one byte, a socket is writable only once it has transmitted everything. */
static void await_transmission(void *ctx, ssize_t result)
{
	struct output *output = ctx;
	int fd = fin_stream_fd(output->stream), unsent = 0;

	if (result >= 0 && fin_is_closing(output->stream))
		result = -ECANCELED;
	if (result >= 0 && !ioctl(fd, SIOCOUTQNSD, &unsent) && unsent) {
		output->is_flushing = true;
		socket_limit_unsent(output->stream, 1);
		result = fin_poll(output->loop, fd, POLLOUT, polled, output);
		if (result > 0)
			return;
	}
	flushed(output, result < 0 ? result : 0);
}

/* Be full until TCP has transmitted all that has been written. That counts as one more write. */
int output_flush(struct output *output)
{
	int err = count(output,
			fin_stream_write(output->stream, NULL, 0, await_transmission, output), 0);

	if (err)
		return err;
	fin_handle_hold(output->stream);
	output->is_full = true;
	return FIN_HTTP_FULL;
}

/* Returns true once each time that a full output has drained. */
bool output_has_drained(struct output *output)
{
	if (!output->is_full || output->writes)
		return false;
	output->is_full = false;
	return true;
}
