// SPDX-License-Identifier: MIT
/* Embedding a loop in one of libuv's, and calling the program back in libuv's poll phase. */
#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "uv/host.h"

/* libuv's own flag, which hides a handle from uv_walk() and lets uv_loop_close() ignore it. */
#define HANDLE_INTERNAL 0x10

#define DEFAULT_POOL_SIZE 4
#define MAX_POOL_SIZE	  1024

/* The host of a loop in which embedding has failed. */
static struct host unusable;

/* libuv has no use for the user data of this handle of its own, and clears it with the loop. */
static void **host_slot(uv_loop_t *loop)
{
	return &loop->wq_async.data;
}

/* In a child of fork() the descriptor shows the parent's work. */
static void collect(struct host *host)
{
	host->is_collecting = true;
	if (fin_loop_run(host->loop, FIN_RUN_NOWAIT) == -FIN_EFORKED)
		host->uv->poll_stop(&host->poll);
	host->is_collecting = false;
}

/* Have libuv call on_readable() in its next poll phase. */
static void keep_readable(struct host *host)
{
	fin_hook_start(host->idle);
	host->is_kept_readable = true;
}

/* @req has its result, and is due to be called back. */
void host_finish(struct host *host, uv_fs_t *req)
{
	list_append(&host->finished, &state_of(req)->link);
	if (!host->is_collecting)
		keep_readable(host);
}

/* As in libuv, a request that one of these callbacks makes ends in a later iteration. */
static void call_back(struct host *host)
{
	struct list batch;

	list_init(&batch);
	list_append_all(&batch, &host->finished);
	host->inline_calls = 0;
	host->inline_bytes = 0;
	while (!list_empty(&batch)) {
		uv_fs_t *req = container_of((void *)list_pop(&batch), uv_fs_t, reserved);

		count_request(host, -1);
		req->cb(req);
	}
}

/* The callbacks run outside fin_loop_run(), since one of them may call uv_run() again. */
static void on_readable(uv_poll_t *poll, int status, int events)
{
	struct host *host = container_of(poll, struct host, poll);

	if (host->nr_jobs || !host->is_kept_readable)
		collect(host);
	call_back(host);
	if (!host->is_kept_readable || !list_empty(&host->finished))
		return;
	host->is_kept_readable = false;
	fin_hook_stop(host->idle);
	collect(host);
	if (!list_empty(&host->finished))
		keep_readable(host);
}

/* The program's limit on calls at a time holds for our workers too. */
static uint32_t pool_size(void)
{
	const char *text = getenv("UV_THREADPOOL_SIZE");
	unsigned long size = text ? strtoul(text, NULL, 10) : DEFAULT_POOL_SIZE;

	return min_size(size ?: 1, MAX_POOL_SIZE);
}

/* The call fails if the machine has more CPUs than the set can hold. */
static bool has_several_cpus(void)
{
	cpu_set_t cpus;

	return sched_getaffinity(0, sizeof(cpus), &cpus) || CPU_COUNT(&cpus) > 1;
}

/*
 * A write past RLIMIT_FSIZE raises a signal if its thread allows that. libuv's threads inherit their mask
 * from the caller, and ours block all.
 */
static void find_worker_signals(sigset_t *set)
{
	sigset_t blocked;

	pthread_sigmask(SIG_BLOCK, NULL, &blocked);
	sigemptyset(set);
	if (!sigismember(&blocked, SIGXFSZ))
		sigaddset(set, SIGXFSZ);
}

static void host_free(struct host *host)
{
	if (!host)
		return;
	fin_loop_close(host->loop);
	jobs_free_spares(host);
	free(host);
}

/* A program may run one libuv loop on different threads in turn. */
static int host_init(struct host *host, const struct libuv *uv, uv_loop_t *loop)
{
	uint32_t nr_workers = pool_size();
	uint32_t flags = FIN_LOOP_ANY_THREAD | FIN_LOOP_FIXED_RIGHTS;
	int err = fin_loop_new(&host->loop,
			       FIN_OPTS(fin_loop_opts, .flags = flags, .cpu_workers = nr_workers));
	int fd;

	err = err ?: fin_hook_new(host->loop, &host->idle, FIN_PHASE_IDLE, NULL, NULL);
	fd = err ?: fin_loop_fd(host->loop);
	err = fd < 0 ? fd : uv->poll_init(loop, &host->poll, fd);
	if (err)
		return err;
	/* A new loop is readable until it has run. */
	fin_loop_run(host->loop, FIN_RUN_NOWAIT);
	host->poll.flags |= HANDLE_INTERNAL;
	uv->unref((uv_handle_t *)&host->poll);
	uv->poll_start(&host->poll, UV_READABLE, on_readable);
	/* libuv adds it in the next uv_run(), and a program may sleep on uv_backend_fd() until then. */
	epoll_ctl(loop->backend_fd, EPOLL_CTL_ADD, fd,
		  &(struct epoll_event){ EPOLLIN, { .fd = fd } });
	host->has_workers = nr_workers > 1;
	host->has_several_cpus = has_several_cpus();
	find_worker_signals(&host->worker_signals);
	host->uv = uv;
	list_init(&host->finished);
	list_init(&host->spare_jobs);
	return 0;
}

/* Returns NULL if the loop has no host. */
static struct host *host_find(const struct libuv *uv, uv_loop_t *loop)
{
	return uv->is_known && *host_slot(loop) != &unusable ? *host_slot(loop) : NULL;
}

/* A program that has closed a standard descriptor expects its next open to get that number. */
static bool has_standard_fds(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
		if (fcntl(fd, F_GETFD) < 0)
			return false;
	}
	return true;
}

/* As host_find(), but tries once to create the host. The libuv must be a known one. */
struct host *host_get(const struct libuv *uv, uv_loop_t *loop)
{
	if (!*host_slot(loop) && has_standard_fds()) {
		struct host *host = calloc(1, sizeof(*host));

		if (!host || host_init(host, uv, loop)) {
			host_free(host);
			host = &unusable;
		}
		*host_slot(loop) = host;
	}
	return host_find(uv, loop);
}

int uv_loop_close(uv_loop_t *loop)
{
	const struct libuv *uv = CALLERS_LIBUV();
	struct host *host = host_find(uv, loop);
	int err = uv->loop_close(loop);

	if (!err)
		host_free(host);
	return err;
}

/* Some builds of libuv close the loop through the function above, and others directly. */
void uv_loop_delete(uv_loop_t *loop)
{
	const struct libuv *uv = CALLERS_LIBUV();
	struct host *host = host_find(uv, loop);

	if (host)
		*host_slot(loop) = NULL;
	uv->loop_delete(loop);
	host_free(host);
}
