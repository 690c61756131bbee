// SPDX-License-Identifier: MIT
/*
 * Switching a connection to another protocol. Once the 101 has gone, the stream is the handler's and
 * the connection is freed. The exchange keeps its place in the limit until the handler ends it.
 */
#include <stdlib.h>

#include "http/server/server.h"

/* Copy a list such as "websocket, x/1" as strings, one after another, that end with an empty one. */
int upgrade_init(struct server *server, const char *list)
{
	char *out;

	if (!list)
		return 0;
	out = server->protocols = calloc(1, strlen(list) + 2);
	if (!out)
		return -ENOMEM;
	do {
		size_t len;

		list += strspn(list, " ");
		len = strcspn(list, ", ");
		if (!is_protocol(memcpy(out, list, len)))
			return -EINVAL;
		out += len + 1;
		list += len + strspn(list + len, " ");
	} while (*list++ == ',');
	return list[-1] ? -EINVAL : 0;
}

/* Whether the request names one of the server's protocols, even in a way that cannot be accepted. */
bool upgrade_is_asked(const struct server *server, const struct message *request)
{
	if (!fields_have(&request->headers.fields, TOKEN_UPGRADE))
		return false;
	for (const char *name = server->protocols; name && *name; name += strlen(name) + 1) {
		if (fields_list_has(&request->headers.fields, TOKEN_UPGRADE, name))
			return true;
	}
	return false;
}

/* With a body, two parties could disagree on where the new protocol begins. */
static bool can_switch(const struct fin_exchange *exchange, const char *protocol)
{
	return !exchange->error && !exchange->request.has_body &&
	       exchange->response_state == RESPONSE_NONE &&
	       message_upgrades_to(&exchange->request, protocol);
}

/* As fin_exchange_can_upgrade(), as if the server listed @protocol. */
bool exchange_accepts_upgrade(struct fin_exchange *exchange, const char *protocol)
{
	if (!fields_list_has(&exchange->request.headers.fields, TOKEN_UPGRADE, protocol))
		return false;
	exchange->asks_upgrade = true;
	return can_switch(exchange, protocol);
}

bool fin_exchange_can_upgrade(const struct fin_exchange *exchange, const char *protocol)
{
	if (!can_switch(exchange, protocol))
		return false;
	for (const char *name = exchange->connection->server->protocols; name && *name;
	     name += strlen(name) + 1) {
		if (!strcasecmp(name, protocol))
			return true;
	}
	return false;
}

bool exchange_has_room_to_upgrade(const struct fin_exchange *exchange)
{
	return !exchange->error && overload_has_long_lived_place(exchange->channel);
}

/* Whether the exchange's server is stopping, or has closed. */
bool exchange_has_stopped(const struct fin_exchange *exchange)
{
	const struct server *server = exchange->connection ? exchange->connection->server :
							     exchange->upgrade.server;

	return !server || server->stop || fin_is_closing(server->handle);
}

static void abort_upgrade(void *ctx, ssize_t reason)
{
	struct fin_exchange *exchange = ctx;

	if (exchange->connection)
		connection_cut(exchange->connection, (int)reason);
}

static void report_upgrade(void *ctx, ssize_t result)
{
	struct fin_exchange *exchange = ctx;
	struct upgrade upgrade = exchange->upgrade;

	exchange->upgrade.op = 0;
	exchange_put(exchange);
	if (upgrade.stream) {
		fin_handle_put(upgrade.stream);
		/* fin_loop_close() has closed it in the meantime. */
		if (fin_is_closing(upgrade.stream))
			result = -ECANCELED;
	}
	if (upgrade.cb)
		upgrade.cb(upgrade.ctx, result ? NULL : upgrade.stream, (int)result);
	else
		fin_close(upgrade.stream);
}

static const struct fin_op_type upgrade_type = {
	.size = sizeof(upgrade_type),
	.name = "fin_exchange_upgrade",
	.abort = abort_upgrade,
	.done = report_upgrade,
};

/* As fin_exchange_upgrade(), after exchange_accepts_upgrade(). */
fin_op exchange_upgrade(struct fin_exchange *exchange, const char *protocol,
			const struct fields *fields, fin_stream_cb cb, void *ctx)
{
	fin_op op;

	if (!exchange_has_room_to_upgrade(exchange))
		return exchange->error ?: -EBUSY;
	op = fin_op_new(exchange->loop, &upgrade_type, exchange);
	if (op < 0)
		return op;
	overload_keep_place(exchange->channel);
	exchange->refs++;
	exchange->upgrade = (struct upgrade){ .op = op, .cb = cb, .ctx = ctx };
	exchange->on_writable = NULL;
	exchange->on_failed = NULL;
	exchange->status = 101;
	exchange->response_state = RESPONSE_SWITCHING;
	if (exchange->framing->inform(
		    exchange, &(struct response){ .status = 101, .fields = fields }, protocol))
		connection_cut(exchange->connection, -ENOMEM);
	return op;
}

fin_op fin_exchange_upgrade(struct fin_exchange *exchange, const char *protocol,
			    const struct fin_http_header *headers, fin_stream_cb cb, void *ctx)
{
	struct field_array array;
	fin_op op;

	if (!fin_exchange_can_upgrade(exchange, protocol))
		return exchange->error ?: -EINVAL;
	op = fields_import(exchange->loop, &array, headers);
	if (!op && fields_have(&array.fields, TOKEN_UPGRADE))
		op = -FIN_EHEADER;
	op = op ?: exchange_upgrade(exchange, protocol, &array.fields, cb, ctx);
	fields_release(exchange->loop, &array);
	return op;
}

/* The framing calls this when the 101 has gone. It frees the connection, unless it has to cut it. */
void upgrade_hand_over(struct connection *connection)
{
	struct fin_exchange *exchange = connection->channel.exchange;
	struct fin_stream *stream = connection->output.stream;
	/* The read callback is replaced, so that fin_stream_resume() cannot bring ours back. */
	int err = fin_stream_read(stream, NULL, NULL);

	if (err) {
		connection_cut(connection, err);
		return;
	}
	fin_stream_pause(stream);
	fin_on_close(stream, NULL, NULL);
	fin_handle_hold(stream);
	exchange->upgrade.stream = stream;
	exchange->upgrade.server = connection->server;
	list_append(&connection->server->upgraded, &exchange->upgrade.link);
	list_remove(&connection->link);
	connection->is_upgraded = true;

	/* From here on the exchange refuses every call, also one that on_done makes. */
	exchange->error = -FIN_ECLOSED;
	exchange_retire(exchange);
	connection_free(connection);
}

/* Call this when the handler has ended the exchange. */
void upgrade_give_up_place(struct fin_exchange *exchange)
{
	struct server *server = exchange->upgrade.server;

	if (!server)
		return;
	exchange->upgrade.server = NULL;
	list_remove(&exchange->upgrade.link);
	overload_free_place(server);
}

/* The server is stopping or closing. Its upgraded exchanges may outlast it. */
void upgrade_stop(struct server *server, bool is_closing)
{
	list_for_each_entry(struct upgrade, upgrade, &server->upgraded, link) {
		if (upgrade->on_stop)
			upgrade->on_stop(upgrade->ctx);
		if (!is_closing)
			continue;
		upgrade->server = NULL;
		list_remove(&upgrade->link);
	}
}
