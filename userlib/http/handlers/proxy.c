// SPDX-License-Identifier: MIT
/* A request's way through the proxy. A relay carries the body in each direction. */
#include "http/handlers/proxy.h"

static void leave(struct forward *forward)
{
	relay_stop(&forward->download);
	upload_stop(forward);
}

/* Answer with @status. The request must not be on its way to the backend. */
void forward_refuse(struct forward *forward, int status)
{
	leave(forward);
	fin_exchange_reply(forward->exchange, status, NULL);
}

static void cancel(const struct forward *forward)
{
	fin_op_cancel(forward->exchange->loop, forward->op);
}

static void client_failed(void *ctx, ssize_t error)
{
	struct forward *forward = ctx;

	/* Do this before the call ends, or the overload policy would cut more uploads for the same waiter. */
	forward_give_up_place(forward);
	if (forward->call)
		cancel(forward);
	else
		forward_refuse(forward, 503);
}

/* The backend's connection, as a resource. */

static struct fin_stream *connection_of(const struct forward *forward)
{
	return forward->call->state == CALL_CONNECTED ? forward->call->output.stream : NULL;
}

static enum demand demand_for_connection(struct resource *resource)
{
	const struct forward *forward = container_of(resource, struct forward, connection);
	const struct proxy *proxy = forward->proxy;
	uint64_t since_ns;

	if (forward->call->is_exempt || !connection_of(forward) || !proxy->upstream.route)
		return DEMAND_NONE;
	since_ns = fin_route_wanted_since(proxy->upstream.route, forward->has_place);
	if (since_ns == FIN_NEVER)
		return DEMAND_NONE;
	return fin_now() - since_ns >= proxy->opts.wait_timeout_ns / 2 ? DEMAND_URGENT :
									 DEMAND_PATIENT;
}

/* A place stands for a connection, so one stream's covers the others. */
static bool find_place(struct forward *forward)
{
	if (!forward->has_place && forward->call->stream && http2_has_long_call(forward->call))
		return true;
	forward->has_place = forward->has_place ||
			     upstream_begin_long(&forward->proxy->upstream, false);
	forward->call->is_long = forward->has_place;
	return forward->has_place;
}

static bool keep_connection(struct resource *resource)
{
	struct forward *forward = container_of(resource, struct forward, connection);

	/* A stream leaves its connection to others, unless one of them is waiting all the same. */
	if (!connection_of(forward) || (forward->call->stream && !demand_for_connection(resource)))
		return true;
	if (forward->proxy->opts.flags & FIN_PROXY_STRICT_LIMITS)
		return find_place(forward);
	fin_pool_exempt(connection_of(forward));
	forward->call->is_exempt = true;
	forward_give_up_place(forward);
	return true;
}

/* The response. */

/* A backend that has answered without asking for the body would wait for it in vain. */
static void downloaded(struct relay *relay, int error)
{
	const struct forward *forward = container_of(relay, struct forward, download);

	if (error || exchange_awaits_continue(forward->exchange))
		cancel(forward);
}

static int pass_final_head(struct forward *forward, const struct response *response)
{
	struct fin_exchange *exchange = forward->exchange;
	struct call *call = forward->call;
	/* If the whole body has come with the head, the two go on together. */
	bool defers = response->length <= call->framing->buffered(call) &&
		      exchange->request_state == REQUEST_COMPLETE;
	int err = exchange_begin(exchange, response, defers);

	if (err)
		return err;
	upload_stop_expecting(forward);
	relay_start(&forward->download, &call->response_body, &exchange->response_body, downloaded);
	if (!call->response.has_body)
		relay_end(&call->response_body, &(struct fields){ 0 });
	return 0;
}

/* A 100 is passed on only to a client that is waiting for it, and a 101 only by pass_upgrade(). */
static void pass_head(void *ctx, const struct fin_http_head *head)
{
	struct forward *forward = ctx;
	struct fin_exchange *exchange = forward->exchange;
	struct field_array array;
	const struct response response = { head->status, head->reason, &array.fields,
					   head->length };
	int err = forward_response_fields(forward, &forward->call->response.headers.fields, &array);

	if (!err && head->status == 100)
		err = exchange_continue(exchange);
	else if (!err && head->status >= 200)
		err = pass_final_head(forward, &response);
	else if (!err && head->status != 101)
		err = exchange_inform(exchange, &response);
	fields_release(exchange->loop, &array);
	if (err) {
		forward->is_unfit = !exchange->error && err != -ENOMEM;
		cancel(forward);
	}
}

/* The backend has agreed to a WebSocket. */
static void pass_upgrade(struct forward *forward, struct fin_stream *backend)
{
	struct field_array array;
	int err = forward_response_fields(forward, &forward->call->response.headers.fields, &array);

	leave(forward);
	err = err ?: tunnel_open(forward, &array.fields, backend);
	fields_release(forward->exchange->loop, &array);
	if (err) {
		fin_close(backend);
		fin_exchange_reply(forward->exchange, 503, NULL);
	}
}

static int status_for(int error, enum fin_http_stage stage)
{
	if (stage == FIN_HTTP_ROOM || error == -FIN_ENOPORTS || is_shortage(error))
		return 503;
	return error == -ETIME || error == -ETIMEDOUT ? 504 : 502;
}

static void finished(void *ctx, const struct fin_http_result *result)
{
	struct forward *forward = ctx;
	struct fin_exchange *exchange = forward->exchange;
	const struct proxy *proxy = forward->proxy;

	exchange->resource = NULL;
	if (forward->is_unfit)
		router_report(proxy->router,
			      "%s: a response has an unknown status, or over %d headers",
			      proxy->label, MAX_RESPONSE_HEADERS);
	else if (result->error == -FIN_EHTTP && !result->head)
		router_report(proxy->router, "%s: %s; is its scheme (http, https or h2c) right?",
			      proxy->label, result->message);
	else if (result->error && result->error != -ECANCELED)
		router_report(proxy->router, "%s: %s", proxy->label, result->message);
	if (result->stream) {
		pass_upgrade(forward, result->stream);
	} else if (exchange->response_state == RESPONSE_NONE) {
		forward_refuse(forward, status_for(result->error, result->stage));
	} else {
		leave(forward);
		exchange_finish(exchange);
	}
}

/* The request. */

static void free_login(void *login)
{
	fin_http_login_free(login);
}

/*
 * Each client's HTTP/1 connection is a login, so a backend's connection that it signs in is its alone, and
 * ends with it. Without a login, such a connection ends with its request.
 */
static struct fin_http_login *login_of(struct fin_exchange *exchange)
{
	struct connection_slot *slot = exchange_proxy_slot(exchange);
	struct fin_http_login *login;

	if (slot && !slot->state && !fin_http_login_new(&login))
		*slot = (struct connection_slot){ login, free_login };
	return slot ? slot->state : NULL;
}

static struct call *make_call(const struct forward *forward, const struct fin_http_request *request)
{
	const struct message *theirs = &forward->exchange->request;
	struct field_array array;
	const struct request head = {
		.method = theirs->head.method,
		.method_id = theirs->method,
		.target = theirs->head.target,
		.target_len = strlen(theirs->head.target),
		.fields = &array.fields,
		.length = request->body_len,
		.has_body = theirs->has_body,
		/* An intermediary that does not know TE would have passed it on without the option. */
		.takes_trailers = (theirs->options & OPTION_TE) && theirs->head.minor_version &&
				  fields_list_has(&theirs->headers.fields, TOKEN_TE, "trailers"),
		.upgrade = forward->is_websocket ? WEBSOCKET : NULL,
	};
	struct call *call = forward_request_fields(forward, &array) ?
				    NULL :
				    call_new(&forward->proxy->upstream, &head, request, true);

	fields_release(forward->exchange->loop, &array);
	return call;
}

/* Send the request to the upstream, with the whole body or with @on_writable to stream it. */
void forward_send(struct forward *forward, const char *body, size_t len, fin_cb on_writable)
{
	struct fin_exchange *exchange = forward->exchange;
	const struct proxy *proxy = forward->proxy;
	const struct fin_http_request request = {
		.body = body,
		.body_len = on_writable ? exchange->request.head.length : len,
		.login = login_of(exchange),
		.on_writable = on_writable,
		.on_interim = pass_head,
		.on_head = pass_head,
	};
	/* The client may have left, or the upstream closed, while the request waited. */
	struct call *call = !exchange->error && proxy->upstream.route ?
				    make_call(forward, &request) :
				    NULL;

	if (call) {
		call->timeout_ns = FIN_NEVER;
		call->stall_timeout_ns = proxy->opts.backend_timeout_ns;
		call->wait_timeout_ns = proxy->opts.wait_timeout_ns;
		/* Little or none of such a body goes before the backend has answered. */
		call->replays_body = forward->passes_expect && call->repeatable;
		call->replay.is_whole |= call->replays_body;
		forward->op = call_start(call, finished, forward);
	}
	if (forward->op <= 0) {
		forward_refuse(forward, 503);
		return;
	}
	forward->call = call;
	exchange->resource = &forward->connection;
}

/* Returns the status with which the proxy answers by itself, or 0. */
static int own_answer(struct fin_exchange *exchange, bool is_websocket)
{
	/* A TRACE is not echoed, since that would show a script the client's credentials. */
	if (has_no_forwards_left(&exchange->request))
		return exchange->request.method == METHOD_OPTIONS ? 200 : 501;
	if (is_websocket &&
	    (!exchange_has_room_to_upgrade(exchange) || exchange_has_stopped(exchange)))
		return 503;
	return 0;
}

void proxy_serve(void *proxy, struct fin_exchange *exchange, const struct fin_http_head *head)
{
	bool is_websocket = exchange_accepts_upgrade(exchange, WEBSOCKET) &&
			    exchange->request.method == METHOD_GET;
	int status = own_answer(exchange, is_websocket);
	struct forward *forward = status ? NULL : exchange_alloc(exchange, sizeof(*forward));

	if (status == 200) {
		fin_exchange_respond(exchange, NULL);
		return;
	}
	if (!forward || fin_exchange_watch(exchange, NULL, client_failed, forward)) {
		fin_exchange_reply(exchange, status ?: 503, NULL);
		return;
	}
	*forward = (struct forward){
		.proxy = proxy,
		.exchange = exchange,
		.client = client_view(((struct proxy *)proxy)->router, exchange),
		.connection = { demand_for_connection, keep_connection },
		.is_websocket = is_websocket,
	};
	list_init(&forward->link);
	if (exchange->request.has_body)
		upload_start(forward);
	else
		forward_send(forward, NULL, 0, NULL);
}
