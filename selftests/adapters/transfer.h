/* SPDX-License-Identifier: GPL-2.0 */
/* Transfers through the adapter for libcurl, to a port of SERVER_HOST. Their bodies are the pattern. */
#ifndef SELFTESTS_TRANSFER_H
#define SELFTESTS_TRANSFER_H

#include <stdio.h>
#include <string.h>

#include <finloop/adapters/curl.h>

#include "server.h"

#define SMALL 20000

struct transfer {
	CURL *easy;
	fin_op op;
	size_t len;
	int calls, result;
	long connects, status;
	void (*on_data)(struct transfer *transfer);
	void (*on_end)(struct transfer *transfer);
};

static struct fin_curl *curl;
static int port, listener;

static inline void start_curl(void)
{
	CHECK(!curl_global_init(CURL_GLOBAL_DEFAULT));
	MUST(fin_curl_new(loop, &curl));
}

/* For a fixture in which the test itself is the server. */
static inline void set_up_with_listener(void)
{
	struct fin_addr addr;
	char where[32];

	rig_setup();
	start_curl();
	port = reserve_port();
	snprintf(where, sizeof(where), "%s:%d", SERVER_HOST, port);
	listener = own(peer_listen(&addr, where));
}

static inline size_t on_write(char *data, size_t size, size_t len, void *ctx)
{
	struct transfer *transfer = ctx;

	CHECK(pattern_matches(data, len, transfer->len));
	transfer->len += len;
	if (transfer->on_data)
		transfer->on_data(transfer);
	return len;
}

static inline void on_done(void *ctx, CURL *easy, int result)
{
	struct transfer *transfer = ctx;

	CHECK(easy == transfer->easy);
	transfer->calls++;
	transfer->result = result;
	curl_easy_getinfo(easy, CURLINFO_NUM_CONNECTS, &transfer->connects);
	curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &transfer->status);
	if (transfer->on_end)
		transfer->on_end(transfer);
	else
		curl_easy_cleanup(easy);
}

static inline CURL *prepare(struct transfer *transfer, const char *path)
{
	char url[64];

	snprintf(url, sizeof(url), "http://%s:%d/%s", SERVER_HOST, port, path);
	transfer->easy = curl_easy_init();
	curl_easy_setopt(transfer->easy, CURLOPT_URL, url);
	curl_easy_setopt(transfer->easy, CURLOPT_PROXY, "");
	curl_easy_setopt(transfer->easy, CURLOPT_WRITEFUNCTION, on_write);
	curl_easy_setopt(transfer->easy, CURLOPT_WRITEDATA, transfer);
	return transfer->easy;
}

static inline void start(struct transfer *transfer)
{
	transfer->op = MUST(fin_curl_start(curl, transfer->easy, on_done, transfer));
}

static inline void get(struct transfer *transfer, const char *path)
{
	prepare(transfer, path);
	start(transfer);
}

static inline bool has_ended(const struct transfer *transfer, int result)
{
	return transfer->calls == 1 && transfer->result == result;
}

static inline void cancel(struct transfer *transfer)
{
	MUST(fin_op_cancel(loop, transfer->op));
}

static inline int accept_next(void)
{
	POLL_UNTIL(is_readable(listener));
	return own(MUST(accept(listener, NULL, NULL)));
}

/* Accept a connection, and send @head in reply to its request. Returns the connection. */
static inline int answer_with(const char *head)
{
	int peer = accept_next();
	char request[512];

	POLL_UNTIL(is_readable(peer));
	MUST(read(peer, request, sizeof(request)));
	MUST(write(peer, head, strlen(head)));
	return peer;
}

static inline void answer_with_small_body(void)
{
	char head[64], body[SMALL];

	snprintf(head, sizeof(head), "HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n", SMALL);
	pattern_fill(body, SMALL, 0);
	CHECK(write(answer_with(head), body, SMALL) == SMALL);
}

#endif
