// SPDX-License-Identifier: MIT
/* Passing a response on to the caller, whatever its framing. */
#include "http/client/client.h"

/* The framing calls this when it has any part of a response. */
void download_note_answer(struct call *call)
{
	if (call->result.fate != FIN_HTTP_RESPONSE_BEGUN)
		fin_pool_answered(call->output.stream);
	call->result.fate = FIN_HTTP_RESPONSE_BEGUN;
	call->repeatable = call->may_be_refused = false;
	if (call->replay.is_whole)
		replay_give_up(call);
}

/* Call this with the final head, which may show that the connection can be signed in. */
void download_note_sign_in(struct call *call)
{
	const struct fin_http_head *head = &call->response.head;

	if ((call->signs_in || head->status == 401 || head->status == 407) &&
	    auth_is_offered(&call->response.headers.fields)) {
		*route_offers_sign_in(call->route) = true;
		call->is_private |= auth_continues(head->status, &call->response.headers.fields);
	}
}

/* call->response has the final head. Returns 0 or an error. */
int download_head(struct call *call)
{
	const struct fin_http_request *request = &call->request;
	const struct fin_http_head *head = &call->response.head;

	download_note_sign_in(call);
	call->result.head = head;
	call->result.stage = FIN_HTTP_BODY;
	if (request->on_head)
		request->on_head(call->ctx, head);
	if (request->on_body || call->response_body.relay || !call->response.has_body)
		return 0;
	return head->length != FIN_HTTP_UNKNOWN && head->length > call->client->opts.max_body ?
		       -EMSGSIZE :
		       0;
}

int download_piece(struct call *call, const char *data, size_t len)
{
	if (call->response_body.relay) {
		relay_push(&call->response_body, data, len);
		return 0;
	}
	if (call->request.on_body) {
		call->request.on_body(call->ctx, data, len);
		return 0;
	}
	if (len > call->client->opts.max_body - call->body.len)
		return -EMSGSIZE;
	return buffer_append(call->client->loop, &call->body, data, len);
}

/* Returns false if the relay's owner has cancelled the call. */
bool download_end(struct call *call)
{
	if (call->response_body.relay)
		relay_end(&call->response_body, &call->response.trailers.fields);
	return call->state == CALL_CONNECTED;
}

static void pause_body(struct source *source)
{
	container_of(source, struct call, response_body)->paused = true;
}

static void resume_body(struct source *source)
{
	struct call *call = container_of(source, struct call, response_body);

	if (!call->paused || call->state == CALL_DECIDED)
		return;
	call->paused = false;
	if (call->state == CALL_CONNECTED)
		call->framing->resume(call);
}

const struct source_ops download_ops = { resume_body, pause_body };

void fin_http_pause(struct fin_http_client *client, fin_op op)
{
	struct call *call = call_find(client, op);

	if (call)
		pause_body(&call->response_body);
}

void fin_http_resume(struct fin_http_client *client, fin_op op)
{
	struct call *call = call_find(client, op);

	if (call)
		resume_body(&call->response_body);
}
