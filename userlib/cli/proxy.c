// SPDX-License-Identifier: MIT
/*
 * The proxy. Each direction pauses its source while its sink is full. Once a request is on its
 * way to a backend, only its last callback ends the exchange.
 */
#include <limits.h>

#include "rules.h"
#include "serve.h"

/* A body up to this size is read first, so that it goes with its head and can be sent again. */
#define SMALL_BODY (16 << 10)

#define MAX_HEADERS   256 /* of a response */
#define ADDED_HEADERS 5

struct relay {
	struct fin_exchange *exchange;
	const struct fin_http_head *head;
	const struct backend *backend;
	fin_op op;
	bool reading;
	bool begun;
	bool unfit; /* the backend's response cannot be passed on */
};

static void client_left(void *ctx, ssize_t error)
{
	fin_op_cancel(worker.loop, ((struct relay *)ctx)->op);
}

static void client_has_room(void *ctx)
{
	fin_http_resume(worker.client, ((struct relay *)ctx)->op);
}

static void from_client(void *ctx, const void *data, ssize_t len)
{
	struct relay *relay = ctx;

	if (!len)
		fin_http_end(worker.client, relay->op);
	else if (len > 0 && fin_http_write(worker.client, relay->op, data, len))
		fin_exchange_pause(relay->exchange);
}

static void backend_has_room(void *ctx)
{
	struct relay *relay = ctx;

	if (relay->reading)
		fin_exchange_resume(relay->exchange);
	else if (fin_exchange_read(relay->exchange, from_client, relay))
		fin_op_cancel(worker.loop, relay->op);
	relay->reading = true;
}

static void pass_head(void *ctx, const struct fin_http_head *head)
{
	struct fin_http_header headers[MAX_HEADERS + 1];
	struct relay *relay = ctx;
	int err = head->nr_headers > MAX_HEADERS ? -EMSGSIZE : 0;

	if (!err)
		hop_filter(headers, head);
	/* A client that expects a 100 has had ours. */
	if (!err && head->status > 100 && head->status < 200)
		err = fin_exchange_inform(relay->exchange, head->status, headers);
	if (!err && head->status >= 200) {
		err = fin_exchange_begin(relay->exchange,
					 FIN_OPTS(fin_http_response, .status = head->status,
						  .reason = head->reason, .headers = headers,
						  .body_len = head->length));
		relay->begun = !err;
	}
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
	if (stage == FIN_HTTP_ROOM || error == -FIN_ENOPORTS || error == -EMFILE ||
	    error == -ENFILE || error == -ENOMEM)
		return 503;
	return error == -ETIME || error == -ETIMEDOUT ? 504 : 502;
}

static void refuse(struct relay *relay, int status)
{
	fin_exchange_reply(relay->exchange, status, NULL);
	fin_block_put(worker.loop, relay);
}

static void finished(void *ctx, const struct fin_http_result *result)
{
	struct relay *relay = ctx;

	if (relay->unfit)
		complain("%s: a response has an unknown status, or over %d headers",
			 relay->backend->url, MAX_HEADERS);
	else if (result->error && result->error != -ECANCELED)
		complain("%s: %s", relay->backend->url, result->message);
	if (!relay->begun) {
		refuse(relay, status_for(result->error, result->stage));
		return;
	}
	if (result->error)
		fin_exchange_abort(relay->exchange);
	else
		fin_exchange_end(relay->exchange);
	fin_block_put(worker.loop, relay);
}

/* What a client says of how it reached us is not to be passed off as our word. */
static bool is_replaced(const char *name)
{
	return !strcasecmp(name, "Host") || !strcasecmp(name, "Expect") ||
	       !strcasecmp(name, "Forwarded") || !strcasecmp(name, "X-Real-IP") ||
	       !strncasecmp(name, "X-Forwarded-", strlen("X-Forwarded-"));
}

/* @chain receives the one X-Forwarded-For: any that the client sent, and then its address. */
static void make_headers(const struct relay *relay, struct fin_http_header *headers, char *chain)
{
	const struct fin_http_head *head = relay->head;
	size_t count = hop_filter(headers, head);
	struct fin_http_header *out = headers;
	char *end = chain;

	for (size_t i = 0; i < count; i++) {
		if (!strcasecmp(headers[i].name, "X-Forwarded-For"))
			end = headers[i].value[0] ? stpcpy(stpcpy(end, headers[i].value), ", ") :
						    end;
		else if (!is_replaced(headers[i].name))
			*out++ = headers[i];
	}
	stpcpy(end, fin_exchange_peer(relay->exchange));
	if (head->host[0] && config.preserve_host)
		*out++ = (struct fin_http_header){ "Host", head->host };
	if (head->host[0])
		*out++ = (struct fin_http_header){ "X-Forwarded-Host", head->host };
	*out++ = (struct fin_http_header){ "X-Forwarded-For", chain };
	*out++ = (struct fin_http_header){ "X-Forwarded-Proto",
					   config.server.tls ? "https" : "http" };
	*out++ = (struct fin_http_header){ "Via",
					   head->minor_version ? "1.1 finloop" : "1.0 finloop" };
	*out = (struct fin_http_header){ 0 };
}

/* With the whole body, or with NULL if there is none or it is to be streamed. */
static void forward(void *ctx, const char *body, ssize_t len)
{
	struct fin_http_header headers[MAX_REQUEST_HEADERS + ADDED_HEADERS + 1];
	char chain[MAX_REQUEST_HEAD + FIN_ADDR_TEXT_MAX];
	struct relay *relay = ctx;
	const struct fin_http_head *head = relay->head;

	relay->op = len;
	if (len >= 0) {
		make_headers(relay, headers, chain);
		relay->op = fin_http_send(
			worker.client,
			FIN_OPTS(fin_http_request, .method = head->method,
				 .url = relay->backend->url, .target = head->target,
				 .headers = headers, .body = body, .body_len = head->length,
				 .on_writable = head->length && !body ? backend_has_room : NULL,
				 .on_interim = pass_head, .on_head = pass_head,
				 .on_body = from_backend),
			finished, relay);
	}
	if (relay->op < 0)
		refuse(relay, relay->op == -FIN_EHEADER ? 400 : relay->op == -ENOMEM ? 503 : 502);
}

static const struct backend *backend_for(const char *target)
{
	for (size_t i = 0; i < config.nr_backends; i++) {
		if (path_after(target, config.backends[i].prefix))
			return &config.backends[i];
	}
	return NULL;
}

/* Whether resolving its dots and doubled slashes could lead into a prefix, or out of one. */
static bool is_misleading(const char *target, const struct backend *backend)
{
	char path[PATH_MAX], plain[3 * PATH_MAX + 1];

	if (!config.nr_backends)
		return false;
	if (backend && backend->prefix[0] && path_climbs_out(path_after(target, backend->prefix)))
		return true;
	if ((!strchr(target, '%') && !strstr(target, "/.") && !strstr(target, "//")) ||
	    path_decode(target, path, sizeof(path)))
		return false;
	path_encode(stpcpy(plain, "/"), path);
	return backend_for(plain) != backend;
}

/* Returns false if the request is for no backend. */
bool proxy_serve(struct fin_exchange *exchange, const struct fin_http_head *head)
{
	const struct backend *backend = backend_for(head->target);
	struct relay *relay;

	if (is_misleading(head->target, backend)) {
		fin_exchange_reply(exchange, 400, NULL);
		return true;
	}
	if (!backend)
		return false;
	relay = fin_block_get(worker.loop, sizeof(*relay));
	if (!relay) {
		fin_exchange_reply(exchange, 503, NULL);
		return true;
	}
	*relay = (struct relay){ .exchange = exchange, .head = head, .backend = backend };
	fin_exchange_watch(exchange, client_has_room, client_left, relay);
	if (!head->length || head->length > SMALL_BODY)
		forward(relay, NULL, 0);
	else if (fin_exchange_read_all(exchange, forward, relay))
		refuse(relay, 503);
	return true;
}
