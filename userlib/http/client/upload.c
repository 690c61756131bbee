// SPDX-License-Identifier: MIT
/* Sending a request on its connection. */
#include "http/client/client.h"

/* Whether the kernel has taken the request's last byte. */
bool upload_is_complete(const struct call *call)
{
	return !call->output.left && !call->output.writes && call->upload != UPLOAD_BROKEN;
}

/*
 * A failed write does not decide the call, because the read will find either a response or the same
 * failure.
 */
static void written(void *ctx, ssize_t result)
{
	struct call *call = ctx;

	call->output.writes--;
	if (call->state != CALL_CONNECTED) {
		call_proceed(call);
		return;
	}
	if (result < 0)
		call->upload = UPLOAD_BROKEN;
	if (call->answered && upload_is_complete(call)) {
		download_complete(call);
		return;
	}
	if (call->result.stage == FIN_HTTP_SEND && upload_is_complete(call))
		call->result.stage = FIN_HTTP_WAIT;
	if (call->upload == UPLOAD_WAITING ||
	    (call->upload == UPLOAD_OPEN && output_has_drained(&call->output))) {
		call->upload = UPLOAD_OPEN;
		call->repeatable = false;
		call->request.on_writable(call->ctx);
	}
}

static int send_lent(struct call *call, const void *data, size_t len)
{
	return output_count(&call->output,
			    fin_stream_write(call->output.stream, data, len, written, call));
}

/*
 * Restart the stall timeout. The server is not expected to send anything while the caller has more
 * to write.
 */
int upload_watch_for_stalls(struct call *call)
{
	uint64_t stall_ns = call->client->opts.stall_timeout_ns;

	if (!stall_ns)
		return 0;
	return call->output.left ?
		       fin_stream_set_timeouts(call->output.stream, FIN_NEVER, stall_ns) :
		       fin_stream_set_timeouts(call->output.stream, stall_ns, FIN_NEVER);
}

int upload_begin(struct call *call, struct fin_stream *stream)
{
	const struct fin_http_request *request = &call->request;
	int err;

	call->output = (struct output){
		.loop = call->client->loop,
		.stream = stream,
		.written = written,
		.ctx = call,
		.left = request->on_writable ? request->body_len : 0,
		.chunked = request->body_len == FIN_HTTP_UNKNOWN,
	};
	call->upload = request->on_writable ? UPLOAD_WAITING : UPLOAD_ENDED;
	err = upload_watch_for_stalls(call) ?: send_lent(call, call->head, call->head_len);
	return err ?: request->body ? send_lent(call, request->body, request->body_len) : 0;
}

static int check_open(const struct call *call)
{
	if (!call || call->upload == UPLOAD_BROKEN)
		return -EPIPE;
	if (!call->request.on_writable || call->upload == UPLOAD_ENDED)
		return -EINVAL;
	return call->upload == UPLOAD_OPEN ? 0 : -EAGAIN;
}

static int after_write(struct call *call, int result)
{
	if (result >= 0 && !call->output.left)
		upload_watch_for_stalls(call);
	if (result >= 0 || result == -EMSGSIZE)
		return result;
	call->upload = UPLOAD_BROKEN;
	if (result == -ENOMEM || result == -ENODATA)
		call_decide(call, result);
	return -EPIPE;
}

int fin_http_write(struct fin_http_client *client, fin_op op, const void *data, size_t len)
{
	struct call *call = call_find(client, op);

	return check_open(call) ?: after_write(call, output_piece(&call->output, data, len));
}

int fin_http_end(struct fin_http_client *client, fin_op op)
{
	struct call *call = call_find(client, op);
	int err = check_open(call);

	if (err)
		return err;
	call->upload = UPLOAD_ENDED;
	return after_write(call, output_end(&call->output));
}
