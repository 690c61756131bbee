// SPDX-License-Identifier: MIT
/* The life of a call: acquiring, retrying, deciding and reporting. */
#include <stdio.h>

#include "http/client/client.h"

/* A cancel after this long without an answer is a timeout of the caller's own. */
#define LONG_WAIT_NS FIN_SEC(1)

/* A server that refuses a request this often is not just closing its connections. */
#define MAX_REFUSALS 16

/* It may be overloaded, so the later attempts wait, twice as long each time. That takes five seconds in all. */
#define QUICK_REFUSALS 3
#define MAX_BACKOFF_NS FIN_SEC(1)

enum blame {
	BLAME_NOBODY,
	BLAME_UNLESS_UNREAD,
	BLAME_BACKEND,
};

static void describe(const struct fin_http_result *result, char *text, size_t size)
{
	static const char *const stages[] = {
		[FIN_HTTP_ROOM] = "waiting for room in the pool",
		[FIN_HTTP_RESOLVE] = "resolving the name",
		[FIN_HTTP_CONNECT] = "connecting",
		[FIN_HTTP_TLS] = "in the TLS handshake",
		[FIN_HTTP_SEND] = "sending the request",
		[FIN_HTTP_WAIT] = "waiting for the response",
		[FIN_HTTP_BODY] = "receiving the body",
	};
	static const char *const fates[] = {
		[FIN_HTTP_NOT_SENT] = "not sent",
		[FIN_HTTP_POSSIBLY_PROCESSED] = "possibly processed",
		[FIN_HTTP_RESPONSE_BEGUN] = "response begun",
	};

	snprintf(text, size, "%s, while %s (%s)%s",
		 result->error == -ETIME ? "Timed out" : fin_strerror(result->error),
		 stages[result->stage], fates[result->fate],
		 result->unread ? "; the server had closed before the request arrived" : "");
}

/* Drop the hold on an upgraded stream, which fin_loop_close() may have closed in the meantime. */
static void release_upgraded(struct call *call)
{
	struct fin_http_result *result = &call->result;

	fin_handle_put(result->stream);
	if (!call->cb)
		fin_close(result->stream);
	if (fin_is_closing(result->stream)) {
		result->stream = NULL;
		result->error = -ECANCELED;
		result->stage = FIN_HTTP_BODY;
	}
}

void call_put(struct call *call)
{
	struct client *client = call->client;

	if (--call->holds)
		return;
	input_free(client->loop, &call->input);
	message_free(client->loop, &call->response);
	fin_block_put(client->loop, call);
	fin_handle_put(client->handle);
}

static void report(void *ctx, ssize_t unused)
{
	struct call *call = ctx;
	struct fin_http_result *result = &call->result;
	struct client *client = call->client;
	char message[256];

	message[0] = '\0';
	if (result->stream)
		release_upgraded(call);
	if (result->error) {
		describe(result, message, sizeof(message));
		call->body.len = 0;
	}
	result->message = message;
	result->trailers = message_trailers(&call->response);
	result->body = buffer_string(&call->body);
	result->body_len = call->body.len;
	if (call->cb)
		call->cb(call->ctx, result);
	replay_give_up(call);
	login_put(call->request.login);
	fin_block_put(client->loop, call->body.data);
	call_put(call);
}

static bool has_whole_body(const struct call *call)
{
	return !call->body_begun || call->replay.is_whole;
}

/* Whether to try again after the loss of a connection on which the request was sent. */
static bool may_retry(const struct call *call, bool is_unread)
{
	return !call->has_retried && has_whole_body(call) &&
	       (call->repeatable || (is_unread && call->retries_unread));
}

/*
 * What the loss of a connection before any answer says of its backend. One that has been idle may
 * have met the backend's idle timeout. If it has never carried a response either, the check for an
 * unread request decides, since the pool opens most connections to several backends ahead of use.
 */
static enum blame blame_for(const struct call *call, int error)
{
	const struct fin_stream *stream = call->output.stream;
	const struct pooled_connection *connection = fin_pool_state(stream);

	if (error == -ETIME || error == -ETIMEDOUT || !fin_pool_was_idle(stream))
		return BLAME_BACKEND;
	return connection->has_answered ? BLAME_NOBODY : BLAME_UNLESS_UNREAD;
}

/* A request counts only once, so that one which crashes its handler cannot make two in a row. */
static void blame_backend(struct call *call)
{
	if (!call->has_blamed)
		call->framing->blame(call);
	call->has_blamed = true;
}

static void abort_call(void *ctx, ssize_t reason)
{
	struct call *call = ctx;

	if (call->state == CALL_CONNECTED && call->result.stage == FIN_HTTP_WAIT &&
	    call->result.fate != FIN_HTTP_RESPONSE_BEGUN &&
	    (reason == -ETIME || fin_now() - call->sent_ns >= LONG_WAIT_NS))
		blame_backend(call);
	if (reason == -ETIME && call->state == CALL_CONNECTED && !call->stream)
		late_begin(call);
	/* The request had failed before its deadline, and only the evidence was still to come. */
	if (reason == -ETIME && call->state == CALL_CHECKING && !may_retry(call, true))
		reason = call->loss;
	call_decide(call, (int)reason);
}

static const struct fin_op_type call_type = {
	.size = sizeof(call_type),
	.name = "fin_http_send",
	.abort = abort_call,
	.done = report,
};

/* Returns NULL if the call's outcome has already been decided. */
struct call *call_find(struct fin_http_client *handle, fin_op op)
{
	struct call *call = fin_op_ctx(((struct client *)fin_handle_data(handle))->loop, op,
				       &call_type);

	return call && call->state != CALL_DECIDED ? call : NULL;
}

static int acquire(struct call *call, uint64_t flags);

/* The server has seen nothing of the current attempt. */
static void note_not_sent(struct call *call)
{
	call->result.fate = call->fate_before;
	call->result.unread = call->unread_before;
}

static int begin_attempt(struct call *call, struct fin_stream *stream, bool is_private)
{
	const struct pooled_connection *connection = fin_pool_state(stream);
	const struct fin_http_request *request = &call->request;
	int err;

	call->framing = connection->http2 ? &http2_call_framing : &http1_call_framing;
	call->state = CALL_CONNECTED;
	call->result.stage = FIN_HTTP_SEND;
	call->is_private = is_private;
	call->is_exempt = false;
	call->may_be_refused = false;
	call->output = (struct output){ .loop = call->client->loop, .stream = stream };
	call->writer = (struct body_writer){
		.left = request->on_writable ? request->body_len : 0,
		.chunked = request->body_len == FIN_HTTP_UNKNOWN,
	};
	call->upload = request->on_writable ? UPLOAD_WAITING : UPLOAD_ENDED;
	call->sent_ns = fin_now();
	call->fate_before = call->result.fate;
	call->unread_before = call->result.unread;
	call->result.fate = FIN_HTTP_POSSIBLY_PROCESSED;
	call->result.unread = false;
	err = call->framing->start(call);
	if (err)
		note_not_sent(call);
	return err;
}

static void acquired(void *ctx, struct fin_stream *stream, int error)
{
	static const enum fin_http_stage stages[] = {
		[FIN_STAGE_ROOM] = FIN_HTTP_ROOM,
		[FIN_STAGE_RESOLVE] = FIN_HTTP_RESOLVE,
		[FIN_STAGE_CONNECT] = FIN_HTTP_CONNECT,
		[FIN_STAGE_PREPARE] = FIN_HTTP_TLS,
	};
	struct call *call = ctx;

	call->acquire = 0;
	call->result.stage = stream ? FIN_HTTP_SEND : stages[call->acquire_stage];
	if (call->result.stage == FIN_HTTP_TLS && !call->secure)
		call->result.stage = FIN_HTTP_CONNECT;
	if (stream && call->state == CALL_DECIDED) {
		fin_pool_release(stream);
	} else if (stream && !route_accepts(call->route, stream)) {
		fin_pool_discard(stream);
		error = acquire(call, 0);
	} else if (stream && call->needs_http1 &&
		   ((struct pooled_connection *)fin_pool_state(stream))->http2) {
		/* It may have come from another client, so that this one's route has yet to know. */
		route_note_max_streams(call->route, route_max_streams(call->route) ?: 1);
		fin_pool_release(stream);
		error = acquire(call, 0);
	} else if (stream) {
		error = begin_attempt(call, stream, call->signs_in);
	}
	if (error)
		call_decide(call, error);
	call_proceed(call);
}

static int acquire(struct call *call, uint64_t flags)
{
	struct fin_route *other = NULL;
	fin_op op = call->needs_http1 && route_max_streams(call->route) ?
			    route_for_http1(call->client, call->route, &other) :
			    0;

	if (!op)
		op = fin_pool_acquire(
			other ?: call->route,
			FIN_OPTS(fin_acquire_opts, .flags = flags, .stage = &call->acquire_stage),
			acquired, call);
	if (other)
		fin_route_put(other);
	call->state = CALL_ACQUIRING;
	call->result.stage = FIN_HTTP_ROOM;
	call->acquire = op > 0 ? op : 0;
	if (call->wait_timeout_ns)
		fin_op_deadline(call->client->loop, call->acquire, call->wait_timeout_ns);
	return op > 0 ? 0 : (int)op;
}

/*
 * A login begins on a new connection. One that has been shared could reach the end of its lifetime,
 * or the server's limit on requests, in the middle of the handshake.
 */
static int find_connection(struct call *call)
{
	struct fin_stream *stream = login_take(call->request.login, call->route);

	if (stream)
		return begin_attempt(call, stream, true);
	return acquire(call, call->signs_in && call->request.login ? FIN_ACQUIRE_NEW : 0);
}

/* Takes over the call, and frees it on failure. */
fin_op call_start(struct call *call, fin_http_cb cb, void *ctx)
{
	struct client *client = call->client;
	fin_op op = fin_op_new(client->loop, &call_type, call);
	int err;

	if (op < 0) {
		fin_route_put(call->route);
		fin_block_put(client->loop, call);
		return op;
	}
	call->op = op;
	call->cb = cb;
	call->ctx = ctx;
	fin_handle_hold(client->handle);
	login_hold(call->request.login);
	list_append(&client->calls, &call->link);
	if (call->timeout_ns != FIN_NEVER)
		fin_op_deadline(client->loop, op, call->timeout_ns);
	err = find_connection(call);
	if (err)
		call_decide(call, err);
	return op;
}

/* Call this whenever an operation that the call started has ended. */
void call_proceed(struct call *call)
{
	int err;

	if (call->acquire || call->check || call->backoff || call->output.writes || call->resuming)
		return;
	if (call->state == CALL_DECIDED)
		fin_op_finish(call->client->loop, call->op, 0);
	if (call->state != CALL_RETRYING)
		return;
	/* All the streams of a connection fail together, and must not get a new one each. */
	err = acquire(call, call->framing == &http1_call_framing ? FIN_ACQUIRE_NEW : 0);
	if (err)
		call_decide(call, err);
}

static void drop_connection(struct call *call)
{
	if (call->output.stream)
		call->framing->drop(call);
	call->output.stream = NULL;
}

/*
 * Only the first outcome counts. The caller has already released a connection that can be reused.
 */
void call_decide(struct call *call, int error)
{
	if (call->state == CALL_DECIDED)
		return;
	call->state = CALL_DECIDED;
	call->result.error = error;
	if (!error)
		call->result.stage = FIN_HTTP_DONE;
	list_remove(&call->link);
	/* The pool counts the timeout, and stops waiting for the connect that missed it. */
	if (error == -ETIME)
		fin_op_deadline(call->client->loop, call->acquire, 0);
	else
		fin_op_cancel(call->client->loop, call->acquire);
	fin_op_cancel(call->client->loop, call->check);
	fin_op_cancel(call->client->loop, call->backoff);
	drop_connection(call);
	fin_route_put(call->route);
	call_proceed(call);
}

static bool is_loss(int error)
{
	return error == -FIN_EHANGUP || error == -FIN_ETRUNCATED || error == -ECONNRESET ||
	       error == -EPIPE || error == -ETIMEDOUT;
}

/* The connection is lost. What the caller writes from now on only joins the copy of the body. */
static void suspend_upload(struct call *call, enum call_state state)
{
	call->state = state;
	if (call->body_begun)
		call->upload = UPLOAD_BROKEN;
}

static void try_again(struct call *call)
{
	call->result.retried = true;
	suspend_upload(call, CALL_RETRYING);
	drop_connection(call);
	call_proceed(call);
}

static void retry(struct call *call)
{
	call->has_retried = true;
	try_again(call);
}

static void end_backoff(void *ctx, ssize_t reason)
{
	struct call *call = ctx;

	fin_op_finish(call->client->loop, call->backoff, 0);
}

static void backed_off(void *ctx, ssize_t unused)
{
	struct call *call = ctx;

	call->backoff = 0;
	call_proceed(call);
}

/* Without the memory to wait, the next attempt comes at once. */
static void back_off(struct call *call)
{
	static const struct fin_op_type type = {
		.size = sizeof(type),
		.name = "http backoff",
		.abort = end_backoff,
		.done = backed_off,
	};
	fin_op op = fin_op_new(call->client->loop, &type, call);

	call->backoff = op > 0 ? op : 0;
	call->result.stage = FIN_HTTP_ROOM;
	fin_op_deadline(call->client->loop, call->backoff,
			min_size(FIN_MS(2) << (call->refusals - QUICK_REFUSALS), MAX_BACKOFF_NS));
}

/* Call this when there is proof that the server has not processed the request, and never will. */
void call_refused(struct call *call, bool was_sent)
{
	note_not_sent(call);
	if (!has_whole_body(call) || ++call->refusals == MAX_REFUSALS ||
	    (was_sent && (call->request.flags & FIN_HTTP_NO_RETRY))) {
		call_decide(call, -FIN_EREFUSED);
		return;
	}
	if (call->refusals > QUICK_REFUSALS)
		back_off(call);
	try_again(call);
}

static void checked(void *ctx, ssize_t unread)
{
	struct call *call = ctx;

	call->check = 0;
	if (call->state == CALL_DECIDED) {
		call_proceed(call);
		return;
	}
	call->result.unread = unread > 0 &&
			      (call->fate_before == FIN_HTTP_NOT_SENT || call->unread_before);
	if (!unread && blame_for(call, call->loss) == BLAME_UNLESS_UNREAD)
		blame_backend(call);
	if (may_retry(call, call->result.unread))
		retry(call);
	else
		call_decide(call, call->loss);
}

static void check_unread(struct call *call, int loss)
{
	fin_op op = fin_pool_check_unread(call->output.stream, checked, call);

	suspend_upload(call, CALL_CHECKING);
	call->check = op;
	call->loss = loss;
	if (op < 0)
		checked(call, op);
}

static void discard_checked(void *stream, ssize_t unread)
{
	fin_pool_discard(stream);
}

/*
 * A request that is repeated in any case does not wait for the check, which only counts it. The check
 * takes the connection with it, so a stream goes without.
 */
static void count_if_unread(struct call *call)
{
	if (!call->stream &&
	    fin_pool_check_unread(call->output.stream, discard_checked, call->output.stream) > 0)
		call->output.stream = NULL;
}

static void lost_unanswered(struct call *call, int error)
{
	enum blame blame = blame_for(call, error);

	if (blame == BLAME_BACKEND)
		blame_backend(call);
	if (error == -ETIME) {
		call_decide(call, error);
	} else if (may_retry(call, false) && blame != BLAME_UNLESS_UNREAD) {
		count_if_unread(call);
		retry(call);
	} else {
		check_unread(call, error);
	}
}

/* Call this when the connection ends before the response is complete. */
void call_lost(struct call *call, int error)
{
	struct fin_http_result *result = &call->result;

	if (error == -FIN_ENOTSENT)
		note_not_sent(call);
	if (error == -FIN_ENOTSENT && !call->has_retried && has_whole_body(call))
		retry(call);
	else if ((is_loss(error) || error == -ETIME) && result->fate != FIN_HTTP_RESPONSE_BEGUN)
		lost_unanswered(call, error);
	else
		call_decide(call, error);
}
