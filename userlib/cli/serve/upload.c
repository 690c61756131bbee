// SPDX-License-Identifier: MIT
/*
 * Streaming a request's body to its backend.
 *
 * An unfinished upload holds a connection for as long as its client likes, so uploads may hold only
 * half of an upstream's connections. The first half of that share goes to any upload at once. Beyond
 * it an upload first has to deliver SMALL_BODY bytes, so that clients which send a head and little
 * more cannot keep real uploads out. One that ends before that needs no share at all.
 *
 * The workers share the connections, so the uploads of all of them wait in the same queues.
 */
#include <pthread.h>

#include "cli/serve/proxy.h"

/* The uploads to one upstream. */
struct uploads {
	struct relay_queue buffering, buffered;
	uint32_t shares_taken;
};

/* A worker's uploads that have been given a share, and that it has yet to forward. */
struct upload_inbox {
	struct relay_queue admitted;
	struct fin_loop *loop;
};

/* The lock guards the table and every inbox. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct uploads *table;
static uint32_t max_shares;

static _Thread_local struct upload_inbox inbox;

/* An upstream's connections are its limit, or its part of the pool if that is less. */
void uploads_init(void)
{
	size_t count = config.nr_upstreams ?: 1;

	max_shares = min_size(config.pool_max / count, config.pool_max_per_upstream) / 2 ?: 1;
	table = must_have(calloc(count, sizeof(*table)));
	for (size_t i = 0; i < count; i++) {
		TAILQ_INIT(&table[i].buffering);
		TAILQ_INIT(&table[i].buffered);
	}
}

void uploads_start(void)
{
	TAILQ_INIT(&inbox.admitted);
	inbox.loop = worker.loop;
}

void uploads_free(void)
{
	free(table);
}

/* Returns how many of this worker's uploads have delivered SMALL_BODY bytes, and wait for a share. */
uint32_t uploads_waiting(const struct upstream *upstream)
{
	const struct relay *relay;
	uint32_t count = 0;

	pthread_mutex_lock(&lock);
	TAILQ_FOREACH(relay, &table[upstream - config.upstreams].buffered, link)
	count += relay->inbox == &inbox;
	pthread_mutex_unlock(&lock);
	return count;
}

/* The caller holds the lock. @queue may be NULL. */
static void move_to(struct relay *relay, struct relay_queue *queue)
{
	if (relay->queue)
		TAILQ_REMOVE(relay->queue, relay, link);
	relay->queue = queue;
	if (queue)
		TAILQ_INSERT_TAIL(queue, relay, link);
}

static struct relay *next_to_admit(const struct uploads *uploads)
{
	if (uploads->shares_taken < max_shares && !TAILQ_EMPTY(&uploads->buffered))
		return TAILQ_FIRST(&uploads->buffered);
	return 2 * uploads->shares_taken < max_shares ? TAILQ_FIRST(&uploads->buffering) : NULL;
}

static void forward_admitted(void *unused);

/*
 * The caller holds the lock, so a queued relay cannot end, and its loop is still open. If a post
 * fails, that worker's next upload makes up for it.
 */
static void admit(struct uploads *uploads)
{
	struct relay *relay;

	while ((relay = next_to_admit(uploads))) {
		uploads->shares_taken++;
		relay->has_share = true;
		move_to(relay, &relay->inbox->admitted);
		if (relay->inbox != &inbox)
			fin_post(relay->inbox->loop, forward_admitted, NULL);
	}
}

/* Returns whether the relay has a share. This may admit others, for forward_admitted(). */
static bool set_state(struct relay *relay, enum upload_state state)
{
	struct uploads *uploads = &table[relay->upstream - config.upstreams];
	bool has_share;

	fin_close(relay->timer);
	relay->timer = NULL;
	relay->upload = state;

	pthread_mutex_lock(&lock);
	relay->inbox = &inbox;
	if (state == UPLOAD_NONE) {
		uploads->shares_taken -= relay->has_share;
		relay->has_share = false;
	}
	if (state == UPLOAD_NONE || state == UPLOAD_STREAMING)
		move_to(relay, NULL);
	else if (!relay->has_share)
		move_to(relay,
			state == UPLOAD_BUFFERING ? &uploads->buffering : &uploads->buffered);
	admit(uploads);
	has_share = relay->has_share;
	pthread_mutex_unlock(&lock);
	return has_share;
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

static struct relay *first_admitted(void)
{
	struct relay *relay;

	pthread_mutex_lock(&lock);
	relay = TAILQ_FIRST(&inbox.admitted);
	pthread_mutex_unlock(&lock);
	return relay;
}

/* A relay that cannot be forwarded is freed, which calls this function again. */
static void forward_admitted(void *unused)
{
	static _Thread_local bool is_running;
	struct relay *relay;

	if (is_running)
		return;
	is_running = true;
	while ((relay = first_admitted())) {
		set_state(relay, UPLOAD_STREAMING);
		fin_exchange_pause(relay->exchange);
		relay_forward(relay, NULL, relay->head->length, backend_has_room);
	}
	is_running = false;
}

/* Call this when the body or the relay has ended. */
void upload_end(struct relay *relay)
{
	set_state(relay, UPLOAD_NONE);
	forward_admitted(NULL);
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
	forward_admitted(NULL);
}

static void from_waiting_client(struct relay *relay, const void *data, ssize_t len)
{
	if (!len) {
		upload_end(relay);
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
	if (set_state(relay, UPLOAD_BUFFERING)) {
		forward_admitted(NULL);
		return;
	}
	relay->reading = true;
	if (fin_exchange_read(relay->exchange, from_client, relay))
		relay_refuse(relay, 503);
}
