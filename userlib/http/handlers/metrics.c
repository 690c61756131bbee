// SPDX-License-Identifier: MIT
/* The handler that answers a scrape. */
#include <finloop/metrics.h>

#include "http/handlers/router.h"

/* A loop that takes longer counts as stalled. Prometheus gives up after 10 s by default. */
#define LOOP_WAIT_NS FIN_SEC(5)

static void answer(void *exchange, const char *text, ssize_t len)
{
	static const struct fin_http_header headers[] = {
		{ "Content-Type", "text/plain; version=0.0.4; charset=utf-8" },
		{ NULL, NULL },
	};

	if (len < 0)
		fin_exchange_reply(exchange, 503, NULL);
	else
		fin_exchange_respond(exchange, FIN_OPTS(fin_http_response, .headers = headers,
							.body = text, .body_len = len));
}

static void scrape(void *group, struct fin_exchange *exchange, const struct fin_http_head *head)
{
	const struct fin_metrics_opts *opts = FIN_OPTS(fin_metrics_opts, .wait_ns = LOOP_WAIT_NS);

	if (fin_metrics_collect(exchange->loop, group, opts, answer, exchange) < 0)
		fin_exchange_reply(exchange, 503, NULL);
}

int fin_http_route_metrics(struct fin_http_router *router, const char *prefix,
			   struct fin_group *group)
{
	return fin_http_route(router, "GET", prefix, scrape, group);
}
