// SPDX-License-Identifier: MIT
/*
 * The copy of a streamed body, from which a request that the server did not read, or refused, is sent again.
 * The caller is not told of that. From the loss of the first connection until the second one is
 * ready, what it writes only joins the copy, and it is asked to wait.
 */
#include <stdlib.h>

#include "http/client/client.h"

/* From now on, a streamed body that has been begun cannot be sent again. */
void replay_give_up(struct call *call)
{
	fin_block_put(call->client->loop, call->replay.body.data);
	free(call->replay.trailers.at);
	call->replay = (struct replay){ 0 };
}

/* Call this with each piece that has been given to the first connection. */
void replay_record(struct call *call, const void *data, size_t len)
{
	struct replay *replay = &call->replay;

	if (replay->is_whole && len &&
	    ((replay->body.len + len > MAX_REPLAY && !call->may_be_refused) ||
	     buffer_append(call->client->loop, &replay->body, data, len)))
		replay_give_up(call);
}

void replay_record_end(struct call *call, const struct fields *trailers)
{
	if (call->replay.is_whole && fields_copy(&call->replay.trailers, trailers))
		replay_give_up(call);
	call->replay.has_ended = true;
}

/* Whether the body has no connection to go to at present, and may yet get another. */
bool replay_is_holding(const struct call *call)
{
	return call->replay.is_whole && call->body_begun && call->upload == UPLOAD_BROKEN &&
	       call->state != CALL_DECIDED;
}

/* As fin_http_write(), while replay_is_holding(). */
int replay_hold(struct call *call, const void *data, size_t len)
{
	struct replay *replay = &call->replay;

	if (replay->has_ended)
		return -EINVAL;
	if (len > call->request.body_len - replay->body.len)
		return -EMSGSIZE;
	if (!len || !buffer_append(call->client->loop, &replay->body, data, len))
		return FIN_HTTP_FULL;
	call_decide(call, -ENOMEM);
	return -EPIPE;
}

/* As fin_http_end(), while replay_is_holding(). */
int replay_hold_end(struct call *call, const struct fields *trailers)
{
	struct replay *replay = &call->replay;

	if (replay->has_ended)
		return -EINVAL;
	replay_record_end(call, trailers);
	if (replay->is_whole && (call->request.body_len == FIN_HTTP_UNKNOWN ||
				 call->request.body_len == replay->body.len))
		return 0;
	call_decide(call, replay->is_whole ? -ENODATA : -ENOMEM);
	return -EPIPE;
}

/* Write the copy behind the head on the next connection. */
int replay_send(struct call *call)
{
	const struct replay *replay = &call->replay;
	int result = call->framing->write(call, replay->body.data, replay->body.len);

	if (result >= 0 && replay->has_ended)
		result = call->framing->end(call, &replay->trailers);
	call->upload = replay->has_ended ? UPLOAD_ENDED : UPLOAD_OPEN;
	return result < 0 ? result : 0;
}
