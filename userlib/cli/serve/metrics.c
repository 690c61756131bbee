// SPDX-License-Identifier: MIT
/* The workers' own metrics, and the handler on the main loop that serves all of them. */
#include "cli/serve/serve.h"

/* A worker that takes longer counts as stalled. Prometheus gives up after 10 s by default. */
#define WORKER_WAIT_NS FIN_SEC(5)

int counts_start(void)
{
	static const char *const codes[] = { "none", "1xx", "2xx", "3xx", "4xx", "5xx" };
	struct worker_counts *counts = &worker.counts;
	int err = 0;

	for (size_t i = 0; !err && i < ARRAY_SIZE(codes); i++)
		err = fin_metrics_counter(worker.loop, &counts->responses[i],
					  "finloop_http_responses_total",
					  "Requests, by the class of their response.",
					  FIN_LABELS({ "code", codes[i] }));
	if (!err)
		err = fin_metrics_gauge(worker.loop, &counts->tunnels, "finloop_websockets",
					"WebSockets that are open.", NULL);
	if (err)
		return err;
	return fin_metrics_counter(worker.loop, &counts->log_failures, "finloop_log_failures_total",
				   "Records that the access log has lost.", NULL);
}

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

void scrape_serve(void *loop, struct fin_exchange *exchange, const struct fin_http_head *head)
{
	const struct fin_metrics_opts *opts = FIN_OPTS(fin_metrics_opts, .wait_ns = WORKER_WAIT_NS);

	if (!path_after(head->target, "/metrics"))
		fin_exchange_reply(exchange, 404, "The metrics are at /metrics\n");
	else if (fin_metrics_collect(loop, group, opts, answer, exchange) < 0)
		fin_exchange_reply(exchange, 503, NULL);
}
