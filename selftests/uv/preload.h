/* SPDX-License-Identifier: GPL-2.0 */
/* For tests that are libuv programs, with the preload linked in ahead of libuv. */
#ifndef SELFTESTS_UV_PRELOAD_H
#define SELFTESTS_UV_PRELOAD_H

#include <uv.h>

#include "support.h"
#include "uv/counters.h"

#define POOL_SIZE 4

extern uv_loop_t loop;
extern int file; /* It is "file", open for reading and writing, and holds "contents". */
extern int nr_done;
extern char bytes[16];
extern uv_buf_t buf; /* It describes those bytes. */

void preload_set_up(void);
void preload_tear_down(void);

/* A read of such a file leaves its access time alone, and so can be inline. */
void write_file(const char *path, const char *text);
/* Inodes share their claims by hash. This makes an empty file whose hash is not that of "file". */
void make_unrelated_file(const char *path);

/* Callbacks. req->data becomes the request's place among those that have ended, from 1. */
void done(uv_fs_t *req);
void clean_up(uv_fs_t *req);
/* This one is for an open, and is not counted. */
void close_result(uv_fs_t *req);
void run_until(int count);

uint64_t calls_by(enum preload_way way);
uint64_t bypassed(void);

/*
 * The threads of a pool that has been filled wait until they are freed. If only one is, it takes all
 * that is queued in order.
 */
void fill_libuvs_pool(void);
void free_libuv_thread(void);
void fill_finloops_pool(void);
void free_worker(void);
/* Free the rest of both, and run the loop to its end. */
void drain_pools(void);
/* Wait until this many threads are in open(). */
void await_waiting_opens(int count);

#endif
