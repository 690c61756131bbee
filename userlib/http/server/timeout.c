// SPDX-License-Identifier: MIT
/*
 * The timeouts for what a client has to send. Each channel has one timer, which is moved only when it
 * has to fire sooner. When it fires, it finds out whether anything is due.
 */
#include <poll.h>

#include "http/server/server.h"

#define HANGUP_CHECK_NS FIN_MS(250)
#define FINAL_POLL_NS	FIN_MS(1)

/* How long a stopping server waits for a connection's next request, and for its first. */
#define STOP_IDLE_NS  FIN_SEC(1)
#define STOP_FIRST_NS FIN_SEC(5)

static uint64_t after(uint64_t time_ns, uint64_t span_ns)
{
	return span_ns > FIN_NEVER - time_ns ? FIN_NEVER : time_ns + span_ns;
}

/* What is left of @timeout_ns when @used_ns have passed. */
static uint64_t remaining(uint64_t timeout_ns, uint64_t used_ns)
{
	if (timeout_ns == FIN_NEVER)
		return FIN_NEVER;
	return used_ns < timeout_ns ? timeout_ns - used_ns : 0;
}

/* A client that got a response in place of its 100 owes no body while that response keeps coming. */
static uint64_t body_owed_since(const struct channel *channel)
{
	uint64_t began_ns = channel->timeout.began_ns;
	uint64_t written_ns = channel->progress.written_ns;

	return exchange_awaits_continue(channel->exchange) && written_ns > began_ns ? written_ns :
										      began_ns;
}

static uint64_t usual_deadline(const struct channel *channel)
{
	const struct fin_http_server_opts *opts = &server_of(channel)->opts;
	const struct timeout *timeout = &channel->timeout;

	switch (timeout->wait) {
	case WAIT_NOTHING:
		return FIN_NEVER;
	case WAIT_IDLE:
		return after(timeout->began_ns, opts->idle_timeout_ns);
	case WAIT_BODY:
		return after(body_owed_since(channel),
			     remaining(opts->body_timeout_ns, timeout->body_lag_ns));
	case WAIT_HANGUP:
		return timeout->began_ns + HANGUP_CHECK_NS;
	default:
		/* A connection's first head is timed from the connection's start. */
		return after(channel->requests > 1 ? timeout->began_ns : channel->started_ns,
			     opts->head_timeout_ns);
	}
}

static uint64_t stop_deadline(const struct channel *channel)
{
	const struct timeout *timeout = &channel->timeout;
	uint64_t from_ns = server_of(channel)->stop_ns;

	if (timeout->wait != WAIT_IDLE && timeout->wait != WAIT_FIRST_BYTE)
		return FIN_NEVER;
	if (timeout->began_ns > from_ns)
		from_ns = timeout->began_ns;
	return from_ns + (timeout->wait == WAIT_IDLE ? STOP_IDLE_NS : STOP_FIRST_NS);
}

static uint64_t deadline_of(const struct channel *channel)
{
	uint64_t deadline_ns = usual_deadline(channel);

	return server_of(channel)->stop ? min_size(deadline_ns, stop_deadline(channel)) :
					  deadline_ns;
}

static void timeout_expired(void *ctx);

/* Call this when the channel's deadline may have come closer. */
void timeout_schedule(struct channel *channel)
{
	uint64_t due_ns = after(server_of(channel)->overload.stalled_ns, deadline_of(channel));
	struct fin_timer **timer = &channel->timeout.timer;

	if (due_ns == FIN_NEVER || connection_is_over(channel->connection))
		return;
	/* Most streams never wait for their client. */
	if (!*timer && !fin_timer_new(server_of(channel)->loop, timer, timeout_expired, channel))
		fin_handle_hold(*timer);
	if (!*timer)
		channel_cut(channel, -ENOMEM);
	else if (due_ns < fin_timer_due(*timer))
		fin_timer_start(*timer, remaining(due_ns, fin_now()), 0);
}

/* Call this when the channel may be waiting for something else. */
void timeout_update(struct channel *channel)
{
	struct timeout *timeout = &channel->timeout;
	enum wait wait = channel->ops->wait(channel);

	if (wait == timeout->wait)
		return;
	timeout->wait = wait;
	timeout->state = ON_TIME;
	if (wait == WAIT_NOTHING)
		return;
	/* A connection is idle from the poll that took the end of its response. */
	timeout->began_ns = wait == WAIT_IDLE ? client_clock_at_poll(server_of(channel)) :
						client_clock(server_of(channel));
	timeout_schedule(channel);
}

/*
 * Call this when bytes of a body have arrived, or the handler has paused. Time spent waiting adds
 * to the client's lag, and each byte subtracts the time that it may take at the minimum rate. The
 * lag never goes below zero, so a client that starts fast cannot stall later.
 */
void timeout_end_body_wait(struct channel *channel, size_t received)
{
	uint64_t rate = server_of(channel)->opts.min_body_rate;
	struct timeout *timeout = &channel->timeout;

	if (timeout->wait != WAIT_BODY)
		return;
	timeout->wait = WAIT_NOTHING;
	if (rate == FIN_NEVER)
		return;
	timeout->body_lag_ns += client_clock(server_of(channel)) - body_owed_since(channel);
	timeout->body_lag_ns = remaining(timeout->body_lag_ns, FIN_SEC(received) / rate);
}

void timeout_note_input(struct channel *channel, size_t received)
{
	if (channel->timeout.state == OVERDUE)
		channel->timeout.state = HAD_LAST_CHANCE;
	timeout_end_body_wait(channel, received);
}

static void check_for_hangup(struct channel *channel)
{
	struct pollfd socket = { .fd = fin_stream_fd(channel->connection->output.stream),
				 .events = POLLRDHUP };

	if (channel->exchange->on_failed && poll(&socket, 1, 0) > 0)
		channel_cut(channel, -FIN_EHANGUP);
	else
		fin_timer_start(channel->timeout.timer, HANGUP_CHECK_NS, 0);
}

static void timeout_expired(void *ctx)
{
	struct channel *channel = ctx;
	struct timeout *timeout = &channel->timeout;
	uint64_t now_ns = client_clock(server_of(channel));

	if (connection_is_over(channel->connection))
		return;
	if (now_ns < deadline_of(channel)) {
		timeout_schedule(channel);
	} else if (timeout->wait == WAIT_HANGUP) {
		check_for_hangup(channel);
	} else if (timeout->state != HAD_LAST_CHANCE &&
		   fin_stream_has_input(channel->connection->output.stream)) {
		/*
		 * Timers run before the poll, and a busy loop may take several to get to this input. A
		 * stream gets only one, since the input may all be for others, and may never cease.
		 */
		timeout->state = channel_is_stream(channel) ? HAD_LAST_CHANCE : OVERDUE;
		fin_timer_start(timeout->timer, FINAL_POLL_NS, 0);
	} else if (channel->exchange) {
		exchange_refuse(channel->exchange, 408, -ETIME);
	} else if (now_ns < usual_deadline(channel) &&
		   connection_is_still_receiving(channel->connection)) {
		/* A client cannot send its next request before it has all of the last response. */
		fin_timer_start(timeout->timer, STOP_IDLE_NS, 0);
	} else {
		connection_end(channel->connection);
	}
}

void timeout_free(struct channel *channel)
{
	if (!channel->timeout.timer)
		return;
	fin_close(channel->timeout.timer);
	fin_handle_put(channel->timeout.timer);
}
