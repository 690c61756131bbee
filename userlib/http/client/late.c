// SPDX-License-Identifier: MIT
/*
 * Draining an HTTP/1 response that has missed its deadline, so that its connection can be reused. The call
 * has been decided, and only lends its parser: nothing here may touch what is the caller's.
 */
#include <finloop/timer.h>

#include "http/client/client.h"

/* Reading more than this can cost more than a new connection does. */
#define MAX_LATE_BYTES (64 << 10)

/* This may free the call. */
void late_end(struct call *call)
{
	fin_close(call->late.stream);
	fin_close(call->late.timer);
	list_remove(&call->late.link);
	call_put(call);
}

static void timed_out(void *call)
{
	late_end(call);
}

/* Whether what is known of the request and the response so far allows the connection's reuse. */
static bool is_worth_draining(const struct call *call, size_t budget)
{
	if (call->is_private || call->close || call->request.upgrade)
		return false;
	return call->parser.part <= PART_HEADERS ||
	       (call->parser.keep_alive && parser_body_due(&call->parser) <= budget);
}

/* Returns PARSED_END if the response is complete, PARSED_ALL_INPUT if more is to come, or an error. */
static int skip_input(struct call *call)
{
	for (;;) {
		int event = parser_next(&call->parser, &call->input);

		if (event == PARSED_PIECE)
			continue;
		if (event != PARSED_HEAD)
			return event;
		if (call->response.head.status < 200) {
			parser_skip_interim(&call->parser);
			continue;
		}
		download_note_sign_in(call);
		if (!call->response.has_body)
			return PARSED_END;
	}
}

static void drain(struct call *call)
{
	int event = skip_input(call);
	bool is_fit = event >= 0 && is_worth_draining(call, call->late.budget);

	if (is_fit && event == PARSED_END && http1_release(call, call->late.stream))
		call->late.stream = NULL;
	input_free(call->client->loop, &call->input);
	if (!is_fit || event == PARSED_END)
		late_end(call);
}

static void received(void *ctx, const void *data, ssize_t len)
{
	struct call *call = ctx;

	if (len <= 0 || (size_t)len > call->late.budget) {
		late_end(call);
		return;
	}
	call->late.budget -= len;
	call->input = (struct input){ .data = data, .len = len };
	drain(call);
}

/* The call has missed its deadline. This takes its connection, unless that has to be closed. */
void late_begin(struct call *call)
{
	struct fin_stream *stream = call->output.stream;
	struct late *late = &call->late;
	uint64_t timeout_ns;

	/* During a pause, some of the response may have been read and not yet parsed. */
	if ((call->request.flags & FIN_HTTP_CLOSE_AT_DEADLINE) || !http1_has_sent_all(call) ||
	    !is_worth_draining(call, MAX_LATE_BYTES + call->input.len))
		return;
	timeout_ns = fin_pool_await_late(stream);
	if (!timeout_ns || fin_stream_read(stream, received, call) ||
	    fin_timer_new(call->client->loop, &late->timer, timed_out, call))
		return;
	fin_timer_start(late->timer, timeout_ns, 0);
	fin_unref(late->timer);
	fin_unref(stream);
	late->stream = stream;
	late->budget = MAX_LATE_BYTES;
	list_append(&call->client->late_calls, &late->link);
	call->output.stream = NULL;
	call->holds++;
	drain(call);
}
