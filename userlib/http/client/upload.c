// SPDX-License-Identifier: MIT
/* Sending a request on its connection. */
#include "http/client/client.h"

/* Whether the kernel has taken the request's last byte. */
bool upload_is_complete(const struct call *call)
{
	return !call->writer.left && !call->output.writes && call->upload != UPLOAD_BROKEN;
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
		call->repeatable &= call->replays_body;
		call->body_begun = true;
		if (call->request_body.relay)
			relay_drained(&call->request_body);
		else
			call->request.on_writable(call->ctx);
	}
}

static int send_head(struct call *call)
{
	size_t rest = call->head_len - call->host_at;
	struct fin_url url;
	char *block, *end;
	int err;

	if (!call->host_at)
		return output_lent(&call->output, call->head, call->head_len);
	err = backend_url(call->output.stream, call->secure, &url);
	if (err)
		return err;
	block = fin_block_get(call->client->loop,
			      call->head_len + sizeof("Host: \r\n") + strlen(url.authority));
	if (!block)
		return -ENOMEM;
	end = mempcpy(block, call->head, call->host_at);
	end = stpcpy(stpcpy(stpcpy(end, "Host: "), url.authority), "\r\n");
	end = mempcpy(end, call->head + call->host_at, rest);
	return output_block(&call->output, block, end - block);
}

/*
 * Restart the stall timeout. The server is not expected to send anything while the caller has more
 * to write.
 */
int upload_watch_for_stalls(struct call *call)
{
	uint64_t stall_ns = call->stall_timeout_ns;

	if (!stall_ns)
		return 0;
	return call->writer.left ?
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
	};
	call->writer = (struct body_writer){
		.left = request->on_writable ? request->body_len : 0,
		.chunked = request->body_len == FIN_HTTP_UNKNOWN,
	};
	call->upload = request->on_writable ? UPLOAD_WAITING : UPLOAD_ENDED;
	err = upload_watch_for_stalls(call) ?: send_head(call);
	if (!err && call->body_begun)
		return replay_send(call) ?: upload_watch_for_stalls(call);
	return err ?:
		       request->body ?
		       output_lent(&call->output, request->body, request->body_len) :
		       0;
}

static int check_open(const struct call *call)
{
	if (call->state == CALL_DECIDED || call->upload == UPLOAD_BROKEN)
		return -EPIPE;
	if (!call->request.on_writable || call->upload == UPLOAD_ENDED)
		return -EINVAL;
	return call->upload == UPLOAD_OPEN ? 0 : -EAGAIN;
}

static int after_write(struct call *call, int result)
{
	if (result >= 0 && !call->writer.left)
		upload_watch_for_stalls(call);
	if (result >= 0 || result == -EMSGSIZE)
		return result;
	call->upload = UPLOAD_BROKEN;
	if (result == -ENOMEM || result == -ENODATA)
		call_decide(call, result);
	else if (replay_is_holding(call))
		return call->replay.has_ended ? 0 : FIN_HTTP_FULL;
	return -EPIPE;
}

static int write_body(struct sink *sink, const void *data, size_t len)
{
	struct call *call = container_of(sink, struct call, request_body);
	int result;

	if (replay_is_holding(call))
		return replay_hold(call, data, len);
	result = check_open(call);
	if (result)
		return result;
	result = write_piece(&call->writer, &call->output, data, len);
	if (result != -EMSGSIZE)
		replay_record(call, data, len);
	return after_write(call, result);
}

static int end_body(struct sink *sink, const struct fields *trailers)
{
	struct call *call = container_of(sink, struct call, request_body);
	int err = check_open(call);

	if (replay_is_holding(call))
		return replay_hold_end(call, trailers);
	if (err)
		return err;
	call->upload = UPLOAD_ENDED;
	replay_record_end(call, trailers);
	return after_write(call, write_end(&call->writer, &call->output, trailers));
}

/* A body that may have to be sent again is needed in memory. */
static bool takes_pipes(struct sink *sink)
{
	const struct call *call = container_of(sink, struct call, request_body);

	return !call->secure && !call->replay.is_whole;
}

static int write_body_pipe(struct sink *sink, struct fin_pipe *pipe, size_t len)
{
	struct call *call = container_of(sink, struct call, request_body);

	return check_open(call) ?:
		       after_write(call, write_pipe(&call->writer, &call->output, pipe, len));
}

const struct sink_ops upload_ops = {
	.write = write_body,
	.end = end_body,
	.takes_pipes = takes_pipes,
	.write_pipe = write_body_pipe,
};

int fin_http_write(struct fin_http_client *client, fin_op op, const void *data, size_t len)
{
	struct call *call = call_find(client, op);

	return call ? write_body(&call->request_body, data, len) : -EPIPE;
}

int fin_http_end_with(struct fin_http_client *client, fin_op op,
		      const struct fin_http_header *trailers)
{
	struct call *call = call_find(client, op);
	struct field_array array;
	int err;

	if (!call)
		return -EPIPE;
	err = trailers_import(call->client->loop, &array, trailers);
	err = err ?: end_body(&call->request_body, &array.fields);
	fields_release(call->client->loop, &array);
	return err;
}

int fin_http_end(struct fin_http_client *client, fin_op op)
{
	return fin_http_end_with(client, op, NULL);
}
