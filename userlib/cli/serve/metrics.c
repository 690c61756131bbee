// SPDX-License-Identifier: MIT
/* The workers' own metrics, and the server on the main loop that serves all of them. */
#include "cli/serve/serve.h"

int counts_start(void)
{
	static const char *const codes[] = { "none", "1xx", "2xx", "3xx", "4xx", "5xx" };
	struct worker_counts *counts = &worker.counts;
	struct fin_gauge *websockets;
	int err = 0;

	for (size_t i = 0; !err && i < ARRAY_SIZE(codes); i++)
		err = fin_metrics_counter(worker.loop, &counts->responses[i],
					  "finloop_http_responses_total",
					  "Requests, by the class of their response.",
					  FIN_LABELS({ "code", codes[i] }));
	/* The proxy keeps this gauge, and a server without one shows it too. */
	if (!err)
		err = fin_metrics_gauge(worker.loop, &websockets, "finloop_websockets",
					"WebSockets that are open.", NULL);
	if (err)
		return err;
	return fin_metrics_counter(worker.loop, &counts->log_failures, "finloop_log_failures_total",
				   "Records that the access log has lost.", NULL);
}

static void point_to_metrics(void *unused, struct fin_exchange *exchange,
			     const struct fin_http_head *head)
{
	fin_exchange_reply(exchange, 404, "The metrics are at /metrics\n");
}

/* Call this once the workers have started. */
int scrape_server_start(struct fin_loop *loop, struct fin_http_server **server)
{
	struct fin_http_router *router;
	int err = fin_http_router_new(loop, &router, NULL);

	if (err)
		return err;
	err = fin_http_route_metrics(router, "/metrics", group);
	err = err ?: fin_http_route(router, NULL, "/", point_to_metrics, NULL);
	err = err   ?:
		      fin_http_server_new(loop, server,
					  FIN_OPTS(fin_http_server_opts,
						   .on_request = fin_http_dispatch, .ctx = router,
						   .max_connections = MAX_SCRAPERS));
	return err ?: sockets_give_metrics(*server);
}
