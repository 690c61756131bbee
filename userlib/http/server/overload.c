// SPDX-License-Identifier: MIT
/*
 * The policy for overload. It is the same whether someone waits for a place among the server's
 * connections, or for a resource that a handler holds, such as a connection to a backend:
 *
 *  - While nobody waits, only the timeouts apply.
 *  - While somebody does, the client that has been stalled for longest gives way.
 *  - Long-lived exchanges can have most of the places, but not all. One in excess gives way too.
 *
 * At the limit on connections, one more is accepted on each socket and waits unread, and the rest stay
 * in the kernel's backlog. A heartbeat sweeps the connections that are not at rest, so a request does
 * nothing for any of this.
 */
#include <stdatomic.h>

#include "http/server/server.h"

#define HEARTBEAT_NS	  FIN_MS(250)
#define FAST_HEARTBEAT_NS FIN_MS(100)

/* At a stop, how long an endless response goes on, and how long one of unknown length may be silent. */
#define STOP_ENDLESS_NS FIN_SEC(1)
#define STOP_SILENT_NS	FIN_SEC(5)

/* Servers without a limit of their own share the process's capacity equally. */
static atomic_uint servers_sharing;

static uint32_t limit_of(const struct server *server)
{
	return server->opts.max_connections				  ?:
		       server->overload.capacity / (servers_sharing ?: 1) ?:
									    1;
}

/* Long-lived exchanges. */

bool overload_has_long_lived_place(const struct connection *connection)
{
	uint32_t limit = limit_of(connection->server);

	return connection->lifetime == LONG_LIVED ||
	       connection->server->overload.nr_long_lived < (limit - (limit / 8 ?: 1) ?: 1);
}

static void set_lifetime(struct connection *connection, enum lifetime lifetime)
{
	connection->server->overload.nr_long_lived += (lifetime == LONG_LIVED) -
						      (connection->lifetime == LONG_LIVED);
	connection->lifetime = lifetime;
}

/* Make the connection a long-lived one now, and not at the next sweep. */
void overload_keep_place(struct connection *connection)
{
	set_lifetime(connection,
		     overload_has_long_lived_place(connection) ? LONG_LIVED : IN_EXCESS);
}

/* Giving way. */

/* Input that waits for the loop is not the client's fault. A head that drips gains nothing by that. */
static bool is_excused(const struct connection *connection)
{
	return !connection->progress.is_behind && connection->timeout.wait != WAIT_HEAD &&
	       fin_stream_has_input(connection->output.stream);
}

static uint64_t gives_way_at(const struct connection *connection, uint64_t now_ns)
{
	if (fin_is_closing(connection->output.stream))
		return FIN_NEVER;
	if (connection->lifetime == IN_EXCESS && progress_is_long_lived(connection, now_ns))
		return min_size(now_ns, progress_stalls_at(connection, DEMAND_PATIENT));
	return progress_stalls_at(connection, DEMAND_PATIENT);
}

static void rank(struct heap *heap, struct heap_node *node, uint64_t key)
{
	if (key == FIN_NEVER)
		heap_remove(heap, node);
	else
		heap_set(heap, node, key);
}

/* A reset frees what the kernel holds for a client that does not read. */
static void cut_off(struct connection *connection)
{
	if (connection->progress.is_behind)
		fin_stream_reset(connection->output.stream);
	connection_cut(connection, -ETIME);
}

/* Returns true if it has closed a connection. A client may have moved since it was ranked. */
static bool make_room(struct server *server)
{
	struct heap *victims = &server->overload.victims;
	uint64_t now_ns = client_clock(server);
	struct heap_node *first;

	while ((first = heap_first(victims)) && first->key <= now_ns) {
		struct connection *connection = container_of(first, struct connection, in_victims);

		heap_remove(victims, first);
		if (gives_way_at(connection, now_ns) <= now_ns &&
		    (connection->lifetime == IN_EXCESS || !is_excused(connection))) {
			cut_off(connection);
			return true;
		}
		overload_watch(connection);
	}
	return false;
}

static struct resource *resource_of(const struct connection *connection)
{
	const struct fin_exchange *exchange = connection->exchange;

	return exchange && !exchange->error ? exchange->resource : NULL;
}

/* From when the exchange gives up its resource, if the demand is urgent. */
static uint64_t gives_up_resource_at(const struct connection *connection, uint64_t now_ns)
{
	struct resource *resource = resource_of(connection);
	uint64_t stalls_ns = progress_stalls_at(connection, DEMAND_URGENT);

	if (!resource)
		return FIN_NEVER;
	if (connection->lifetime != SHORT_LIVED && !resource->keep(resource))
		return min_size(now_ns, stalls_ns);
	return stalls_ns;
}

/* Each exchange that fails frees its resource at once, so the next is asked about the rest of the demand. */
static void free_resources(struct server *server, uint64_t now_ns)
{
	struct heap *holders = &server->overload.holders;
	struct heap_node *first;

	while ((first = heap_first(holders))) {
		struct connection *connection = container_of(first, struct connection, in_holders);
		struct resource *resource = resource_of(connection);
		enum demand demand = resource ? resource->demand(resource) : DEMAND_NONE;
		bool is_stalled = progress_stalls_at(connection, demand) <= now_ns;

		heap_remove(holders, first);
		if (!demand ||
		    (is_stalled ? is_excused(connection) :
				  connection->lifetime == SHORT_LIVED || resource->keep(resource)))
			continue;
		if (connection->exchange->response_state == RESPONSE_NONE) {
			exchange_refuse(connection->exchange, is_stalled ? 408 : 503, -ETIME);
		} else {
			cut_off(connection);
			exchange_fail(connection->exchange, -ETIME);
		}
	}
}

/* Admission. */

static void keep_beating(struct server *server)
{
	struct overload *overload = &server->overload;
	uint64_t period_ns = overload->nr_waiting ? FAST_HEARTBEAT_NS : HEARTBEAT_NS;
	uint64_t since_ns = fin_now() - overload->swept_ns;

	if (fin_is_closing(server->handle))
		return;
	if (!overload->is_beating)
		client_clock(server);
	overload->is_beating = true;
	fin_timer_start(overload->heartbeat, period_ns - min_size(since_ns, period_ns), 0);
}

static void stop_beating(struct server *server)
{
	client_clock(server);
	server->overload.is_beating = false;
	fin_timer_stop(server->overload.heartbeat);
}

/* Start the connections that there is room for, and make room for the next. */
static void admit(struct server *server)
{
	struct overload *overload = &server->overload;

	if (fin_is_closing(server->handle))
		return;
	while (overload->nr_waiting && overload->nr_admitted < limit_of(server)) {
		struct connection *connection = container_of(list_pop(&overload->waiting),
							     struct connection, in_overload);

		overload->nr_waiting--;
		overload->nr_admitted++;
		overload_watch(connection);
		connection_start(connection);
	}
	/* This runs again when the connection that gives way has closed. */
	if (!overload->nr_waiting)
		sockets_resume(server);
	else if (!make_room(server))
		keep_beating(server);
}

/* Call this when a connection has been accepted. Returns 0 or -ENOMEM. */
int overload_add(struct connection *connection)
{
	struct server *server = connection->server;
	struct overload *overload = &server->overload;
	size_t count = (size_t)overload->nr_admitted + overload->nr_waiting + 1;

	if (heap_reserve(&overload->victims, count) || heap_reserve(&overload->holders, count))
		return -ENOMEM;
	list_append(&overload->waiting, &connection->in_overload);
	overload->nr_waiting++;
	admit(server);
	return 0;
}

/* Call this when a connection that has been admitted may no longer be at rest. */
void overload_watch(struct connection *connection)
{
	struct overload *overload = &connection->server->overload;

	if (!list_empty(&connection->in_overload))
		return;
	list_append(&overload->active, &connection->in_overload);
	if (!overload->is_beating)
		keep_beating(connection->server);
}

/* Call this when a connection has closed, or has been upgraded. The latter keeps its place. */
void overload_remove(struct connection *connection)
{
	struct server *server = connection->server;
	struct overload *overload = &server->overload;

	list_remove(&connection->in_overload);
	heap_remove(&overload->victims, &connection->in_victims);
	if (!connection->started_ns) {
		overload->nr_waiting--;
	} else if (!connection->is_upgraded) {
		set_lifetime(connection, SHORT_LIVED);
		overload->nr_admitted--;
	}
	if (overload->nr_waiting || !connection->started_ns)
		admit(server);
	/* The heartbeat must not keep the loop alive after the last connection. */
	if (!overload->nr_waiting && list_empty(&overload->active) &&
	    !fin_is_closing(server->handle))
		stop_beating(server);
}

/* Call this when an upgraded connection no longer counts. */
void overload_free_place(struct server *server)
{
	server->overload.nr_admitted--;
	server->overload.nr_long_lived--;
	if (server->overload.nr_waiting)
		admit(server);
}

/* Call this when descriptors run out below the limit, because other code has taken them. */
void overload_free_descriptor(struct server *server)
{
	make_room(server);
}

/* The sweep. */

/* Only a response that never ends can be ended in good order. The client of any other must see a cut. */
static void end_stream_for_stop(struct connection *connection, uint64_t now_ns)
{
	struct fin_exchange *exchange = connection->exchange;
	const struct progress *progress = &connection->progress;
	uint64_t stop_ns = now_ns - connection->server->stop_ns;

	if (!exchange || exchange->error || exchange->response_state != RESPONSE_STREAMING ||
	    !exchange->is_open_ended)
		return;
	if (exchange->is_endless ?
		    stop_ns < STOP_ENDLESS_NS :
		    min_size(stop_ns, now_ns - progress->written_ns) < STOP_SILENT_NS ||
			    !progress->is_settled)
		return;
	exchange->was_stopped = exchange->is_endless;
	if (progress_stalls_at(connection, DEMAND_URGENT) < now_ns + STOP_ENDLESS_NS)
		cut_off(connection);
	else if (exchange->is_endless)
		exchange->response_body.ops->end(&exchange->response_body, &(struct fields){ 0 });
	exchange_refuse(exchange, 503, -FIN_ECLOSED);
}

static void look_at(struct connection *connection, uint64_t now_ns)
{
	struct server *server = connection->server;
	struct overload *overload = &server->overload;
	const struct progress *progress = &connection->progress;
	uint64_t gives_up_ns;

	progress_sample(connection, now_ns);
	if (progress->is_behind && now_ns - progress->taken_ns >= server->opts.write_timeout_ns) {
		cut_off(connection);
		return;
	}
	if (server->stop)
		end_stream_for_stop(connection, now_ns);
	if (progress_is_long_lived(connection, now_ns))
		overload_keep_place(connection);
	else
		set_lifetime(connection, SHORT_LIVED);
	rank(&overload->victims, &connection->in_victims, gives_way_at(connection, now_ns));
	gives_up_ns = gives_up_resource_at(connection, now_ns);
	if (gives_up_ns <= now_ns)
		heap_set(&overload->holders, &connection->in_holders, gives_up_ns);
	if (connection->timeout.wait == WAIT_IDLE && progress->is_settled)
		list_remove(&connection->in_overload);
}

/* A handler that is called from here can close connections, but none is freed before this returns. */
static void sweep(void *ctx)
{
	struct server *server = ctx;
	struct overload *overload = &server->overload;
	uint64_t now_ns = client_clock(server);

	overload->swept_ns = overload->clock_read_ns;
	list_for_each_entry(struct connection, connection, &overload->active, in_overload) {
		if (!fin_is_closing(connection->output.stream))
			look_at(connection, now_ns);
	}
	free_resources(server, now_ns);
	if (overload->nr_waiting)
		admit(server);
	overload->is_beating = overload->nr_waiting || !list_empty(&overload->active);
	if (overload->is_beating)
		keep_beating(server);
}

int overload_init(struct server *server)
{
	struct overload *overload = &server->overload;

	list_init(&overload->waiting);
	list_init(&overload->active);
	if (!server->opts.max_connections) {
		overload->capacity = fin_http_connection_capacity(2, 0);
		servers_sharing++;
	}
	return fin_timer_new(server->loop, &overload->heartbeat, sweep, server);
}

void overload_stop(struct server *server)
{
	fin_close(server->overload.heartbeat);
	servers_sharing -= !server->opts.max_connections;
}

void overload_free(struct server *server)
{
	heap_free(&server->overload.victims);
	heap_free(&server->overload.holders);
}
