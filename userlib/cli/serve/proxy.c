// SPDX-License-Identifier: MIT
/*
 * The proxy. Each direction pauses its source while its sink is full. Once a request is on its
 * way to a backend, only its last callback ends the exchange.
 */
#include "cli/serve/proxy.h"

bool asks_for_websocket(const struct fin_exchange *exchange, const struct fin_http_head *head)
{
	return fin_exchange_can_upgrade(exchange, WEBSOCKET) && !strcmp(head->method, "GET");
}

static void client_left(void *ctx, ssize_t error)
{
	fin_op_cancel(worker.loop, ((struct relay *)ctx)->op);
}

static void client_has_room(void *ctx)
{
	fin_http_resume(worker.client, ((struct relay *)ctx)->op);
}

static void pass_head(void *ctx, const struct fin_http_head *head)
{
	struct fin_http_header headers[MAX_RESPONSE_HEADERS + 1];
	struct relay *relay = ctx;
	int err = -EMSGSIZE;
	char *urls = NULL;

	if (head->nr_headers <= MAX_RESPONSE_HEADERS) {
		hop_filter(headers, head);
		err = rewrite_locations(relay, headers, &urls);
	}
	/*
	 * A 100 is not passed on, because the server has already sent one if the client expects it.
	 * A 101 is passed on by pass_upgrade().
	 */
	if (!err && head->status > 101 && head->status < 200)
		err = fin_exchange_inform(relay->exchange, head->status, headers);
	if (!err && head->status >= 200) {
		err = fin_exchange_begin(relay->exchange,
					 FIN_OPTS(fin_http_response, .status = head->status,
						  .reason = head->reason, .headers = headers,
						  .body_len = head->length));
		relay->begun = !err;
	}
	fin_block_put(worker.loop, urls);
	if (err) {
		relay->unfit = fin_exchange_stream(relay->exchange);
		fin_op_cancel(worker.loop, relay->op);
	}
}

static void from_backend(void *ctx, const void *data, size_t len)
{
	struct relay *relay = ctx;

	if (fin_exchange_write(relay->exchange, data, len))
		fin_http_pause(worker.client, relay->op);
}

static int status_for(int error, enum fin_http_stage stage)
{
	if (stage == FIN_HTTP_ROOM || error == -FIN_ENOPORTS || is_shortage(error))
		return 503;
	return error == -ETIME || error == -ETIMEDOUT ? 504 : 502;
}

static void relay_free(struct relay *relay)
{
	if (relay->upload != UPLOAD_NONE)
		upload_end(relay);
	fin_block_put(worker.loop, relay->buffer);
	fin_block_put(worker.loop, relay);
}

/* Answer with @status, and free the relay. Its request must not be on its way to the backend. */
void relay_refuse(struct relay *relay, int status)
{
	fin_exchange_reply(relay->exchange, status, NULL);
	relay_free(relay);
}

/* The backend has agreed to a WebSocket. This frees the relay. */
static void pass_upgrade(struct relay *relay, const struct fin_http_result *result)
{
	struct fin_http_header headers[MAX_RESPONSE_HEADERS + 1];

	hop_filter(headers, result->head);
	if (tunnel_open(relay, headers, result->stream)) {
		fin_close(result->stream);
		relay_refuse(relay, 503);
	} else {
		relay_free(relay);
	}
}

static void finished(void *ctx, const struct fin_http_result *result)
{
	struct relay *relay = ctx;

	stalls_remove(relay);
	if (result->stream) {
		pass_upgrade(relay, result);
		return;
	}
	if (relay->unfit)
		complain("%s: a response has an unknown status, or over %d headers",
			 relay->upstream->label, MAX_RESPONSE_HEADERS);
	else if (result->error && result->error != -ECANCELED)
		complain("%s: %s", relay->upstream->label, result->message);
	if (!relay->begun) {
		relay_refuse(relay,
			     relay->stalled ? 408 : status_for(result->error, result->stage));
		return;
	}
	if (result->error)
		fin_exchange_abort(relay->exchange);
	else
		fin_exchange_end(relay->exchange);
	relay_free(relay);
}

static void free_login(void *login)
{
	fin_http_login_free(login);
}

/*
 * Each client's connection is a login, so a backend's connection that it signs in is its alone, and
 * ends with it. Returns NULL if the client has left, or there is no memory.
 */
static struct fin_http_login *login_of(struct fin_exchange *exchange)
{
	struct fin_http_login *login = fin_exchange_connection_state(exchange);

	if (login || fin_http_login_new(&login) ||
	    !fin_exchange_set_connection_state(exchange, login, free_login))
		return login;
	fin_http_login_free(login);
	return NULL;
}

/*
 * Send the request to its upstream, with the whole body or with @on_writable to stream it. This may
 * free the relay.
 */
void relay_forward(struct relay *relay, const char *body, uint64_t len, fin_cb on_writable)
{
	struct fin_http_request request = upstream_request(relay->upstream);
	const struct fin_http_head *head = relay->head;
	struct forwarded_head forwarded;

	request.login = login_of(relay->exchange);
	/* The client may have left, or the server closed, while the request waited. */
	if (!request.login || !worker.client) {
		relay_refuse(relay, 503);
		return;
	}
	forward_head(relay, &forwarded);
	request.method = head->method;
	request.target = head->target;
	request.headers = forwarded.headers;
	request.body = body;
	request.body_len = len;
	request.on_writable = on_writable;
	request.on_interim = pass_head;
	request.on_head = pass_head;
	request.on_body = from_backend;
	request.upgrade = asks_for_websocket(relay->exchange, head) ? WEBSOCKET : NULL;
	relay->op = fin_http_send(worker.client, &request, finished, relay);
	if (relay->op == -FIN_EHEADER)
		relay_refuse(relay, 400);
	else if (relay->op < 0)
		relay_refuse(relay, status_for((int)relay->op, FIN_HTTP_CONNECT));
	else
		stalls_add(relay);
}

static void small_body_read(void *relay, const char *body, ssize_t len)
{
	if (len < 0)
		relay_refuse(relay, 503);
	else
		relay_forward(relay, body, len, NULL);
}

void proxy_serve(struct fin_exchange *exchange, const struct fin_http_head *head,
		 const struct upstream *upstream)
{
	struct relay *relay;

	/* A TRACE is not echoed, since that would show a script the client's credentials. */
	if (has_no_forwards_left(head)) {
		if (!strcmp(head->method, "OPTIONS"))
			fin_exchange_respond(exchange, NULL);
		else
			fin_exchange_reply(exchange, 501, NULL);
		return;
	}
	relay = fin_block_get(worker.loop, sizeof(*relay));
	if (!relay) {
		fin_exchange_reply(exchange, 503, NULL);
		return;
	}
	*relay = (struct relay){
		.exchange = exchange,
		.head = head,
		.upstream = upstream,
		.trusted = is_trusted(fin_exchange_peer(exchange)),
	};
	fin_exchange_watch(exchange, client_has_room, client_left, relay);
	if (!head->length)
		relay_forward(relay, NULL, 0, NULL);
	else if (head->length > SMALL_BODY)
		upload_begin(relay);
	else if (fin_exchange_read_all(exchange, small_body_read, relay))
		relay_refuse(relay, 503);
}
