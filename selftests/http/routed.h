/* SPDX-License-Identifier: GPL-2.0 */
/* The handlers' fixture: a server with a router, a backend that the test plays, and a frozen clock. */
#ifndef SELFTESTS_HTTP_ROUTED_H
#define SELFTESTS_HTTP_ROUTED_H

#include <stdarg.h>

#include <finloop/http_handlers.h>

#include "served.h"

#define OK "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"

static struct fin_http_router *router;
static char backend_url[64], complaint[256];
static int backend;

static inline void note_complaint(void *ctx, const char *message)
{
	snprintf(complaint, sizeof(complaint), "%s", message);
}

static inline void reopen_router(struct fin_http_router_opts opts)
{
	opts.size = sizeof(opts);
	opts.on_error = note_complaint;
	MUST(fin_http_router_new(loop, &router, &opts));
	REOPEN_SERVER(.on_request = fin_http_dispatch, .ctx = router);
}

#define REOPEN_ROUTER(...) reopen_router((struct fin_http_router_opts){ __VA_ARGS__ })

static inline void set_up_router(void)
{
	struct fin_addr backend_addr;

	freeze_clock();
	rig_setup();
	backend = own(peer_listen(&backend_addr, private_address("127.0.0.1")));
	snprintf(backend_url, sizeof(backend_url), "http://127.0.0.1:%u",
		 fin_addr_port(&backend_addr));
	REOPEN_ROUTER(0);
}

FIXTURE(routed){};

FIXTURE_SETUP(routed)
{
	set_up_router();
}

FIXTURE_TEARDOWN(routed)
{
	thaw_clock();
	rig_teardown();
}

static inline int backend_accept(void)
{
	POLL_UNTIL(is_readable(backend));
	return own(MUST(accept4(backend, NULL, NULL, SOCK_CLOEXEC)));
}

/* The whole response to a request on a new connection. @line is its method and target. */
static inline __attribute__((format(printf, 2, 3))) const char *fetch(const char *line,
								      const char *headers, ...)
{
	int fd = dial_server(&addr);
	va_list args;

	dprintf(fd, "%s HTTP/1.1\r\nHost: a\r\nConnection: close\r\n", line);
	va_start(args, headers);
	vdprintf(fd, headers, args);
	va_end(args);
	dprintf(fd, "\r\n");
	receive_all(fd);
	close(fd);
	return received_text;
}

static inline const char *fetch_plainly(const char *line)
{
	return fetch(line, "%s", "");
}

static inline int status_of(const char *response)
{
	return (int)strtol(response + strlen("HTTP/1.1 "), NULL, 10);
}

static inline const char *body_of(const char *response)
{
	return strstr(response, "\r\n\r\n") + 4;
}

#endif
