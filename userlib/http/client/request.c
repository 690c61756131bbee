// SPDX-License-Identifier: MIT
/* Checking a request, and writing its head. */
#include "http/client/client.h"
#include "tls/tls.h"

#define KNOWN_FLAGS                                                                             \
	(FIN_HTTP_IDEMPOTENT | FIN_HTTP_NO_RETRY | FIN_HTTP_RETRY_UNREAD | FIN_HTTP_OWN_NAMES | \
	 FIN_HTTP_CLOSE_AT_DEADLINE)

static bool is_one_of(const char *method, const char *const *methods)
{
	while (*methods && strcmp(method, *methods) != 0)
		methods++;
	return *methods;
}

static bool is_repeatable(const struct fin_http_request *request)
{
	static const char *const idempotent[] = { "GET",     "HEAD",  "PUT", "DELETE",
						  "OPTIONS", "TRACE", NULL };

	return !(request->flags & FIN_HTTP_NO_RETRY) &&
	       ((request->flags & FIN_HTTP_IDEMPOTENT) || is_one_of(request->method, idempotent));
}

static bool retries_unread(const struct client *client, const struct fin_http_request *request)
{
	return !(request->flags & FIN_HTTP_NO_RETRY) &&
	       ((request->flags | client->opts.flags) & FIN_HTTP_RETRY_UNREAD);
}

static bool announces_body(const struct fin_http_request *request)
{
	static const char *const with_body[] = { "POST", "PUT", "PATCH", NULL };

	return request->body || request->on_writable || is_one_of(request->method, with_body);
}

static bool is_target(const char *target)
{
	return !strcmp(target, "*") ||
	       (target[0] == '/' && is_field_text(target) && !strpbrk(target, "\t#"));
}

/* Check the fields that choose a request's route. */
static int check_destination(const struct fin_http_request *request, struct fin_url *url)
{
	if (request->tls && (request->tls->flags & FIN_TLS_SERVER))
		return -EINVAL;
	/* As a route's target, "unix:80" would be a socket in the current directory. */
	if (!request->url || fin_url_parse(url, request->url) ||
	    (!request->connect_to && !strcmp(url->host, "unix")))
		return -FIN_EURL;
	return 0;
}

/* With a body, two parties could disagree on where the new protocol begins. */
static int check_upgrade(const struct fin_http_request *request, const struct header_notes *notes)
{
	if (!request->upgrade)
		return 0;
	if (request->body_len || request->on_writable)
		return -EINVAL;
	return is_protocol(request->upgrade) && !notes->has_upgrade ? 0 : -FIN_EHEADER;
}

static int check(struct fin_http_request *request, struct fin_url *url, struct header_notes *notes)
{
	int err;

	request->method = request->method ?: "GET";
	if (request->flags & ~(uint64_t)KNOWN_FLAGS)
		return -EINVAL;
	if ((request->flags & FIN_HTTP_NO_RETRY) && (request->flags & FIN_HTTP_RETRY_UNREAD))
		return -EINVAL;
	if (request->on_writable ? request->body != NULL :
				   request->body_len > (request->body ? INT64_MAX : 0))
		return -EINVAL;
	err = check_destination(request, url);
	if (err)
		return err;
	if (!is_token(request->method) || !strcmp(request->method, "CONNECT") ||
	    (request->target && !is_target(request->target)))
		return -FIN_EHEADER;
	if (request->target) {
		url->path = request->target;
		url->path_len = strlen(request->target);
	}
	return headers_check(request->headers, notes) ?: check_upgrade(request, notes);
}

static char *put_target(char *out, const struct fin_url *url)
{
	if (!url->path_len || url->path[0] == '?')
		*out++ = '/';
	for (size_t i = 0; i < url->path_len; i++) {
		unsigned char c = url->path[i];

		if (c > ' ' && c < 0x80)
			*out++ = (char)c;
		else
			out = put_escape(out, c);
	}
	return out;
}

static char *put_head(struct call *call, const struct fin_url *url,
		      const struct header_notes *notes)
{
	const struct fin_http_request *request = &call->request;
	char *out = call->head;

	out = stpcpy(put_target(stpcpy(stpcpy(out, request->method), " "), url), " HTTP/1.1\r\n");
	if (!notes->has_host && (request->flags & FIN_HTTP_OWN_NAMES))
		call->host_at = out - call->head;
	else if (!notes->has_host)
		out = stpcpy(stpcpy(stpcpy(out, "Host: "), url->authority), "\r\n");
	out = put_headers(out, request->headers);
	if (announces_body(request))
		out = put_framing(out, request->body_len);
	if (request->upgrade)
		return stpcpy(put_upgrade(out, request->upgrade), "\r\n");
	return stpcpy(out, notes->close ? "Connection: close\r\n\r\n" : "\r\n");
}

fin_op fin_http_send(struct fin_http_client *handle, const struct fin_http_request *user_request,
		     fin_http_cb cb, void *ctx)
{
	struct client *client = fin_handle_data(handle);
	struct fin_http_request request;
	struct header_notes notes;
	struct fin_route *route;
	struct fin_url url;
	struct call *call;
	int err = fin_is_closing(handle) ? -FIN_ECLOSED :
					   fin_opts_read(&request, sizeof(request), user_request);

	err = err ?: check(&request, &url, &notes);
	err = err ?: client_route(client, &route, &url, &request);
	if (err)
		return err;
	if (request.upgrade)
		notes.bytes += 2 * strlen(request.upgrade);
	call = fin_block_get(client->loop, sizeof(*call) + strlen(request.method) +
						   3 * url.path_len + strlen(url.authority) +
						   notes.bytes + OWN_HEADERS_SIZE);
	if (!call) {
		fin_route_put(route);
		return -ENOMEM;
	}
	*call = (struct call){
		.client = client,
		.holds = 1,
		.cb = cb,
		.ctx = ctx,
		.request = request,
		.route = route,
		.repeatable = is_repeatable(&request),
		.retries_unread = retries_unread(client, &request),
		.secure = url.tls,
		.close = notes.close,
		.signs_in = notes.signs_in,
	};
	call->replay.is_whole = call->retries_unread && request.on_writable;
	call->head_len = put_head(call, &url, &notes) - call->head;
	if (request.upgrade)
		call->request.upgrade = memcpy(call->head + call->head_len, request.upgrade,
					       strlen(request.upgrade) + 1);
	parser_init(&call->parser, client->loop, HTTP_RESPONSE, &client->limits);
	call->parser.answers_head = !strcmp(request.method, "HEAD");
	call->parser.expects_upgrade = request.upgrade;
	return call_start(call);
}

int fin_http_client_route(struct fin_http_client *client, struct fin_route **route,
			  const struct fin_http_request *user_request)
{
	struct fin_http_request request;
	struct fin_url url;
	int err;

	if (fin_is_closing(client))
		return -FIN_ECLOSED;
	err = fin_opts_read(&request, sizeof(request), user_request);
	err = err ?: check_destination(&request, &url);
	return err ?: client_route(fin_handle_data(client), route, &url, &request);
}

fin_op fin_http_get(struct fin_http_client *client, const char *url, fin_http_cb cb, void *ctx)
{
	return fin_http_send(client, FIN_OPTS(fin_http_request, .url = url), cb, ctx);
}
