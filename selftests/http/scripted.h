/* SPDX-License-Identifier: GPL-2.0 */
/* The client's fixture: a client under each watcher, a backend that the test plays, and a frozen clock. */
#ifndef SELFTESTS_HTTP_SCRIPTED_H
#define SELFTESTS_HTTP_SCRIPTED_H

#include <netinet/tcp.h>

#include "fast_forward.h"
#include "private_port.h"
#include "wire.h"
#ifdef WITH_FINWATCH
#include "module.h"
#endif

#define OK "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"

static struct fin_http_client *client;
static struct fin_addr backend_addr;
static char url[64];
static int backend;
static struct answer answer;

static inline void reopen_client(struct fin_http_client_opts opts, struct fin_pool_opts pool)
{
	/* Tests close connections at once, and the pool would take that for a timeout. */
	pool.size = sizeof(pool);
	pool.flags |= FIN_POOL_NO_LEARNING;
	opts.size = sizeof(opts);
	opts.pool = &pool;
	fin_close(client);
	MUST(fin_http_client_new(loop, &client, &opts));
}

#define REOPEN_CLIENT(...) \
	reopen_client((struct fin_http_client_opts){ __VA_ARGS__ }, (struct fin_pool_opts){ 0 })
#define REOPEN_POOL(...) \
	reopen_client((struct fin_http_client_opts){ 0 }, (struct fin_pool_opts){ __VA_ARGS__ })

static inline void set_url(const char *start)
{
	snprintf(url, sizeof(url), "%s:%u/", start, fin_addr_port(&backend_addr));
}

FIXTURE(client){};

FIXTURE_VARIANT(client)
{
	const char *watcher;
};

FIXTURE_VARIANT_ADD(client, poll){ "poll" };
#ifdef WITH_FINWATCH
FIXTURE_VARIANT_ADD(client, finwatch){ "finwatch" };
#endif

FIXTURE_SETUP(client)
{
	setenv("FINLOOP_WATCHER", variant->watcher, 1);
	freeze_clock();
	rig_setup();
	backend = own(peer_listen(&backend_addr, private_address("127.0.0.1")));
	set_url("http://127.0.0.1");
	REOPEN_CLIENT(0);
}

FIXTURE_TEARDOWN(client)
{
	thaw_clock();
	rig_teardown();
}

static inline fin_op start_request(struct fin_http_request request)
{
	request.size = sizeof(request);
	request.url = request.url ?: url;
	answer = (struct answer){ 0 };
	return fin_http_send(client, &request, note_result, &answer);
}

#define START(...) start_request((struct fin_http_request){ __VA_ARGS__ })

/* The error of the request that was started last. */
static inline int await_answer(void)
{
	RUN_UNTIL(answer.calls);
	CHECK(answer.calls == 1);
	return answer.result.error;
}

static inline int backend_accept(void)
{
	POLL_UNTIL(is_readable(backend));
	return MUST(accept4(backend, NULL, NULL, SOCK_CLOEXEC));
}

/* Answer the request that has been started, on a new connection, which is returned. */
static inline int answer_with(const char *response)
{
	int fd = backend_accept();

	receive_head(fd);
	send_text(fd, response);
	return fd;
}

/* Leave one idle connection, and return its far end. */
static inline int make_idle(const char *response)
{
	int fd;

	MUST(START(0));
	fd = answer_with(response);
	MUST(await_answer());
	return fd;
}

static inline struct fin_pool_stats stats(void)
{
	struct fin_pool_stats result = { .size = sizeof(result) };

	fin_pool_get_stats(fin_http_client_pool(client), &result);
	return result;
}

#endif
