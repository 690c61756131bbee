// SPDX-License-Identifier: MIT
/* Checking a request, and making a call of it. */
#include "http/client/client.h"
#include "tls/tls.h"

#define KNOWN_FLAGS                                                                             \
	(FIN_HTTP_IDEMPOTENT | FIN_HTTP_NO_RETRY | FIN_HTTP_RETRY_UNREAD | FIN_HTTP_OWN_NAMES | \
	 FIN_HTTP_CLOSE_AT_DEADLINE | FIN_HTTP_H2C)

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

/* Find the value for Host. It may be in @url. Returns 0 or an error. */
int call_authority(const struct call *call, const char **authority, struct fin_url *url)
{
	*authority = fields_value(&call->fields, TOKEN_HOST) ?: call->authority;
	if (*authority)
		return 0;
	*authority = url->authority;
	return backend_url(call->output.stream, call->secure, url);
}

static size_t size_of_strings(const struct request *head, const char *authority)
{
	return head->fields->text_len + 2 * head->fields->count + strlen(head->method) +
	       head->target_len + strlen(head->upgrade ?: "") + strlen(authority ?: "") + 4;
}

/* Returns where the next goes. *text may be NULL. */
static char *copy_string(char *out, const char **text, size_t len)
{
	if (!*text)
		return out;
	*text = memcpy(out, *text, len);
	out[len] = '\0';
	return out + len + 1;
}

static void copy_strings(struct call *call)
{
	struct request *head = &call->head;
	char *out = (char *)(call->field_array + call->fields.count);

	for (struct field *field = call->field_array; field != fields_end(&call->fields); field++) {
		out = copy_string(out, &field->name, field->name_len);
		out = copy_string(out, &field->value, field->value_len);
	}
	out = copy_string(out, &head->method, strlen(head->method));
	out = copy_string(out, &head->target, head->target_len);
	out = copy_string(out, &head->upgrade, strlen(head->upgrade ?: ""));
	copy_string(out, &call->authority, strlen(call->authority ?: ""));
}

/*
 * Returns a call for call_start(), or NULL if there is no memory. Of @request it takes the body, the
 * flags, the login and the callbacks. The strings of @head and @upstream are copied, unless @is_lent says
 * that they last until the callback.
 */
struct call *call_new(const struct upstream *upstream, const struct request *head,
		      const struct fin_http_request *request, bool is_lent)
{
	struct client *client = upstream->client;
	size_t array_size = head->fields->count * sizeof(struct field);
	struct call *call = fin_block_get(
		client->loop, sizeof(*call) + array_size +
				      (is_lent ? 0 : size_of_strings(head, upstream->authority)));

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
		.head = *head,
		.authority = upstream->authority,
		.fields = *head->fields,
	};
	call->fields.at = memcpy(call->field_array, head->fields->at, array_size);
	call->head.fields = &call->fields;
	if (!is_lent)
		copy_strings(call);
	call->request.upgrade = call->head.upgrade;
	call->needs_http1 = head->upgrade || call->signs_in;
	call->replay.is_whole = call->retries_unread && request->on_writable;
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
	*call = call_new(&upstream, &head, request, false);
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
