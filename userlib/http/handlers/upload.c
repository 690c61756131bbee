// SPDX-License-Identifier: MIT
/*
 * A request's body on its way to the backend.
 *
 * A small one is read first, so that it goes with its head and can be sent again. Any other holds a
 * connection for as long as its client likes, so it needs one of the pool's places for long leases. If
 * there is none, the client first has to deliver SMALL_BODY bytes, so that those which send a head and
 * little more are not in line before real uploads. A stream of HTTP/2 holds no connection, and needs no place.
 */
#include "http/handlers/proxy.h"

#define SMALL_BODY (16 << 10)

/* A backend that is silent for this long is taken to ignore Expect, as one of HTTP/1.0 does. */
#define EXPECT_NS FIN_SEC(2)

/* A place that another loop or route gives back is noticed only by asking. */
#define CHECK_NS FIN_MS(50)

static void enqueue(struct forward *forward, struct list *list, uint64_t span_ns)
{
	struct fin_timer *timer = forward->proxy->timer;

	forward->due_ns = span_ns == FIN_NEVER ? FIN_NEVER : fin_now() + span_ns;
	list_move_to_end(list, &forward->link);
	if (timer && fin_timer_due(timer) == FIN_NEVER)
		fin_timer_start(timer, CHECK_NS, 0);
}

void forward_give_up_place(struct forward *forward)
{
	struct proxy *proxy = forward->proxy;

	if (!forward->has_place)
		return;
	forward->has_place = false;
	upstream_end_long(&proxy->upstream);
	if (proxy->timer && !list_empty(&proxy->waiting))
		fin_timer_start(proxy->timer, 0, 0);
}

void upload_stop_expecting(struct forward *forward)
{
	list_remove(&forward->link);
}

/* Call this when the request has ended. */
void upload_stop(struct forward *forward)
{
	relay_stop(&forward->upload);
	list_remove(&forward->link);
	forward_give_up_place(forward);
	fin_block_put(forward->exchange->loop, forward->start.data);
	forward->start = (struct buffer){ 0 };
}

/* A failure of the client's comes to on_failed too, and one of the backend's to the call's end. */
static void uploaded(struct relay *relay, int error)
{
	if (!error)
		upload_stop(container_of(relay, struct forward, upload));
}

/* A client that expects a 100 may send its body without one, so it is read from now on in any case. */
static void backend_is_ready(void *ctx)
{
	struct forward *forward = ctx;
	struct fin_exchange *exchange = forward->exchange;
	struct sink *sink = &forward->call->request_body;
	int result = sink->ops->write(sink, forward->start.data, forward->start.len);

	forward->start.len = 0;
	if (result || exchange->error)
		return;
	if (!forward->passes_expect)
		exchange_continue(exchange);
	else if (exchange->response_state == RESPONSE_NONE)
		enqueue(forward, &forward->proxy->expecting, EXPECT_NS);
	relay_start(&forward->upload, &exchange->request_body, sink, uploaded);
	forward->upload.filter = drop_claims;
}

static void wait_for_place(struct forward *forward)
{
	if (forward->proxy->timer)
		enqueue(forward, &forward->proxy->waiting, forward->proxy->opts.wait_timeout_ns);
	else
		forward_refuse(forward, 503);
}

static struct forward *first_of(const struct list *list)
{
	return list_empty(list) ? NULL : container_of(list->next, struct forward, link);
}

/* The proxy's timer. It is also called when the router closes, which ends every wait. */
void uploads_check(void *ctx)
{
	struct proxy *proxy = ctx;
	uint64_t now_ns = fin_now();
	struct forward *forward;

	while ((forward = first_of(&proxy->expecting)) &&
	       (forward->due_ns <= now_ns || !proxy->timer)) {
		list_remove(&forward->link);
		exchange_continue(forward->exchange);
	}
	while ((forward = first_of(&proxy->waiting))) {
		forward->has_place = upstream_begin_long(&proxy->upstream, true);
		if (!forward->has_place && proxy->upstream.route && now_ns < forward->due_ns)
			break;
		list_remove(&forward->link);
		if (!forward->has_place && proxy->upstream.route)
			router_report(proxy->router, "%s: too many uploads are in progress",
				      proxy->label);
		if (forward->has_place)
			forward_send(forward, NULL, 0, backend_is_ready);
		else
			forward_refuse(forward, 503);
	}
	if (proxy->timer && (!list_empty(&proxy->waiting) || !list_empty(&proxy->expecting)))
		fin_timer_start(proxy->timer, CHECK_NS, 0);
}

static int read_ahead(struct sink *sink, const void *data, size_t len)
{
	struct forward *forward = container_of(sink, struct forward, read_ahead);
	int err = buffer_append(forward->exchange->loop, &forward->start, data, len);

	if (err || forward->start.len < SMALL_BODY ||
	    forward->start.len == forward->exchange->request.head.length)
		return err;
	relay_stop(&forward->upload);
	wait_for_place(forward);
	return 0;
}

/* A body that is complete needs no place. Only a streamed one can have trailers. */
static void was_read_ahead(struct relay *relay, int error)
{
	struct forward *forward = container_of(relay, struct forward, upload);

	if (error)
		forward_refuse(forward, 503);
	else if (forward->exchange->request.trailers.fields.count)
		forward_send(forward, NULL, 0, backend_is_ready);
	else
		forward_send(forward, buffer_string(&forward->start), forward->start.len, NULL);
}

/* An earlier handler has read from the body, as to check a signature. */
static void send_what_was_read(struct forward *forward)
{
	struct fin_exchange *exchange = forward->exchange;
	const struct buffer *contents = &exchange->reader.contents;

	if (exchange->request_state != REQUEST_COMPLETE || contents->len != exchange->received) {
		router_report(forward->proxy->router,
			      "%s: an earlier handler has taken part of a body, and not all by "
			      "fin_exchange_read_all()",
			      forward->proxy->label);
		forward_refuse(forward, 500);
	} else if (exchange->request.trailers.fields.count) {
		was_read_ahead(&forward->upload, buffer_append(exchange->loop, &forward->start,
							       contents->data, contents->len));
	} else {
		forward_send(forward, contents->data, contents->len, NULL);
	}
}

void upload_start(struct forward *forward)
{
	static const struct sink_ops read_ahead_ops = { .write = read_ahead };
	struct fin_exchange *exchange = forward->exchange;
	struct proxy *proxy = forward->proxy;
	bool signs_in = auth_signs_in(&exchange->request.headers.fields);
	bool is_multiplexed = !signs_in && route_max_streams(proxy->upstream.route), is_streamed;

	if (exchange->received) {
		send_what_was_read(forward);
		return;
	}
	/* A handshake can go on only if the backend gets the whole request, whatever it answers. */
	forward->passes_expect = exchange_awaits_continue(exchange) && !signs_in;
	is_streamed = forward->passes_expect || exchange->request.head.length > SMALL_BODY;
	if (is_streamed && !is_multiplexed)
		forward->has_place = list_empty(&proxy->waiting) &&
				     upstream_begin_long(&proxy->upstream, false);
	if (forward->has_place || (is_streamed && is_multiplexed)) {
		forward_send(forward, NULL, 0, backend_is_ready);
	} else if (forward->passes_expect) {
		wait_for_place(forward);
	} else {
		exchange_continue(exchange);
		forward->read_ahead.ops = &read_ahead_ops;
		relay_start(&forward->upload, &exchange->request_body, &forward->read_ahead,
			    was_read_ahead);
	}
}
