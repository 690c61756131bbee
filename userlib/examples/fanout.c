// SPDX-License-Identifier: MIT
/*
 * fanout [ADDRESS:PORT [URL URL URL]] - for each request, call three backends, and answer at 30 ms
 * with what has arrived. Without URLs it is its own backends, which take 2, 10 and 200 ms.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <finloop/finloop.h>
#include <finloop/http_client.h>
#include <finloop/http_server.h>

#define BACKENDS  3
#define BUDGET_NS FIN_MS(30)

struct gather {
	struct fin_exchange *exchange;
	int pending;
	struct part {
		struct gather *gather;
		char line[256];
	} parts[BACKENDS];
};

static struct fin_loop *loop;
static struct fin_http_client *client;
static const char *urls[BACKENDS];

static void one_less(struct gather *gather)
{
	char text[sizeof(gather->parts)], *end = text;

	if (--gather->pending)
		return;
	for (int i = 0; i < BACKENDS; i++)
		end += sprintf(end, "%d: %s\n", i + 1, gather->parts[i].line);
	fin_exchange_reply(gather->exchange, 200, text);
	free(gather);
}

static void on_part(void *ctx, const struct fin_http_result *result)
{
	struct part *part = ctx;

	if (result->error)
		snprintf(part->line, sizeof(part->line), "%s", result->message);
	else
		snprintf(part->line, sizeof(part->line), "%d %.*s", result->head->status,
			 (int)strcspn(result->body, "\r\n"), result->body);
	one_less(part->gather);
}

/* The client's timeout is the budget, so every call has ended by then, one way or another. */
static void fan_out(struct fin_exchange *exchange)
{
	struct gather *gather = malloc(sizeof(*gather));

	if (!gather) {
		fin_exchange_reply(exchange, 503, NULL);
		return;
	}
	*gather = (struct gather){ .exchange = exchange, .pending = 1 };
	for (int i = 0; i < BACKENDS; i++) {
		struct part *part = &gather->parts[i];
		fin_op op = fin_http_get(client, urls[i], on_part, part);

		part->gather = gather;
		gather->pending += op > 0;
		if (op < 0)
			snprintf(part->line, sizeof(part->line), "%s", fin_strerror(op));
	}
	one_less(gather);
}

struct delay {
	struct fin_exchange *exchange;
	struct fin_timer *timer;
};

static void wake(void *delay)
{
	fin_close(((struct delay *)delay)->timer);
}

/* This is the timer's close callback, so it also runs if the loop is closed first. */
static void answer(void *delay)
{
	fin_exchange_reply(((struct delay *)delay)->exchange, 200, "here\n");
	free(delay);
}

static void play_backend(struct fin_exchange *exchange, uint64_t delay_ns)
{
	struct delay *delay = malloc(sizeof(*delay));

	if (!delay || fin_timer_new(loop, &delay->timer, wake, delay)) {
		free(delay);
		fin_exchange_reply(exchange, 503, NULL);
		return;
	}
	delay->exchange = exchange;
	fin_on_close(delay->timer, answer, delay);
	fin_timer_start(delay->timer, delay_ns, 0);
}

static void on_request(void *ctx, struct fin_exchange *exchange, const struct fin_http_head *head)
{
	if (!strncmp(head->target, "/after/", strlen("/after/")))
		play_backend(exchange,
			     FIN_MS(strtoul(head->target + strlen("/after/"), NULL, 10) % 1000));
	else
		fan_out(exchange);
}

/* Sets @addr to the address that the server got. */
static int start(const char *where, struct fin_addr *addr)
{
	struct fin_http_server *server;
	int err;

	err = fin_addr_parse(addr, where);
	if (err)
		return err;
	err = fin_loop_new(&loop, NULL);
	if (err)
		return err;
	err = fin_http_client_new(loop, &client,
				  FIN_OPTS(fin_http_client_opts, .timeout_ns = BUDGET_NS));
	if (err)
		return err;
	err = fin_http_listen(loop, &server, addr,
			      FIN_OPTS(fin_http_server_opts, .on_request = on_request));
	if (err)
		return err;
	fin_http_server_addr(server, addr);
	return 0;
}

int main(int argc, char **argv)
{
	static const int delays_ms[BACKENDS] = { 2, 10, 200 };
	char text[FIN_ADDR_TEXT_MAX], own_urls[BACKENDS][2 * FIN_ADDR_TEXT_MAX];
	struct fin_addr addr;
	int err;

	if (argc > 2 && argc != 2 + BACKENDS) {
		fputs("usage: fanout [ADDRESS:PORT [URL URL URL]]\n", stderr);
		return 2;
	}
	err = start(argc > 1 ? argv[1] : "127.0.0.1:8080", &addr);
	if (err) {
		fprintf(stderr, "fanout: %s\n", fin_strerror(err));
		fin_loop_close(loop);
		return 1;
	}
	printf("listening on http://%s\n", fin_addr_format(&addr, text));
	fflush(stdout);
	for (int i = 0; i < BACKENDS; i++) {
		snprintf(own_urls[i], sizeof(own_urls[i]), "http://%s/after/%d", text,
			 delays_ms[i]);
		urls[i] = argc > 2 ? argv[2 + i] : own_urls[i];
	}
	fin_loop_run(loop, FIN_RUN_DEFAULT);
	return fin_loop_close(loop);
}
