// SPDX-License-Identifier: MIT
/* hello [ADDRESS:PORT] - an HTTP server that greets, and returns whatever is posted to it. */
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include <finloop/finloop.h>
#include <finloop/http_server.h>

static void on_body(void *exchange, const char *body, ssize_t len)
{
	if (len < 0)
		fin_exchange_abort(exchange);
	else
		fin_exchange_respond(exchange,
				     FIN_OPTS(fin_http_response, .body = body, .body_len = len));
}

static void on_request(void *ctx, struct fin_exchange *exchange, const struct fin_http_head *head)
{
	if (strcmp(head->method, "POST") != 0)
		fin_exchange_reply(exchange, 200, "Hello, world\n");
	else if (fin_exchange_read_all(exchange, on_body, exchange))
		fin_exchange_abort(exchange);
}

static void on_signal(void *server, int signo)
{
	fin_http_server_drain(server, NULL, NULL);
}

int main(int argc, char **argv)
{
	const char *where = argc > 1 ? argv[1] : "127.0.0.1:8080";
	struct fin_http_server_opts opts = { .size = sizeof(opts), .on_request = on_request };
	char text[FIN_ADDR_TEXT_MAX];
	struct fin_http_server *server;
	struct fin_loop *loop = NULL;
	struct fin_signal *signal;
	struct fin_addr addr;
	int err;

	err = fin_addr_parse(&addr, where);
	if (err)
		goto out;
	err = fin_loop_new(&loop, NULL);
	if (err)
		goto out;
	err = fin_http_listen(loop, &server, &addr, &opts);
	if (err)
		goto out;
	err = fin_signal_new(loop, &signal, SIGTERM, on_signal, server);
	if (err)
		goto out;
	fin_on_close(server, fin_close, signal);
	fin_http_server_addr(server, &addr);
	printf("listening on http://%s\n", fin_addr_format(&addr, text));
	fflush(stdout);
	fin_loop_run(loop, FIN_RUN_DEFAULT);
out:
	if (err)
		fprintf(stderr, "hello: %s: %s\n", where, fin_strerror(err));
	fin_loop_close(loop);
	return err != 0;
}
