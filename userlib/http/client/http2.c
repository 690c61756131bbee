// SPDX-License-Identifier: MIT
/* An HTTP/2 connection of the client's, and what the pool is told of it. Its streams are in http2_stream.c. */
#include <stdlib.h>

#include "http/client/http2.h"

/*
 * A stream that is given up leaves its connection in use, so a server that has hung would get every later
 * request too. Hence it has to answer a frame within this time.
 */
#define PROBE_NS FIN_SEC(5)

/*
 * Servers end a connection that resets many streams, and its other streams fail with it. One caller's
 * cancels must not do that to the others, so a connection is replaced after this many.
 */
#define MAX_RESETS 100

static void wake_all(const struct http2_connection *connection)
{
	list_for_each_entry(struct h2_stream, stream, &connection->session.streams, link)
		h2_wake(stream);
}

/* The server's limit. */
uint32_t http2_max_streams(const struct http2_connection *connection)
{
	return nghttp2_session_get_remote_settings(connection->session.nghttp2,
						   NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
}

static void tell_pool(struct http2_connection *connection)
{
	struct h2_session *session = &connection->session;
	struct fin_stream *stream = connection->output.stream;
	uint32_t max = http2_max_streams(connection);

	/* Until the server has answered our settings, its own may not have come. */
	if (!session->settings_acked)
		max = min_size(max, connection->max_leases);
	if (connection->is_retired || session->has_goaway || session->error)
		max = 0;
	if (max == connection->max_leases)
		return;
	/* Those that have yet to leave have to find another connection. */
	if (max < session->nr_streams)
		wake_all(connection);
	connection->max_leases = max;
	connection->is_retired |= !max;
	fin_pool_set_max_leases(stream, max);
	if (max)
		route_note_max_streams(fin_pool_route_of(stream), max);
}

void http2_retire(struct http2_connection *connection)
{
	connection->is_retired = true;
	tell_pool(connection);
}

/* Each stream fails once it has passed on what it has. */
static void lose(struct http2_connection *connection, int error)
{
	if (connection->loss)
		return;
	connection->loss = error;
	http2_retire(connection);
	wake_all(connection);
}

/* The timer. */

static void timer_fired(void *ctx)
{
	struct http2_connection *connection = ctx;

	wake_all(connection);
	h2_run(&connection->session);
}

/* Have every stream advanced no later than @due_ns. */
void http2_wake_by(struct http2_connection *connection, uint64_t due_ns)
{
	uint64_t now_ns;

	if (!connection->timer) {
		if (fin_timer_new(connection->output.loop, &connection->timer, timer_fired,
				  connection)) {
			lose(connection, -ENOMEM);
			return;
		}
		fin_handle_hold(connection->timer);
		fin_unref(connection->timer);
	}
	if (fin_timer_due(connection->timer) <= due_ns)
		return;
	now_ns = fin_now();
	fin_timer_start(connection->timer, due_ns > now_ns ? due_ns - now_ns : 0, 0);
}

void http2_count_reset(struct http2_connection *connection)
{
	if (++connection->nr_resets >= MAX_RESETS)
		http2_retire(connection);
}

/*
 * Call this after resetting a stream whose response has not ended. The answer also shows that no more of
 * that stream is on its way.
 */
void http2_probe(struct http2_connection *connection)
{
	if (connection->probe || connection->is_retired)
		return;
	connection->probe = h2_sync(&connection->session);
	connection->probe_due_ns = fin_now() + PROBE_NS;
}

static void check_probe(struct http2_connection *connection)
{
	if (h2_is_synced(&connection->session, connection->probe))
		connection->probe = 0;
	else if (fin_now() < connection->probe_due_ns)
		http2_wake_by(connection, connection->probe_due_ns);
	else if (fin_stream_has_input(connection->output.stream))
		http2_wake_by(connection, fin_now() + FIN_MS(1));
	else
		http2_retire(connection);
}

/* Leases. */

/* End those that no stream has, but for a last one. */
void http2_end_leases(struct http2_connection *connection)
{
	for (; connection->nr_leases > (connection->session.nr_streams ?: 1);
	     connection->nr_leases--)
		fin_pool_release(connection->output.stream);
}

static void end_last_lease(struct http2_connection *connection, bool closes)
{
	struct fin_stream *stream = connection->output.stream;

	connection->nr_leases = 0;
	connection->probe = 0;
	connection->session.is_stopped = true;
	list_remove(&connection->link);
	if (connection->timer) {
		fin_close(connection->timer);
		fin_handle_put(connection->timer);
		connection->timer = NULL;
	}
	fin_on_close(stream, NULL, NULL);
	if (closes)
		fin_close(stream);
	else
		fin_pool_release(stream);
}

/* The session has closed it for want of memory, or the loop is closing. */
static void closed(void *ctx)
{
	struct http2_connection *connection = ctx;
	struct h2_session *session = &connection->session;

	session->is_stopped = true;
	while (session->nr_streams)
		call_decide(
			container_of(session->streams.next, struct client_stream, h2.link)->call,
			session->error ?: -ECANCELED);
	end_last_lease(connection, true);
}

/* The client is closing, and its calls have been decided. */
void http2_close_all(struct client *client)
{
	while (!list_empty(&client->http2_connections))
		end_last_lease(
			container_of(client->http2_connections.next, struct http2_connection, link),
			true);
}

/* Whether it would be in vain to wait for its last writes. */
static bool is_dead(const struct http2_connection *connection)
{
	return connection->loss || connection->probe ||
	       fin_stream_queued(connection->output.stream) >= H2_BATCH;
}

/* After a write has failed, the read finds either the same failure, or first a GOAWAY that explains it. */
static void settle(struct h2_session *session)
{
	struct http2_connection *connection = http2_connection_of(session);

	if (!connection->nr_leases)
		return;
	if (h2_is_broken(session))
		lose(connection, session->error);
	if (connection->probe && !connection->is_retired)
		check_probe(connection);
	tell_pool(connection);
	if (session->nr_streams)
		return;
	if (connection->is_retired)
		end_last_lease(connection, is_dead(connection));
	else if (!connection->probe && !session->immediate &&
		 !nghttp2_session_want_write(session->nghttp2))
		end_last_lease(connection, false);
}

static void received(void *ctx, const void *data, ssize_t len)
{
	struct http2_connection *connection = ctx;

	if (len > 0)
		h2_feed(&connection->session, data, len);
	else
		lose(connection, (int)len ?: -FIN_EHANGUP);
	h2_run(&connection->session);
}

static void written(void *ctx, ssize_t result)
{
	struct http2_connection *connection = ctx;

	connection->output.writes--;
	connection->is_retired |= result < 0;
	if (connection->nr_leases)
		h2_written(&connection->session);
}

static void join_client(struct http2_connection *connection, const struct client *client)
{
	connection->output.loop = client->loop;
	connection->session.limits = &client->limits;
}

/* The caller has a lease from the pool, and hands it over, whatever this returns. */
int http2_begin_lease(struct http2_connection *connection, struct client *client)
{
	struct fin_stream *stream = connection->output.stream;

	if (connection->nr_leases++)
		return 0;
	join_client(connection, client);
	connection->session.is_stopped = false;
	list_append(&client->http2_connections, &connection->link);
	fin_on_close(stream, closed, connection);
	/* Its calls keep the loop alive, and the wait for a probe must not. */
	fin_unref(stream);
	return fin_stream_read(stream, received, connection);
}

/* While the connection is idle, a server may send settings, pings, and its GOAWAY. */
static enum fin_verdict judge(void *client, struct fin_stream *stream, const void *data, size_t len)
{
	struct http2_connection *connection =
		((struct pooled_connection *)fin_pool_state(stream))->http2;

	join_client(connection, client);
	h2_feed(&connection->session, data, len);
	h2_send(&connection->session);
	tell_pool(connection);
	return connection->is_retired ? FIN_VERDICT_EVICT : FIN_VERDICT_KEEP;
}

/* Start HTTP/2 on a connection that is being prepared. Returns 0 or an error. */
int http2_prepare(const struct client *client, struct fin_stream *stream)
{
	static const struct h2_ops ops = { .advance = client_stream_advance, .settle = settle };
	struct http2_connection *connection = calloc(1, sizeof(*connection));

	if (!connection)
		return -ENOMEM;
	((struct pooled_connection *)fin_pool_state(stream))->http2 = connection;
	connection->output =
		(struct output){ .stream = stream, .written = written, .ctx = connection };
	connection->session.is_stopped = true;
	join_client(connection, client);
	if (h2_init(&connection->session, &ops, &connection->output))
		return -ENOMEM;
	h2_send(&connection->session);
	connection->max_leases = route_max_streams(fin_pool_route_of(stream)) ?: H2_MAX_STREAMS;
	route_note_max_streams(fin_pool_route_of(stream), connection->max_leases);
	fin_pool_set_max_leases(stream, connection->max_leases);
	fin_pool_set_judge(stream, judge);
	return connection->session.error;
}

/* @connection may be NULL. */
void http2_free_connection(struct http2_connection *connection)
{
	if (connection)
		h2_free(&connection->session);
	free(connection);
}
