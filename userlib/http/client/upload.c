// SPDX-License-Identifier: MIT
/* A request's streamed body as a sink, whatever its framing. */
#include "http/client/client.h"

/* The framing calls this when a streamed body can begin, or go on after FIN_HTTP_FULL. */
void upload_ask_for_more(struct call *call)
{
	call->upload = UPLOAD_OPEN;
	call->repeatable &= call->replays_body;
	call->body_begun = true;
	if (call->request_body.relay)
		relay_drained(&call->request_body);
	else
		call->request.on_writable(call->ctx);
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
	result = call->framing->write(call, data, len);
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
	return after_write(call, call->framing->end(call, trailers));
}

/* A body that may have to be sent again is needed in memory. */
static bool takes_pipes(struct sink *sink)
{
	const struct call *call = container_of(sink, struct call, request_body);

	return call->framing->write_pipe && !call->secure && !call->replay.is_whole;
}

static int write_body_pipe(struct sink *sink, struct fin_pipe *pipe, size_t len)
{
	struct call *call = container_of(sink, struct call, request_body);

	return check_open(call) ?: after_write(call, call->framing->write_pipe(call, pipe, len));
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
