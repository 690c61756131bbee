// SPDX-License-Identifier: MIT
/* Measuring a client: how long it has moved nothing, and whether its exchange is a long-lived one. */
#include "http/server/server.h"

/* The heartbeat reads the clock more often than this, unless the process has stalled. */
#define MAX_GAP_NS FIN_MS(500)

/* How long a client may move nothing before it can be made to give way. */
#define IDLE_NS	   FIN_MS(250)
#define HEAD_NS	   FIN_SEC(1)
#define STALLED_NS FIN_SEC(2)

/*
 * A reader's window opens only when it has read a good part of its buffer. So it also gets the time to
 * read what it has taken at a slow pace, up to a limit.
 */
#define SLOW_READER_RATE (8 << 10)
#define MAX_READING_NS	 FIN_SEC(8)

#define LONG_LIVED_NS FIN_SEC(2)

static uint64_t advance_clock(struct overload *overload, uint64_t now_ns)
{
	uint64_t gap_ns = now_ns > overload->clock_read_ns ? now_ns - overload->clock_read_ns : 0;

	if (gap_ns > MAX_GAP_NS && overload->is_beating)
		overload->stalled_ns += gap_ns - MAX_GAP_NS;
	overload->clock_read_ns += gap_ns;
	return overload->clock_read_ns - overload->stalled_ns;
}

/* The time that counts against clients. It stands still while the process or its loop is stalled. */
uint64_t client_clock(struct server *server)
{
	return advance_clock(&server->overload, fin_now());
}

/* The same, as of the loop's last poll or a later reading. */
uint64_t client_clock_at_poll(struct server *server)
{
	return advance_clock(&server->overload, fin_loop_now(server->loop));
}

/* @total is how much has been written for the client. */
void progress_note_written(struct progress *progress, uint64_t total, uint64_t now_ns)
{
	if (progress->total == total)
		return;
	progress->total = total;
	progress->written_ns = now_ns;
	progress->is_settled = false;
}

/* Returns whether the client has made a request since the last sweep. */
bool progress_note_requests(struct channel *channel, uint64_t now_ns)
{
	struct progress *progress = &channel->progress;

	if (progress->requests == channel->requests)
		return false;
	progress->requests = channel->requests;
	progress->request_ns = now_ns;
	progress->is_behind = false;
	return true;
}

/* Of @taken, only the direction of a change has to be exact. */
void progress_note_taken(struct progress *progress, int64_t taken, bool is_behind, uint64_t now_ns)
{
	if (progress->is_behind ? taken > progress->taken : is_behind)
		progress->taken_ns = now_ns;
	progress->taken = taken;
	progress->is_behind = is_behind;
}

static uint64_t reading_time(const struct progress *progress)
{
	uint64_t seconds = progress->taken > 0 ? progress->taken / SLOW_READER_RATE : 0;

	return FIN_SEC(min_size(seconds, MAX_READING_NS / FIN_SEC(1)));
}

static uint64_t later_of(uint64_t a_ns, uint64_t b_ns)
{
	return a_ns > b_ns ? a_ns : b_ns;
}

/* From when the client counts as stalled if it moves nothing more; FIN_NEVER if it is our turn. */
uint64_t progress_stalls_at(const struct channel *channel, enum demand demand)
{
	const struct progress *progress = &channel->progress;
	const struct timeout *timeout = &channel->timeout;

	if (progress->requests != channel->requests)
		return FIN_NEVER;
	if (progress->is_behind)
		return progress->taken_ns + STALLED_NS +
		       (demand == DEMAND_URGENT ? 0 : reading_time(progress));
	switch (timeout->wait) {
	case WAIT_FIRST_BYTE:
		/* A TLS handshake counts as part of the first head. */
		return timeout->began_ns + (channel->connection->tls ? HEAD_NS : IDLE_NS);
	case WAIT_IDLE:
		return progress->is_settled ?
			       later_of(timeout->began_ns, progress->taken_ns) + IDLE_NS :
			       FIN_NEVER;
	case WAIT_HEAD:
		return timeout->began_ns + HEAD_NS;
	case WAIT_BODY:
		/* A client that sends a byte now and then restarts its wait, so its lag counts too. */
		if (channel->exchange->response_state == RESPONSE_STREAMING)
			return FIN_NEVER;
		return timeout->began_ns + STALLED_NS - min_size(timeout->body_lag_ns, STALLED_NS);
	default:
		return FIN_NEVER;
	}
}

/*
 * Whether it has an upload that takes long, or a response with no end in sight. A download is not one of
 * those, and shows by its known length, or by a client that is slower than its source.
 */
bool progress_is_long_lived(const struct channel *channel, uint64_t now_ns)
{
	const struct fin_exchange *exchange = channel->exchange;
	const struct progress *progress = &channel->progress;
	bool is_old = now_ns - progress->request_ns >= LONG_LIVED_NS;

	if (!exchange || exchange->error)
		return false;
	if (exchange->response_state == RESPONSE_SWITCHING)
		return true;
	if (exchange->response_state == RESPONSE_STREAMING && exchange->is_open_ended &&
	    (exchange->is_endless || (is_old && !progress->is_behind)))
		return true;
	/* An upload that its handler holds up does not become long-lived by that. */
	return is_old && exchange->request_state == REQUEST_BODY &&
	       (channel->timeout.wait == WAIT_BODY || channel->lifetime == LONG_LIVED);
}
