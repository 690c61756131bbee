// SPDX-License-Identifier: MIT
/*
 * The limit on a server's connections. At the limit, one more connection is accepted and waits
 * unread, and the rest stay in the kernel's backlog. To make room for it, the server closes idle
 * connections first, then those whose head is slow to arrive, then those whose body is far behind
 * the minimum rate, and last those that have stopped reading. A busy connection gets "Connection:
 * close" with its next response.
 */
#include <netinet/tcp.h>
#include <poll.h>
#include <stdatomic.h>

#include "http/server/server.h"

#define STALLED_READER_MS 2000
#define READERS_PER_LOOK  256

/* How long the server must have waited for a connection before it may evict it. */
static const uint64_t eviction_ages_ns[NR_EVICTION_LISTS] = {
	[EVICT_IDLE] = FIN_MS(250),
	[EVICT_SLOW_HEAD] = FIN_SEC(1),
	[EVICT_SLOW_BODY] = FIN_SEC(2),
};

/* Servers without a limit of their own share the process's capacity equally. */
static atomic_uint servers_sharing;

static uint32_t limit_of(const struct server *server)
{
	return server->opts.max_connections ?: server->admission.capacity / servers_sharing ?: 1;
}

/* Unread input means that the loop was slow, and that the client is not to blame. */
static bool has_input(const struct peer *peer)
{
	struct pollfd socket = { .fd = fin_stream_fd(peer->output.stream), .events = POLLIN };

	return poll(&socket, 1, 0) > 0;
}

/* A client that sends a byte now and then restarts its wait, so its total lag counts too. */
static bool has_slow_body(const struct peer *peer, uint64_t waited_ns)
{
	return peer->wait == WAIT_BODY && peer->exchange->response == RESPONSE_NONE &&
	       peer->exchange->body_lag_ns + waited_ns >= eviction_ages_ns[EVICT_SLOW_BODY];
}

/* Returns true if it has closed one of the connections that the server is waiting for. */
static bool evict_awaited(struct admission *admission)
{
	uint64_t now_ns = fin_now();

	for (int which = 0; which < NR_EVICTION_LISTS; which++) {
		struct list *pos;

		list_for_each(pos, &admission->evictable[which]) {
			struct peer *peer = container_of(pos, struct peer, admission_link);
			uint64_t waited_ns = now_ns - peer->wait_began_ns;

			if (which != EVICT_SLOW_BODY && waited_ns < eviction_ages_ns[which])
				break;
			if (peer_is_over(peer) ||
			    (which == EVICT_SLOW_BODY && !has_slow_body(peer, waited_ns)) ||
			    (which != EVICT_SLOW_HEAD && has_input(peer)))
				continue;
			peer_cut(peer, -ETIME);
			return true;
		}
	}
	return false;
}

/* Only the kernel knows whether bytes are leaving, since its buffers hide that for seconds. */
static bool has_stopped_reading(const struct peer *peer)
{
	struct tcp_info info;

	return peer->output.writes && !peer_is_over(peer) &&
	       !getsockopt(fin_stream_fd(peer->output.stream), IPPROTO_TCP, TCP_INFO, &info,
			   &(socklen_t){ sizeof(info) }) &&
	       info.tcpi_last_data_sent >= STALLED_READER_MS && peer_is_still_receiving(peer);
}

/*
 * Each check costs a system call, so one call checks only some connections, and the next call
 * continues from there.
 */
static bool evict_stalled_reader(struct server *server)
{
	/* Upgraded connections are admitted, but are not on the list. */
	if (list_empty(&server->peers))
		return false;
	for (uint32_t n = 0; n < READERS_PER_LOOK && n < server->admission.nr_admitted; n++) {
		struct peer *peer = container_of(server->peers.next, struct peer, link);

		list_move_to_end(&server->peers, &peer->link);
		if (has_stopped_reading(peer)) {
			peer_cut(peer, -ETIME);
			return true;
		}
	}
	return false;
}

static bool evict_one(struct server *server)
{
	return evict_awaited(&server->admission) || evict_stalled_reader(server);
}

/* Start the connections that there is room for, and make room for the next. */
static void admit(void *ctx)
{
	struct server *server = ctx;
	struct admission *admission = &server->admission;

	if (fin_is_closing(server->handle))
		return;
	while (admission->nr_waiting && admission->nr_admitted < limit_of(server)) {
		struct peer *peer = container_of(list_pop(&admission->waiting), struct peer,
						 admission_link);

		admission->nr_waiting--;
		admission->nr_admitted++;
		peer_start(peer);
	}
	/* admit() runs again when the evicted connection has closed. */
	if (admission->nr_waiting && !evict_one(server))
		fin_timer_start(admission->retry, eviction_ages_ns[EVICT_IDLE] / 4, 0);
	else
		fin_timer_stop(admission->retry);
	if (!admission->nr_waiting)
		sockets_resume(server);
}

int admission_init(struct server *server)
{
	struct admission *admission = &server->admission;

	list_init(&admission->waiting);
	for (int which = 0; which < NR_EVICTION_LISTS; which++)
		list_init(&admission->evictable[which]);
	if (!server->opts.max_connections) {
		admission->capacity = fin_http_connection_capacity(2, 0);
		servers_sharing++;
	}
	return fin_timer_new(server->loop, &admission->retry, admit, server);
}

void admission_stop(struct server *server)
{
	fin_close(server->admission.retry);
	servers_sharing -= !server->opts.max_connections;
}

/* Call this when a connection has been accepted. */
void admission_add(struct peer *peer)
{
	struct server *server = peer->server;
	struct admission *admission = &server->admission;

	list_append(&admission->waiting, &peer->admission_link);
	admission->nr_waiting++;
	admit(server);
}

/* Call this when a connection has closed. */
void admission_remove(struct peer *peer)
{
	struct admission *admission = &peer->server->admission;

	list_remove(&peer->admission_link);
	if (peer->started_ns)
		admission->nr_admitted--;
	else
		admission->nr_waiting--;
	if (admission->nr_waiting || !peer->started_ns)
		admit(peer->server);
}

/* Call this when an upgraded connection no longer counts. */
void admission_free_place(struct server *server)
{
	server->admission.nr_admitted--;
	if (server->admission.nr_waiting)
		admit(server);
}

/* Call this when peer->wait has changed. A TLS handshake counts as part of the first head. */
void admission_note_wait(struct peer *peer)
{
	struct list *evictable = peer->server->admission.evictable;
	enum wait wait = peer->wait;

	if (wait == WAIT_FIRST_BYTE && peer->server->opts.tls)
		wait = WAIT_HEAD;
	list_remove(&peer->admission_link);
	if (wait == WAIT_IDLE || wait == WAIT_FIRST_BYTE)
		list_append(&evictable[EVICT_IDLE], &peer->admission_link);
	else if (wait == WAIT_HEAD)
		list_append(&evictable[EVICT_SLOW_HEAD], &peer->admission_link);
	else if (wait == WAIT_BODY)
		list_append(&evictable[EVICT_SLOW_BODY], &peer->admission_link);
}

/* Call this when descriptors run out below the limit, because other code has taken them. */
void admission_free_descriptor(struct server *server)
{
	evict_one(server);
}
