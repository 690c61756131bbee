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
 *
 * Each stream of an HTTP/2 connection takes a place too, but for one that runs in the connection's own.
 * Those that find no room wait in the same line, and are refused if too many do.
 */
#include <stdatomic.h>
#include <unistd.h>

#include "http/server/server.h"

#define HEARTBEAT_NS	  FIN_MS(250)
#define FAST_HEARTBEAT_NS FIN_MS(100)

/*
 * Streams wait as connections do in the kernel's backlog, but each can hold its head and its window. So a
 * server lets one wait for each MiB of a CPU's share of the memory. The least is what one client can open.
 */
#define MIN_STREAMS_WAITING 128
#define MAX_STREAMS_WAITING 4096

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

bool overload_has_long_lived_place(const struct channel *channel)
{
	uint32_t limit = limit_of(server_of(channel));

	return channel->lifetime == LONG_LIVED ||
	       server_of(channel)->overload.nr_long_lived < (limit - (limit / 8 ?: 1) ?: 1);
}

static void set_lifetime(struct channel *channel, enum lifetime lifetime)
{
	server_of(channel)->overload.nr_long_lived += (lifetime == LONG_LIVED) -
						      (channel->lifetime == LONG_LIVED);
	channel->lifetime = lifetime;
}

/* Make the channel a long-lived one now, and not at the next sweep. */
void overload_keep_place(struct channel *channel)
{
	set_lifetime(channel, overload_has_long_lived_place(channel) ? LONG_LIVED : IN_EXCESS);
}

/* Giving way. */

/* Input that waits for the loop is not the client's fault. A head that drips gains nothing by that. */
static bool is_excused(const struct channel *channel)
{
	return !channel->progress.is_behind && channel->timeout.wait != WAIT_HEAD &&
	       fin_stream_has_input(channel->connection->output.stream);
}

static uint64_t gives_way_at(const struct channel *channel, uint64_t now_ns)
{
	if (channel_is_closing(channel))
		return FIN_NEVER;
	if (channel->lifetime == IN_EXCESS && progress_is_long_lived(channel, now_ns))
		return min_size(now_ns, progress_stalls_at(channel, DEMAND_PATIENT));
	return progress_stalls_at(channel, DEMAND_PATIENT);
}

static void rank(struct heap *heap, struct heap_node *node, uint64_t key)
{
	if (key == FIN_NEVER)
		heap_remove(heap, node);
	else
		heap_set(heap, node, key);
}

/* A connection's only stream runs in the connection's place, so that is free only when both have gone. */
static void give_up_place(struct channel *channel)
{
	struct connection *connection = channel->connection;

	channel->ops->give_way(channel);
	if (channel_is_stream(channel) && http2_count_streams(connection) == 1)
		connection->channel.ops->give_way(&connection->channel);
}

/* Returns true if it has ended a channel. A client may have moved since it was ranked. */
static bool make_room(struct server *server)
{
	struct heap *victims = &server->overload.victims;
	uint64_t now_ns = client_clock(server);
	struct heap_node *first;

	while ((first = heap_first(victims)) && first->key <= now_ns) {
		struct channel *channel = container_of(first, struct channel, in_victims);

		heap_remove(victims, first);
		if (gives_way_at(channel, now_ns) <= now_ns &&
		    (channel->lifetime == IN_EXCESS || !is_excused(channel))) {
			give_up_place(channel);
			return true;
		}
		overload_watch(channel);
	}
	return false;
}

static struct resource *resource_of(const struct channel *channel)
{
	const struct fin_exchange *exchange = channel->exchange;

	return exchange && !exchange->error ? exchange->resource : NULL;
}

/* From when the exchange gives up its resource, if the demand is urgent. */
static uint64_t gives_up_resource_at(const struct channel *channel, uint64_t now_ns)
{
	struct resource *resource = resource_of(channel);
	uint64_t stalls_ns = progress_stalls_at(channel, DEMAND_URGENT);

	if (!resource)
		return FIN_NEVER;
	if (channel->lifetime != SHORT_LIVED && !resource->keep(resource))
		return min_size(now_ns, stalls_ns);
	return stalls_ns;
}

/* Each exchange that fails frees its resource at once, so the next is asked about the rest of the demand. */
static void free_resources(struct server *server, uint64_t now_ns)
{
	struct heap *holders = &server->overload.holders;
	struct heap_node *first;

	while ((first = heap_first(holders))) {
		struct channel *channel = container_of(first, struct channel, in_holders);
		struct resource *resource = resource_of(channel);
		enum demand demand = resource ? resource->demand(resource) : DEMAND_NONE;
		bool is_stalled = progress_stalls_at(channel, demand) <= now_ns;

		heap_remove(holders, first);
		if (!demand ||
		    (is_stalled ? is_excused(channel) :
				  channel->lifetime == SHORT_LIVED || resource->keep(resource)))
			continue;
		if (channel->exchange->response_state == RESPONSE_NONE) {
			exchange_refuse(channel->exchange, is_stalled ? 408 : 503, -ETIME);
		} else {
			channel->ops->give_way(channel);
			exchange_fail(channel->exchange, -ETIME);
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

static bool takes_a_place(const struct channel *channel)
{
	return !channel_is_stream(channel) || channel->connection->nr_streams_admitted;
}

static void stop_waiting(struct channel *channel)
{
	struct overload *overload = &server_of(channel)->overload;

	list_remove(&channel->in_overload);
	overload->nr_waiting--;
	overload->nr_streams_waiting -= channel_is_stream(channel);
}

static void start(struct channel *channel)
{
	stop_waiting(channel);
	overload_watch(channel);
	if (channel_is_stream(channel)) {
		channel->connection->nr_streams_admitted++;
		channel->started_ns = client_clock_at_poll(server_of(channel));
	} else {
		channel->started_ns = client_clock(server_of(channel));
	}
	channel->ops->start(channel);
}

/* Start the channels that there is room for, and make room for the next. */
static void admit(struct server *server)
{
	struct overload *overload = &server->overload;

	if (fin_is_closing(server->handle))
		return;
	while (overload->nr_waiting && overload->nr_admitted < limit_of(server)) {
		struct channel *channel = container_of(overload->waiting.next, struct channel,
						       in_overload);

		overload->nr_admitted += takes_a_place(channel);
		start(channel);
	}
	if (!server_has_waiting_connections(server))
		sockets_resume(server);
	/* This runs again when the channel that gives way has gone. */
	if (overload->nr_waiting && !make_room(server))
		keep_beating(server);
}

/* Start a stream that is waiting, in the place of its connection, which has no other that runs. */
void overload_admit_stream(struct channel *channel)
{
	start(channel);
}

/* Call this for a connection that has been accepted, or a stream that has its head. Returns 0 or an error. */
int overload_add(struct channel *channel)
{
	struct server *server = server_of(channel);
	struct overload *overload = &server->overload;
	bool is_stream = channel_is_stream(channel);
	bool has_place = !takes_a_place(channel);

	if (is_stream && !has_place && overload->nr_streams_waiting >= MIN_STREAMS_WAITING &&
	    overload->nr_streams_waiting >= overload->stream_backlog)
		return -EBUSY;
	if (heap_reserve(&overload->victims, overload->nr_channels + 1) ||
	    heap_reserve(&overload->holders, overload->nr_channels + 1))
		return -ENOMEM;
	list_append(&overload->waiting, &channel->in_overload);
	overload->nr_channels++;
	overload->nr_waiting++;
	overload->nr_streams_waiting += is_stream;
	if (has_place)
		start(channel);
	else
		admit(server);
	return 0;
}

/* Call this when a channel that has been admitted may no longer be at rest. */
void overload_watch(struct channel *channel)
{
	struct overload *overload = &server_of(channel)->overload;

	if (!list_empty(&channel->in_overload))
		return;
	list_append(&overload->active, &channel->in_overload);
	if (!overload->is_beating)
		keep_beating(server_of(channel));
}

/*
 * Call this when a channel has gone. A connection that has been upgraded keeps its place. If it was a
 * connection's only stream that ran, the caller goes on to overload_admit_stream() for any that waits.
 */
void overload_remove(struct channel *channel)
{
	struct server *server = server_of(channel);
	struct overload *overload = &server->overload;

	list_remove(&channel->in_overload);
	heap_remove(&overload->victims, &channel->in_victims);
	overload->nr_channels--;
	if (!channel->started_ns) {
		stop_waiting(channel);
	} else if (!channel->connection->is_upgraded) {
		set_lifetime(channel, SHORT_LIVED);
		channel->connection->nr_streams_admitted -= channel_is_stream(channel);
		overload->nr_admitted -= takes_a_place(channel);
	}
	/* Unless that has freed a place, another client would give way for the same waiter. */
	if (!channel->started_ns || (overload->nr_waiting && takes_a_place(channel)))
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
static void end_stream_for_stop(struct channel *channel, uint64_t now_ns)
{
	struct fin_exchange *exchange = channel->exchange;
	const struct progress *progress = &channel->progress;
	uint64_t stop_ns = now_ns - server_of(channel)->stop_ns;

	if (!exchange || exchange->error || exchange->response_state != RESPONSE_STREAMING ||
	    !exchange->is_open_ended)
		return;
	if (exchange->is_endless ?
		    stop_ns < STOP_ENDLESS_NS :
		    min_size(stop_ns, now_ns - progress->written_ns) < STOP_SILENT_NS ||
			    !progress->is_settled)
		return;
	exchange->was_stopped = exchange->is_endless;
	if (progress_stalls_at(channel, DEMAND_URGENT) < now_ns + STOP_ENDLESS_NS)
		channel->ops->give_way(channel);
	else if (exchange->is_endless)
		exchange->response_body.ops->end(&exchange->response_body, &(struct fields){ 0 });
	exchange_refuse(exchange, 503, -FIN_ECLOSED);
}

static void look_at(struct channel *channel, uint64_t now_ns)
{
	struct server *server = server_of(channel);
	struct overload *overload = &server->overload;
	const struct progress *progress = &channel->progress;
	uint64_t gives_up_ns;

	channel->ops->sample(channel, now_ns);
	if (progress->is_behind && now_ns - progress->taken_ns >= server->opts.write_timeout_ns) {
		channel->ops->give_way(channel);
		return;
	}
	if (server->stop)
		end_stream_for_stop(channel, now_ns);
	if (progress_is_long_lived(channel, now_ns))
		overload_keep_place(channel);
	else
		set_lifetime(channel, SHORT_LIVED);
	rank(&overload->victims, &channel->in_victims, gives_way_at(channel, now_ns));
	gives_up_ns = gives_up_resource_at(channel, now_ns);
	if (gives_up_ns <= now_ns)
		heap_set(&overload->holders, &channel->in_holders, gives_up_ns);
	if (channel->timeout.wait == WAIT_IDLE && progress->is_settled)
		list_remove(&channel->in_overload);
}

/* A handler that is called from here can end channels, but none is freed before this returns. */
static void sweep(void *ctx)
{
	struct server *server = ctx;
	struct overload *overload = &server->overload;
	uint64_t now_ns = client_clock(server);

	overload->swept_ns = overload->clock_read_ns;
	list_for_each_entry(struct channel, channel, &overload->active, in_overload) {
		if (!channel_is_closing(channel))
			look_at(channel, now_ns);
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
	overload->stream_backlog = min_size(memory_limit() / sysconf(_SC_NPROCESSORS_ONLN) >> 20,
					    MAX_STREAMS_WAITING);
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
