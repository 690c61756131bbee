/* SPDX-License-Identifier: GPL-2.0 */
/* What the manual's fragments of code take for granted. */
#ifndef SELFTESTS_FRAGMENT_H
#define SELFTESTS_FRAGMENT_H

#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>

#include <finloop/finloop.h>
#include <finloop/http_client.h>
#include <finloop/http_handlers.h>

struct fin_loop *loop;
struct fin_stream *stream;
struct fin_pool *pool;
struct fin_route *route;
struct fin_metrics *metrics;
struct fin_log *journal;
struct fin_http_client *client;
struct fin_exchange *exchange;
fin_result_cb on_read, on_opened, on_published, on_locked;
fin_stream_cb on_stream;
fin_http_cb on_result;
void *ctx;
char buf[1], line[1], json[1], *text;
ssize_t len, offset;
int fd, objects, err;
struct {
	int fd;
	char *name;
} * upload;

#endif
