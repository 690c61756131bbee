// SPDX-License-Identifier: GPL-2.0
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cached_lookup.h"
#include "preload.h"
#include "uv/order.h"

uv_loop_t loop;
int file, nr_done;
char bytes[16];
uv_buf_t buf = { bytes, sizeof(bytes) };

static struct preload_counters *counters;
static int fds_at_start, nr_held_threads, nr_held_workers;
static uv_sem_t gate;

void write_file(const char *path, const char *text)
{
	const struct timespec times[] = { { .tv_sec = time(NULL) + 3600 },
					  { .tv_nsec = UTIME_OMIT } };

	file_write(path, text, strlen(text));
	MUST(utimensat(AT_FDCWD, path, times, 0));
}

void make_unrelated_file(const char *path)
{
	for (int n = 0;; n++) {
		char aside[16];
		bool collides;
		int fd;

		write_file(path, "");
		fd = MUST(open(path, O_RDONLY));
		collides = index_of_regular_file(fd) == index_of_regular_file(file);
		close(fd);
		if (!collides)
			return;
		/* If it were removed, the next file would get the same inode. */
		snprintf(aside, sizeof(aside), "aside%d", n);
		MUST(rename(path, aside));
	}
}

void preload_set_up(void)
{
	char path[32];

	scratch_enter();
	file = MUST(memfd_create("counters", MFD_ALLOW_SEALING));
	MUST(ftruncate(file, sizeof(*counters)));
	MUST(fcntl(file, F_ADD_SEALS, COUNTERS_SEALS));
	counters = mmap(NULL, sizeof(*counters), PROT_READ, MAP_SHARED, file, 0);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
	setenv(COUNTERS_VARIABLE, path, 1);
	setenv("UV_THREADPOOL_SIZE", "4", 1);
	write_file("file", "contents");
	file = MUST(open("file", O_RDWR));

	/* libuv's first loop opens descriptors that it keeps. */
	MUST(uv_loop_init(&loop));
	MUST(uv_loop_close(&loop));
	fds_at_start = count_fds();
	MUST(uv_loop_init(&loop));
}

void preload_tear_down(void)
{
	MUST(uv_loop_close(&loop));
	CHECK(count_fds() == fds_at_start);
	scratch_remove();
}

void done(uv_fs_t *req)
{
	req->data = (void *)(intptr_t)++nr_done;
}

void clean_up(uv_fs_t *req)
{
	done(req);
	uv_fs_req_cleanup(req);
}

void close_result(uv_fs_t *req)
{
	close(MUST(req->result));
	uv_fs_req_cleanup(req);
}

void run_until(int count)
{
	while (nr_done < count)
		uv_run(&loop, UV_RUN_ONCE);
}

uint64_t calls_by(enum preload_way way)
{
	return counters->calls[way];
}

uint64_t bypassed(void)
{
	return calls_by(WAY_INLINE) + calls_by(WAY_WORKER);
}

static void wait_at_gate(uv_work_t *work)
{
	uv_sem_wait(&gate);
}

void fill_libuvs_pool(void)
{
	static uv_work_t works[POOL_SIZE];

	MUST(uv_sem_init(&gate, 0));
	while (nr_held_threads < POOL_SIZE)
		MUST(uv_queue_work(&loop, &works[nr_held_threads++], wait_at_gate, NULL));
}

void free_libuv_thread(void)
{
	nr_held_threads--;
	uv_sem_post(&gate);
}

static int count_waiting_opens(void)
{
	char text[256];
	int count = 0;
	glob_t threads;

	CHECK(!glob("/proc/self/task/*/syscall", 0, NULL, &threads));
	for (size_t i = 0; i < threads.gl_pathc; i++) {
		MUST(file_read(threads.gl_pathv[i], text, sizeof(text)));
		count += text[0] != 'r' && strtol(text, NULL, 10) == SYS_openat;
	}
	globfree(&threads);
	return count;
}

void await_waiting_opens(int count)
{
	uint64_t deadline_ns = fin_now() + WAIT_LIMIT_NS;

	while (count_waiting_opens() < count)
		CHECK(fin_now() < deadline_ns);
}

static const char *const fifos[POOL_SIZE] = { "fifo0", "fifo1", "fifo2", "fifo3" };

/* Each waits for a writer of its FIFO. */
void fill_finloops_pool(void)
{
	static uv_fs_t opens[POOL_SIZE];

	for (int i = 0; i < POOL_SIZE; i++) {
		MUST(mkfifo(fifos[i], 0600));
		MUST(uv_fs_open(&loop, &opens[i], fifos[i], O_RDONLY, 0, close_result));
	}
	nr_held_workers = POOL_SIZE;
	await_waiting_opens(POOL_SIZE);
}

void free_worker(void)
{
	close(MUST(open(fifos[--nr_held_workers], O_WRONLY)));
}

void drain_pools(void)
{
	while (nr_held_threads)
		free_libuv_thread();
	while (nr_held_workers)
		free_worker();
	uv_run(&loop, UV_RUN_DEFAULT);
}
