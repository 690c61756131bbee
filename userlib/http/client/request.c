// SPDX-License-Identifier: MIT
/* Checking a request, and making a call of it. */
#include "http/client/client.h"
#include "tls/tls.h"

#define KNOWN_FLAGS                                                                             \
	(FIN_HTTP_IDEMPOTENT | FIN_HTTP_NO_RETRY | FIN_HTTP_RETRY_UNREAD | FIN_HTTP_OWN_NAMES | \
	 FIN_HTTP_CLOSE_AT_DEADLINE)

static bool is_repeatable(const struct fin_http_request *request, enum method method)
{
	bool is_idempotent = method != METHOD_OTHER && method != METHOD_POST &&
			     method != METHOD_PATCH;

	return !(request->flags & FIN_HTTP_NO_RETRY) &&
	       (is_idempotent || (request->flags & FIN_HTTP_IDEMPOTENT));
}

static bool retries_unread(const struct client *client, const struct fin_http_request *request)
{
	return !(request->flags & FIN_HTTP_NO_RETRY) &&
	       ((request->flags | client->opts.flags) & FIN_HTTP_RETRY_UNREAD);
}

static bool is_target(const char *target)
{
	return !strcmp(target, "*") || (target[0] == '/' && is_field_text(target, strlen(target)) &&
					!strpbrk(target, "\t#"));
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
static int check_upgrade(const struct fin_http_request *request, const struct fields *fields)
{
	if (!request->upgrade)
		return 0;
	if (request->body_len || request->on_writable)
		return -EINVAL;
	return is_protocol(request->upgrade) && !fields_have(fields, TOKEN_UPGRADE) ? 0 :
										      -FIN_EHEADER;
}

static int check(struct fin_http_request *request, struct fin_url *url)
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
	if (!is_token(request->method, strlen(request->method)) ||
	    !strcmp(request->method, "CONNECT") || (request->target && !is_target(request->target)))
		return -FIN_EHEADER;
	return 0;
}

static char *put_head(struct call *call, const struct request *head, const char *authority)
{
	char *out = put_request_line(call->head, head);

	if (fields_have(head->fields, TOKEN_HOST))
		return put_request_fields(out, head, call->close);
	if (authority)
		out = stpcpy(stpcpy(stpcpy(out, "Host: "), authority), "\r\n");
	else
		call->host_at = out - call->head;
	return put_request_fields(out, head, call->close);
}

/*
 * Returns a call for call_start(), or NULL if there is no memory. Of @request it takes the body, the
 * flags, the login and the callbacks.
 */
struct call *call_new(const struct upstream *upstream, const struct request *head,
		      const struct fin_http_request *request)
{
	struct client *client = upstream->client;
	size_t upgrade_size = head->upgrade ? strlen(head->upgrade) + 1 : 0;
	struct call *call = fin_block_get(client->loop, sizeof(*call) + request_head_size(head) +
								strlen(upstream->authority ?: "") +
								upgrade_size);

	if (!call)
		return NULL;
	*call = (struct call){
		.client = client,
		.holds = 1,
		.request = *request,
		.route = fin_route_hold(upstream->route),
		.timeout_ns = client->opts.timeout_ns,
		.stall_timeout_ns = client->opts.stall_timeout_ns,
		.repeatable = is_repeatable(request, head->method_id),
		.retries_unread = retries_unread(client, request),
		.secure = upstream->is_secure,
		.close = fields_list_has(head->fields, TOKEN_CONNECTION, "close"),
		.signs_in = auth_signs_in(head->fields),
		.request_body.ops = &upload_ops,
		.response_body.ops = &download_ops,
	};
	call->replay.is_whole = call->retries_unread && request->on_writable;
	call->head_len = put_head(call, head, upstream->authority) - call->head;
	if (head->upgrade)
		call->request.upgrade = memcpy(call->head + call->head_len, head->upgrade,
					       upgrade_size);
	parser_init(&call->parser, client->loop, true, &client->limits, &call->response);
	call->parser.answers_head = head->method_id == METHOD_HEAD;
	call->parser.expects_upgrade = head->upgrade;
	return call;
}

static int make_call(struct client *client, const struct fin_http_request *request,
		     const struct fin_url *url, const struct fields *fields, struct call **call)
{
	const struct request head = {
		.method = request->method,
		.method_id = method_of(request->method),
		.target = request->target ?: url->path,
		.target_len = request->target ? strlen(request->target) : url->path_len,
		.fields = fields,
		.length = request->body_len,
		.has_body = request->body || request->on_writable,
		.upgrade = request->upgrade,
	};
	struct upstream upstream;
	int err = check_upgrade(request, fields) ?:
						   upstream_resolve(&upstream, client, url, request);

	if (err)
		return err;
	*call = call_new(&upstream, &head, request);
	upstream_close(&upstream);
	return *call ? 0 : -ENOMEM;
}

fin_op fin_http_send(struct fin_http_client *handle, const struct fin_http_request *user_request,
		     fin_http_cb cb, void *ctx)
{
	struct client *client = fin_handle_data(handle);
	struct fin_http_request request;
	struct field_array array;
	struct call *call = NULL;
	struct fin_url url;
	int err = fin_is_closing(handle) ? -FIN_ECLOSED :
					   fin_opts_read(&request, sizeof(request), user_request);

	err = err ?: check(&request, &url);
	if (err)
		return err;
	err = fields_import(client->loop, &array, request.headers);
	err = err ?: make_call(client, &request, &url, &array.fields, &call);
	fields_release(client->loop, &array);
	return call ? call_start(call, cb, ctx) : err;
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
