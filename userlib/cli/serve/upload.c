// SPDX-License-Identifier: MIT
/*
 * Streaming a request's body to its backend.
 *
 * An unfinished upload holds a connection for as long as its client likes, so uploads may hold only
 * half of an upstream's connections. The first half of that share goes to any upload at once. Beyond
 * it an upload first has to deliver SMALL_BODY bytes, so that clients which send a head and little
 * more cannot keep real uploads out. One that ends before that needs no share at all.
 */
#include "cli/serve/proxy.h"

/* One worker's uploads to one upstream. */
struct uploads {
	TAILQ_HEAD(, relay) buffering, buffered;
	uint32_t nr_buffered;
	uint32_t streaming;
	uint32_t share;
	bool is_admitting;
};

/* The table is the data of a handle, which a loop frees only after every callback has run. */
int uploads_start(uint32_t connections_per_upstream)
{
	static _Thread_local struct fin_handle_type type = { sizeof(type), .name = "uploads" };
	void *handle;
	int err;

	type.data_size = config.nr_upstreams * sizeof(*worker.uploads);
	err = fin_handle_new(worker.loop, &handle, &type);
	if (err)
		return err;
	worker.uploads = fin_handle_data(handle);
	for (size_t i = 0; i < config.nr_upstreams; i++) {
		TAILQ_INIT(&worker.uploads[i].buffering);
		TAILQ_INIT(&worker.uploads[i].buffered);
		worker.uploads[i].share = connections_per_upstream / 2 ?: 1;
	}
	return 0;
}

static struct uploads *uploads_of(const struct relay *relay)
{
	return &worker.uploads[relay->upstream - config.upstreams];
}

/* Returns how many uploads have delivered SMALL_BODY bytes, and wait for a share. */
uint32_t uploads_waiting(const struct upstream *upstream)
{
	return worker.uploads[upstream - config.upstreams].nr_buffered;
}

static void set_state(struct relay *relay, enum upload_state state)
{
	struct uploads *uploads = uploads_of(relay);

	if (relay->upload == UPLOAD_BUFFERING)
		TAILQ_REMOVE(&uploads->buffering, relay, link);
	else if (relay->upload == UPLOAD_BUFFERED)
		TAILQ_REMOVE(&uploads->buffered, relay, link);
	uploads->streaming += (state == UPLOAD_STREAMING) - (relay->upload == UPLOAD_STREAMING);
	uploads->nr_buffered += (state == UPLOAD_BUFFERED) - (relay->upload == UPLOAD_BUFFERED);
	fin_close(relay->timer);
	relay->timer = NULL;

	relay->upload = state;
	if (state == UPLOAD_BUFFERING)
		TAILQ_INSERT_TAIL(&uploads->buffering, relay, link);
	else if (state == UPLOAD_BUFFERED)
		TAILQ_INSERT_TAIL(&uploads->buffered, relay, link);
}

static void from_client(void *ctx, const void *data, ssize_t len);

static void backend_has_room(void *ctx)
{
	struct relay *relay = ctx;
	int full = relay->buffer ? fin_http_write(worker.client, relay->op, relay->buffer,
						  relay->buffered) :
				   0;

	fin_block_put(worker.loop, relay->buffer);
	relay->buffer = NULL;
	if (!relay->reading && fin_exchange_read(relay->exchange, from_client, relay))
		fin_op_cancel(worker.loop, relay->op);
	else if (!full)
		fin_exchange_resume(relay->exchange);
	relay->reading = true;
}

static struct relay *next_to_admit(const struct uploads *uploads)
{
	if (uploads->streaming < uploads->share && !TAILQ_EMPTY(&uploads->buffered))
		return TAILQ_FIRST(&uploads->buffered);
	return 2 * uploads->streaming < uploads->share ? TAILQ_FIRST(&uploads->buffering) : NULL;
}

/* A relay that cannot be forwarded is freed, which calls this function again. */
static void admit(struct uploads *uploads)
{
	struct relay *relay;

	if (uploads->is_admitting)
		return;
	uploads->is_admitting = true;
	while ((relay = next_to_admit(uploads))) {
		set_state(relay, UPLOAD_STREAMING);
		fin_exchange_pause(relay->exchange);
		relay_forward(relay, NULL, relay->head->length, backend_has_room);
	}
	uploads->is_admitting = false;
}

/* Call this when the body or the relay has ended. */
void upload_end(struct relay *relay)
{
	set_state(relay, UPLOAD_NONE);
	admit(uploads_of(relay));
}

static void waited_too_long(void *relay)
{
	complain("%s: too many uploads are in progress", ((struct relay *)relay)->upstream->label);
	relay_refuse(relay, 503);
}

/* The buffer has room for SMALL_BODY bytes, until the piece that fills it. */
static bool buffer_piece(struct relay *relay, const void *data, size_t len)
{
	size_t total = relay->buffered + len;

	if (!relay->buffer || total > SMALL_BODY) {
		char *larger = fin_block_get(worker.loop, total > SMALL_BODY ? total : SMALL_BODY);

		if (!larger)
			return false;
		if (relay->buffer)
			memcpy(larger, relay->buffer, relay->buffered);
		fin_block_put(worker.loop, relay->buffer);
		relay->buffer = larger;
	}
	memcpy(relay->buffer + relay->buffered, data, len);
	relay->buffered = total;
	return true;
}

static void wait_for_share(struct relay *relay)
{
	set_state(relay, UPLOAD_BUFFERED);
	fin_exchange_pause(relay->exchange);
	if (fin_timer_new(worker.loop, &relay->timer, waited_too_long, relay)) {
		relay_refuse(relay, 503);
		return;
	}
	fin_timer_start(relay->timer, config.pool.acquire_timeout_ns, 0);
	stalls_check_soon();
	admit(uploads_of(relay));
}

static void from_waiting_client(struct relay *relay, const void *data, ssize_t len)
{
	if (!len) {
		set_state(relay, UPLOAD_NONE);
		relay_forward(relay, relay->buffer ?: "", relay->buffered, NULL);
	} else if (len < 0 || !buffer_piece(relay, data, len)) {
		relay_refuse(relay, 503);
	} else if (relay->buffered >= SMALL_BODY && relay->buffered != relay->head->length) {
		wait_for_share(relay);
	}
}

/* Once the request is on its way, a failure of the client's cancels it from on_failed. */
static void from_client(void *ctx, const void *data, ssize_t len)
{
	struct relay *relay = ctx;

	if (relay->upload != UPLOAD_STREAMING) {
		from_waiting_client(relay, data, len);
	} else if (!len) {
		fin_http_end(worker.client, relay->op);
		upload_end(relay);
	} else if (len > 0 && fin_http_write(worker.client, relay->op, data, len)) {
		fin_exchange_pause(relay->exchange);
	}
}

void upload_begin(struct relay *relay)
{
	struct uploads *uploads = uploads_of(relay);

	set_state(relay, UPLOAD_BUFFERING);
	if (next_to_admit(uploads) == relay) {
		admit(uploads);
		return;
	}
	relay->reading = true;
	if (fin_exchange_read(relay->exchange, from_client, relay))
		relay_refuse(relay, 503);
}
