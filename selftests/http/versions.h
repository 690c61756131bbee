/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Fixtures whose tests run on both versions of HTTP. A test speaks the text of HTTP/1.1 in any case, and
 * translator.h stands between it and the library where that is to see HTTP/2. A test of what only HTTP/1
 * has takes the fixture "server" or "routed".
 */
#ifndef SELFTESTS_HTTP_VERSIONS_H
#define SELFTESTS_HTTP_VERSIONS_H

#include "routed.h"
#include "translator.h"

/* The version that the test's clients speak, and that its backend does. */
static int front_version, back_version;

static inline void set_up_versions(void (*set_up)(void), int front, int back)
{
	struct fin_addr backend_addr = { .len = sizeof(backend_addr.in) };

	front_version = front;
	back_version = back;
	set_up();
	if (front == 2 || back == 2)
		translator_start();
	if (front == 2)
		dial_server = connect_translated;
	if (back == 2) {
		MUST(getsockname(backend, &backend_addr.sa, &backend_addr.len));
		translate_for_backend(&backend_addr);
		snprintf(backend_url, sizeof(backend_url), "h2c://127.0.0.1:%u",
			 fin_addr_port(&backend_addr));
	}
}

static inline void tear_down_versions(void)
{
	if (loop)
		fin_close(translator.poller);
	translator_stop();
	thaw_clock();
	rig_teardown();
}

#define VERSIONS_FIXTURE(name, set_up)                                  \
	FIXTURE(name){};                                                \
	FIXTURE_VARIANT(name)                                           \
	{                                                               \
		int front, back;                                        \
	};                                                              \
	FIXTURE_SETUP(name)                                             \
	{                                                               \
		set_up_versions(set_up, variant->front, variant->back); \
	}                                                               \
	FIXTURE_TEARDOWN(name)                                          \
	{                                                               \
		tear_down_versions();                                   \
	}                                                               \
	struct swallow_semicolon

/* As "server". */
VERSIONS_FIXTURE(exchange, set_up_server);
FIXTURE_VARIANT_ADD(exchange, http1){ 1, 1 };
FIXTURE_VARIANT_ADD(exchange, http2){ 2, 1 };

/* As "routed". */
VERSIONS_FIXTURE(handler, set_up_router);
FIXTURE_VARIANT_ADD(handler, http1){ 1, 1 };
FIXTURE_VARIANT_ADD(handler, http2){ 2, 1 };

/* The same, with either version on either side. */
VERSIONS_FIXTURE(proxy, set_up_router);
FIXTURE_VARIANT_ADD(proxy, http1_to_http1){ 1, 1 };
FIXTURE_VARIANT_ADD(proxy, http2_to_http1){ 2, 1 };
FIXTURE_VARIANT_ADD(proxy, http1_to_http2){ 1, 2 };
FIXTURE_VARIANT_ADD(proxy, http2_to_http2){ 2, 2 };

#endif
