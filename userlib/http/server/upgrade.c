// SPDX-License-Identifier: MIT
/*
 * Switching a connection to another protocol. Once the 101 has gone, the stream is the handler's and
 * the peer is freed. The exchange keeps the connection's place in the limit until the handler ends it.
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
bool upgrade_is_asked(const struct server *server, const struct fin_http_head *head)
{
	for (const char *name = server->protocols; name && *name; name += strlen(name) + 1) {
		if (head_has_token(head, "Upgrade", name))
			return true;
	}
	return false;
}

/* With a body, two parties could disagree on where the new protocol begins. */
bool fin_exchange_can_upgrade(const struct fin_exchange *exchange, const char *protocol)
{
	if (exchange->error || !exchange->asks_upgrade || exchange->parser.has_body ||
	    exchange->response != RESPONSE_NONE)
		return false;
	for (const char *name = exchange->peer->server->protocols; *name;
	     name += strlen(name) + 1) {
		if (!strcasecmp(name, protocol))
			return head_upgrades_to(&exchange->parser.head, protocol);
	}
	return false;
}

static void abort_upgrade(void *ctx, ssize_t reason)
{
	struct fin_exchange *exchange = ctx;

	if (exchange->peer)
		peer_cut(exchange->peer, (int)reason);
}

static void report_upgrade(void *ctx, ssize_t result)
{
	struct fin_exchange *exchange = ctx;
	struct upgrade upgrade = exchange->upgrade;

	exchange->upgrade.op = 0;
	exchange_free_if_unheld(exchange);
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

fin_op fin_exchange_upgrade(struct fin_exchange *exchange, const char *protocol,
			    const struct fin_http_header *headers, fin_stream_cb cb, void *ctx)
{
	struct header_notes notes;
	char *block;
	fin_op op;

	if (!fin_exchange_can_upgrade(exchange, protocol))
		return exchange->error ?: -EINVAL;
	if (headers_check(headers, &notes) || notes.has_upgrade)
		return -FIN_EHEADER;
	block = fin_block_get(exchange->loop, OWN_HEADERS_SIZE + strlen(protocol) + notes.bytes);
	op = block ? fin_op_new(exchange->loop, &upgrade_type, exchange) : -ENOMEM;
	if (op < 0) {
		fin_block_put(exchange->loop, block);
		return op;
	}
	exchange->upgrade = (struct upgrade){ .op = op, .cb = cb, .ctx = ctx };
	exchange->on_writable = NULL;
	exchange->on_failed = NULL;
	response_switch(exchange, block, protocol, headers);
	return op;
}

/* Whether the 101 has gone, and the loop has no callback left that would be given the peer. */
bool upgrade_is_ready(const struct peer *peer)
{
	return peer->exchange && peer->exchange->response == RESPONSE_SWITCHING &&
	       !peer->exchange->error && !peer->output.writes && !peer->ticks;
}

/* This frees the peer, unless it has to cut the connection. */
void upgrade_hand_over(struct peer *peer)
{
	struct fin_exchange *exchange = peer->exchange;
	struct fin_stream *stream = peer->output.stream;
	int err = input_give_back(&peer->input, stream);

	/* The read callback is replaced, so that fin_stream_resume() cannot bring ours back. */
	err = err ?: fin_stream_set_timeouts(stream, FIN_NEVER, FIN_NEVER);
	err = err ?: fin_stream_read(stream, NULL, NULL);
	if (err) {
		peer_cut(peer, err);
		return;
	}
	fin_stream_pause(stream);
	fin_on_close(stream, NULL, NULL);
	fin_handle_hold(stream);
	exchange->upgrade.stream = stream;
	exchange->upgrade.server = peer->server;
	list_append(&peer->server->upgraded, &exchange->upgrade.link);
	list_remove(&peer->admission_link);
	list_remove(&peer->link);

	/* From here on the exchange refuses every call, also one that on_done makes. */
	exchange->error = -FIN_ECLOSED;
	exchange_retire(exchange);
	peer_free(peer);
}

/* Call this when the handler has ended the exchange. */
void upgrade_give_up_place(struct fin_exchange *exchange)
{
	struct server *server = exchange->upgrade.server;

	if (!server)
		return;
	exchange->upgrade.server = NULL;
	list_remove(&exchange->upgrade.link);
	admission_free_place(server);
}

/* The server is closing, and its upgraded exchanges may outlast it. */
void upgrade_stop(struct server *server)
{
	while (!list_empty(&server->upgraded))
		container_of(list_pop(&server->upgraded), struct upgrade, link)->server = NULL;
}
