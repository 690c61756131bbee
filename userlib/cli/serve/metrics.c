// SPDX-License-Identifier: MIT
/*
 * Serving metrics. A scrape runs on each worker in turn, so that nothing needs a lock, and then
 * returns to the main loop.
 */
#include <inttypes.h>

#include "cli/serve/serve.h"

struct scrape {
	struct fin_loop *home;
	struct fin_exchange *exchange;
	struct fin_metrics *pools;
	unsigned int visited;
	struct worker_counts counts;
	struct fin_loop_stats loops;
};

static void print_counter(FILE *out, const char *name, const char *help)
{
	fprintf(out, "# HELP finloop_%s %s\n# TYPE finloop_%s counter\n", name, help, name);
}

static void print_own(FILE *out, const struct scrape *scrape)
{
	print_counter(out, "http_responses_total", "Requests, by the class of their response.");
	fprintf(out, "finloop_http_responses_total{code=\"none\"} %" PRIu64 "\n",
		scrape->counts.responses[0]);
	for (int digit = 1; digit <= 5; digit++)
		fprintf(out, "finloop_http_responses_total{code=\"%dxx\"} %" PRIu64 "\n", digit,
			scrape->counts.responses[digit]);
	fprintf(out,
		"# HELP finloop_websockets WebSockets that are open.\n"
		"# TYPE finloop_websockets gauge\nfinloop_websockets %" PRIu64 "\n",
		scrape->counts.tunnels);
	print_counter(out, "log_failures_total", "Records that the access log has lost.");
	fprintf(out, "finloop_log_failures_total %" PRIu64 "\n", scrape->counts.log_failures);
	print_counter(out, "loop_iterations_total", "Iterations of the workers' loops.");
	fprintf(out, "finloop_loop_iterations_total %" PRIu64 "\n", scrape->loops.iterations);
	print_counter(out, "loop_busy_seconds_total", "Time in which the workers were busy.");
	fprintf(out, "finloop_loop_busy_seconds_total %.6f\n", (double)scrape->loops.busy_ns / 1e9);
}

static void answer(void *ctx)
{
	struct scrape *scrape = ctx;
	char *pools = NULL, *text = NULL;
	size_t len = 0;
	FILE *out = NULL;

	if (scrape->visited == config.workers && fin_metrics_text(scrape->pools, &pools) >= 0)
		out = open_memstream(&text, &len);
	if (out) {
		fputs(pools, out);
		print_own(out, scrape);
	}
	if (out && !fclose(out))
		fin_exchange_respond(
			scrape->exchange,
			FIN_OPTS(fin_http_response,
				 .headers = FIN_HEADERS(
					 { "Content-Type",
					   "text/plain; version=0.0.4; charset=utf-8" }),
				 .body = text, .body_len = len));
	else
		fin_exchange_reply(scrape->exchange, 503, NULL);
	free(pools);
	free(text);
	fin_metrics_free(scrape->pools);
	free(scrape);
}

static void visit(void *ctx)
{
	struct scrape *scrape = ctx;
	struct fin_loop_stats stats = { .size = sizeof(stats) };

	if (worker.client && !fin_is_closing(worker.client))
		fin_metrics_add(scrape->pools, fin_http_client_pool(worker.client), "proxy");
	for (size_t i = 0; i < ARRAY_SIZE(worker.counts.responses); i++)
		scrape->counts.responses[i] += worker.counts.responses[i];
	scrape->counts.log_failures += worker.counts.log_failures;
	scrape->counts.tunnels += worker.counts.tunnels;
	fin_loop_get_stats(worker.loop, &stats);
	scrape->loops.iterations += stats.iterations;
	scrape->loops.busy_ns += stats.busy_ns;
	if (++scrape->visited == config.workers ||
	    fin_group_post(group, scrape->visited, visit, scrape))
		fin_post(scrape->home, answer, scrape);
}

void scrape_serve(void *loop, struct fin_exchange *exchange, const struct fin_http_head *head)
{
	struct scrape *scrape;

	if (!path_after(head->target, "/metrics")) {
		fin_exchange_reply(exchange, 404, "The metrics are at /metrics\n");
		return;
	}
	scrape = calloc(1, sizeof(*scrape));
	if (!scrape) {
		fin_exchange_reply(exchange, 503, NULL);
		return;
	}
	scrape->home = loop;
	scrape->exchange = exchange;
	if (fin_metrics_new(&scrape->pools) || fin_group_post(group, 0, visit, scrape))
		answer(scrape);
}
