// SPDX-License-Identifier: GPL-2.0
/* A libuv program sees no difference. This one has the preload linked in, ahead of libuv. */
#include <dlfcn.h>
#include <glob.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <uv.h>

#include <kselftest_harness.h>

#include "cached_lookup.h"
#include "support.h"
#include "uv/counters.h"
#include "uv/order.h"

#define POOL_SIZE 4

/* libuv's own function, which the preload has no part in. */
#define PLAIN(name) ((__typeof__(&(name)))dlsym(dlopen("libuv.so.1", RTLD_LAZY), #name))

static struct preload_counters *counters;
static uv_loop_t loop;
static int fds_at_start, file, nr_done;
static char bytes[16];
static uv_buf_t buf = { bytes, sizeof(bytes) };

static void write_file(const char *path, const char *text)
{
	const struct timespec times[] = { { .tv_sec = time(NULL) + 3600 },
					  { .tv_nsec = UTIME_OMIT } };

	file_write(path, text, strlen(text));
	MUST(utimensat(AT_FDCWD, path, times, 0));
}

/* Inodes share their claims by hash. This makes an empty file whose hash is not that of "file". */
static void make_unrelated_file(const char *path)
{
	for (int n = 0;; n++) {
		char aside[16];
		bool collides;
		int fd;

		write_file(path, "");
		fd = MUST(open(path, O_RDONLY));
		collides = claim_write(fd).inode == claim_write(file).inode;
		close(fd);
		if (!collides)
			return;
		/* If it were removed, the next file would get the same inode. */
		snprintf(aside, sizeof(aside), "aside%d", n);
		MUST(rename(path, aside));
	}
}

FIXTURE(preload){};

FIXTURE_SETUP(preload)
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

FIXTURE_TEARDOWN(preload)
{
	MUST(uv_loop_close(&loop));
	CHECK(count_fds() == fds_at_start);
	scratch_remove();
}

/* req->data becomes the request's place among those that have ended, from 1. */
static void done(uv_fs_t *req)
{
	req->data = (void *)(intptr_t)++nr_done;
}

static void clean_up(uv_fs_t *req)
{
	done(req);
	uv_fs_req_cleanup(req);
}

static void run_until(int count)
{
	while (nr_done < count)
		uv_run(&loop, UV_RUN_ONCE);
}

static uint64_t calls_by(enum preload_way way)
{
	return counters->calls[way];
}

static uint64_t bypassed(void)
{
	return calls_by(WAY_INLINE) + calls_by(WAY_WORKER);
}

static uv_sem_t gate;

static void wait_at_gate(uv_work_t *work)
{
	uv_sem_wait(&gate);
}

static void fill_libuvs_pool(void)
{
	static uv_work_t works[POOL_SIZE];

	MUST(uv_sem_init(&gate, 0));
	for (int i = 0; i < POOL_SIZE; i++)
		MUST(uv_queue_work(&loop, &works[i], wait_at_gate, NULL));
}

/* One thread takes all that is queued, in order, before the others go on. */
static void drain_libuvs_pool(int count)
{
	uv_sem_post(&gate);
	run_until(count);
	for (int i = 1; i < POOL_SIZE; i++)
		uv_sem_post(&gate);
	uv_run(&loop, UV_RUN_DEFAULT);
}

static void close_result(uv_fs_t *req)
{
	close(MUST(req->result));
	uv_fs_req_cleanup(req);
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

/* They wait for a writer of "fifo". */
static void fill_finloops_pool(void)
{
	static uv_fs_t opens[POOL_SIZE];
	uint64_t deadline_ns = fin_now() + WAIT_LIMIT_NS;

	MUST(mkfifo("fifo", 0600));
	for (int i = 0; i < POOL_SIZE; i++)
		MUST(uv_fs_open(&loop, &opens[i], "fifo", O_RDONLY, 0, close_result));
	while (count_waiting_opens() < POOL_SIZE)
		CHECK(fin_now() < deadline_ns);
}

static void drain_finloops_pool(void)
{
	int writer = MUST(open("fifo", O_WRONLY));

	uv_run(&loop, UV_RUN_DEFAULT);
	close(writer);
}

static bool same_text(const char *a, const char *b)
{
	return a && b ? !strcmp(a, b) : a == b;
}

/* Compare the fields that the two have at their callbacks, and clean both up. */
static void check_same(uv_fs_t *ours, uv_fs_t *plain)
{
	CHECK(ours->type == plain->type && ours->fs_type == plain->fs_type);
	CHECK(ours->loop == &loop && ours->cb == done && same_text(ours->path, plain->path));
	CHECK((ours->ptr == &ours->statbuf) == (plain->ptr == &plain->statbuf));
	if (ours->fs_type == UV_FS_OPEN && ours->result >= 0) {
		CHECK(fcntl(ours->result, F_GETFL) == fcntl(plain->result, F_GETFL));
		CHECK(fcntl(ours->result, F_GETFD) == fcntl(plain->result, F_GETFD));
		close(ours->result);
		close(plain->result);
	} else {
		CHECK(ours->result == plain->result);
	}
	if (ours->ptr == &ours->statbuf)
		CHECK(!memcmp(&ours->statbuf, &plain->statbuf, sizeof(uv_stat_t)));
	else
		CHECK(same_text(ours->ptr, plain->ptr));
	CHECK(uv_cancel((uv_req_t *)ours) == uv_cancel((uv_req_t *)plain));
	uv_fs_req_cleanup(ours);
	uv_fs_req_cleanup(plain);
}

#define COMPARE(name, ...)                                                      \
	do {                                                                    \
		uv_fs_t ours, plain;                                            \
		int before = nr_done;                                           \
                                                                                \
		memset(&ours, 0xa5, sizeof(ours));                              \
		MUST(name(&loop, &ours, __VA_ARGS__, done));                    \
		CHECK(nr_done == before && uv_loop_alive(&loop));               \
		CHECK(!uv_run(&loop, UV_RUN_DEFAULT) && nr_done == before + 1); \
		MUST(PLAIN(name)(&loop, &plain, __VA_ARGS__, done));            \
		uv_run(&loop, UV_RUN_DEFAULT);                                  \
		check_same(&ours, &plain);                                      \
	} while (0)

static void compare_calls(void)
{
	static const char *const paths[] = { "file",   "link", "missing",  "",
					     "file/x", ".",    "/dev/null" };
	const struct timespec times[] = { { .tv_sec = time(NULL) + 3600 },
					  { .tv_nsec = UTIME_OMIT } };
	const int fds[] = { file, -1, AT_FDCWD, 1000, open(".", O_RDONLY), open("file", O_WRONLY) };

	MUST(symlink("file", "link"));
	MUST(utimensat(AT_FDCWD, "link", times, AT_SYMLINK_NOFOLLOW));
	for (size_t i = 0; i < ARRAY_SIZE(paths); i++) {
		COMPARE(uv_fs_stat, paths[i]);
		COMPARE(uv_fs_lstat, paths[i]);
		COMPARE(uv_fs_access, paths[i], X_OK);
		COMPARE(uv_fs_readlink, paths[i]);
		COMPARE(uv_fs_open, paths[i], O_RDONLY, 0);
		COMPARE(uv_fs_open, paths[i], O_RDWR, 0);
	}
	for (size_t i = 0; i < ARRAY_SIZE(fds); i++) {
		COMPARE(uv_fs_fstat, fds[i]);
		COMPARE(uv_fs_read, fds[i], &buf, 1, 2);
		COMPARE(uv_fs_read, fds[i], &buf, 1, 100);
		COMPARE(uv_fs_read, fds[i], (&(uv_buf_t){ bytes, 0 }), 1, 0);
		COMPARE(uv_fs_fsync, fds[i]);
	}
	COMPARE(uv_fs_close, 1000);
	close(fds[4]);
	close(fds[5]);
}

TEST_F(preload, requests_end_with_the_fields_that_libuv_gives_them)
{
	compare_calls();
	EXPECT_GT((uint64_t)counters->calls[WAY_INLINE], 0);
	EXPECT_GT((uint64_t)counters->calls[WAY_WORKER], 0);
	EXPECT_GT((uint64_t)counters->calls[WAY_LIBUV], 0);
}

TEST_F(preload, libuv_refuses_the_same_arguments)
{
	uv_fs_t req;

	EXPECT_EQ(UV_EINVAL, uv_fs_stat(&loop, NULL, "file", done));
	EXPECT_EQ(UV_EINVAL, uv_fs_unlink(&loop, NULL, "file", done));
	EXPECT_EQ(UV_EINVAL, uv_fs_read(&loop, &req, file, NULL, 1, 0, done));
	EXPECT_EQ(UV_EINVAL, uv_fs_write(&loop, &req, file, &buf, 0, 0, done));
	EXPECT_TRUE(req.cb == done);
	EXPECT_FALSE(uv_loop_alive(&loop));
}

/* A block of this allocator does not start where malloc()'s does, so a mix-up is fatal. */
#define SHIFT 64

static void *shifted_realloc(void *block, size_t size)
{
	char *whole = realloc(block ? (char *)block - SHIFT : NULL, SHIFT + size);

	return whole + SHIFT;
}

static void *shifted_malloc(size_t size)
{
	return shifted_realloc(NULL, size);
}

static void *shifted_calloc(size_t count, size_t size)
{
	return memset(shifted_malloc(count * size), 0, count * size);
}

static void shifted_free(void *block)
{
	free(block ? (char *)block - SHIFT : NULL);
}

TEST_F(preload, a_replaced_allocator_gets_back_only_its_own_blocks)
{
	MUST(uv_loop_close(&loop));
	MUST(uv_replace_allocator(shifted_malloc, shifted_realloc, shifted_calloc, shifted_free));
	MUST(uv_loop_init(&loop));
	compare_calls();
	EXPECT_GT(bypassed(), 0);
}

static void count_handle(uv_handle_t *handle, void *count)
{
	++*(int *)count;
}

TEST_F(preload, a_walk_finds_no_handle_and_a_request_keeps_the_loop_open)
{
	int handles = 0;
	uv_fs_t req;

	MUST(uv_fs_stat(&loop, &req, "file", clean_up));
	uv_walk(&loop, count_handle, &handles);
	EXPECT_EQ(0, handles);
	EXPECT_EQ(UV_EBUSY, uv_loop_close(&loop));
	EXPECT_EQ(0, uv_run(&loop, UV_RUN_DEFAULT));
	EXPECT_EQ(1, bypassed());
}

TEST_F(preload, an_idle_loop_sleeps)
{
	uv_fs_t req;

	for (int on_worker = 0; on_worker < 2; on_worker++) {
		MUST(uv_fs_stat(&loop, &req, on_worker ? "/proc/version" : "file", clean_up));
		uv_run(&loop, UV_RUN_DEFAULT);
		for (int n = 0; is_readable(uv_backend_fd(&loop)); n++) {
			ASSERT_LT(n, 3);
			loop.active_reqs.count++;
			uv_run(&loop, UV_RUN_NOWAIT);
			loop.active_reqs.count--;
		}
	}
}

TEST_F(preload, deleting_a_loop_closes_the_preloads_descriptors)
{
	uv_loop_t *other = uv_loop_new();
	uv_fs_t req;

	MUST(uv_fs_stat(other, &req, "file", clean_up));
	uv_run(other, UV_RUN_DEFAULT);
	uv_loop_delete(other);
	EXPECT_EQ(1, bypassed());
}

TEST_F(preload, reads_do_not_wait_for_work_that_fills_libuvs_pool)
{
	int slow = MUST(open("/proc/version", O_RDONLY));
	uv_fs_t reqs[2];

	fill_libuvs_pool();
	MUST(uv_fs_read(&loop, &reqs[0], slow, &buf, 1, 0, clean_up));
	MUST(uv_fs_stat(&loop, &reqs[1], "file", clean_up));
	run_until(2);
	EXPECT_EQ(sizeof(bytes), reqs[0].result);
	drain_libuvs_pool(2);
	close(slow);
}

TEST_F(preload, calls_on_a_file_follow_a_write_to_it_and_others_do_not)
{
	int same = MUST(open("file", O_RDONLY));
	uv_fs_t write, read, stat, fstat, other;

	make_unrelated_file("other");
	fill_libuvs_pool();
	MUST(uv_fs_write(&loop, &write, file, &(uv_buf_t){ "new and longer", 14 }, 1, 0, clean_up));
	MUST(uv_fs_read(&loop, &read, same, &buf, 1, 0, clean_up));
	MUST(uv_fs_stat(&loop, &stat, "file", clean_up));
	MUST(uv_fs_fstat(&loop, &fstat, same, clean_up));
	MUST(uv_fs_stat(&loop, &other, "other", clean_up));
	run_until(1);
	EXPECT_EQ(1, (intptr_t)other.data);
	drain_libuvs_pool(5);
	EXPECT_STREQ("new and longer", bytes);
	EXPECT_EQ(14, stat.statbuf.st_size);
	EXPECT_EQ(14, fstat.statbuf.st_size);
	close(same);
}

TEST_F(preload, calls_follow_overlapping_writes_to_the_file_that_the_descriptor_has_now)
{
	int rotated = MUST(open("rotated", O_WRONLY | O_CREAT, 0600));
	uv_fs_t first, second, refused, stat, other;

	make_unrelated_file("other");
	fill_libuvs_pool();
	MUST(uv_fs_write(&loop, &first, file, &buf, 1, 0, clean_up));
	MUST(dup2(rotated, file));
	MUST(uv_fs_write(&loop, &second, file, &buf, 1, sizeof(bytes), clean_up));
	EXPECT_EQ(UV_EINVAL, uv_fs_write(&loop, &refused, file, &buf, 0, 0, clean_up));
	MUST(uv_fs_stat(&loop, &stat, "rotated", clean_up));
	MUST(uv_fs_stat(&loop, &other, "other", clean_up));
	EXPECT_EQ(1, bypassed());
	drain_libuvs_pool(4);
	EXPECT_EQ(2 * sizeof(bytes), stat.statbuf.st_size);

	MUST(uv_fs_stat(&loop, &stat, "rotated", clean_up));
	run_until(5);
	EXPECT_EQ(2, bypassed());
	close(rotated);
}

static void stat_in_a_burst(void)
{
	uv_fs_t reqs[20];

	for (int i = 0; i < 20; i++)
		MUST(uv_fs_fstat(&loop, &reqs[i], file, clean_up));
	run_until(20);
	for (int i = 0; i < 20; i++)
		CHECK(reqs[i].statbuf.st_size == strlen("contents"));
}

TEST_F(preload, the_rest_of_a_burst_goes_to_workers)
{
	cpu_set_t cpus;

	MUST(sched_getaffinity(0, sizeof(cpus), &cpus));
	if (CPU_COUNT(&cpus) < 2)
		SKIP(return, "needs two CPUs");
	stat_in_a_burst();
	EXPECT_EQ(8, calls_by(WAY_INLINE));
	EXPECT_EQ(12, calls_by(WAY_WORKER));
}

TEST_F(preload, a_write_does_not_put_the_rest_of_a_burst_behind_libuvs_work)
{
	uv_fs_t reqs[20], write;
	int log;

	make_unrelated_file("log");
	log = MUST(open("log", O_WRONLY));
	fill_finloops_pool();
	fill_libuvs_pool();
	for (int i = 0; i < 20; i++)
		MUST(uv_fs_fstat(&loop, &reqs[i], file, clean_up));
	MUST(uv_fs_write(&loop, &write, log, &buf, 1, 0, clean_up));
	EXPECT_EQ(20, calls_by(WAY_INLINE));
	for (int i = 0; i < POOL_SIZE; i++)
		uv_sem_post(&gate);
	run_until(21);
	EXPECT_EQ(strlen("contents"), reqs[19].statbuf.st_size);
	drain_finloops_pool();
	close(log);
}

TEST_F(preload, on_one_cpu_a_burst_stays_inline)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(sched_getcpu(), &cpus);
	MUST(sched_setaffinity(0, sizeof(cpus), &cpus));
	stat_in_a_burst();
	EXPECT_EQ(20, calls_by(WAY_INLINE));
}

TEST_F(preload, calls_follow_a_change_that_another_loop_made)
{
	uv_fs_t rename, access;
	uv_loop_t other;

	MUST(uv_loop_init(&other));
	fill_libuvs_pool();
	MUST(uv_fs_rename(&other, &rename, "file", "renamed", clean_up));
	MUST(uv_fs_access(&loop, &access, "renamed", F_OK, clean_up));
	drain_libuvs_pool(1);
	EXPECT_EQ(0, access.result);
	uv_run(&other, UV_RUN_DEFAULT);
	MUST(uv_loop_close(&other));

	MUST(uv_fs_access(&loop, &access, "renamed", F_OK, clean_up));
	uv_run(&loop, UV_RUN_DEFAULT);
	EXPECT_EQ(1, bypassed());
}

TEST_F(preload, a_close_and_a_read_at_the_position_follow_a_read_that_libuv_has)
{
	uv_buf_t halves[] = { { bytes, 1 }, { bytes + 1, 1 } };
	int fd = MUST(open("file", O_RDONLY));
	uv_fs_t first, second, closing;

	fill_libuvs_pool();
	MUST(uv_fs_read(&loop, &first, fd, halves, 2, -1, clean_up));
	MUST(uv_fs_read(&loop, &second, fd, &(uv_buf_t){ bytes + 2, 6 }, 1, -1, clean_up));
	MUST(uv_fs_close(&loop, &closing, fd, clean_up));
	drain_libuvs_pool(3);
	EXPECT_STREQ("contents", bytes);
	EXPECT_EQ(0, closing.result);
}

TEST_F(preload, a_change_does_not_overtake_a_call_that_waits_for_a_worker)
{
	uv_fs_t open, rmdir;

	MUST(mkdir("directory", 0700));
	fill_finloops_pool();
	fill_libuvs_pool();
	MUST(uv_fs_open(&loop, &open, "directory", O_RDONLY, 0, clean_up));
	MUST(uv_fs_rmdir(&loop, &rmdir, "directory", clean_up));
	uv_sem_post(&gate);
	run_until(2);
	EXPECT_EQ(0, close(open.result));
	EXPECT_EQ(0, rmdir.result);
	for (int i = 1; i < POOL_SIZE; i++)
		uv_sem_post(&gate);
	drain_finloops_pool();
}

TEST_F(preload, only_a_call_that_has_not_started_can_be_cancelled)
{
	uv_fs_t ran, queued;

	fill_finloops_pool();
	fill_libuvs_pool();
	MUST(uv_fs_fstat(&loop, &ran, file, clean_up));
	MUST(uv_fs_stat(&loop, &queued, "/proc/version", clean_up));
	EXPECT_EQ(UV_EBUSY, uv_cancel((uv_req_t *)&ran));
	EXPECT_EQ(0, uv_cancel((uv_req_t *)&queued));
	run_until(2);
	EXPECT_EQ(0, ran.result);
	EXPECT_EQ(UV_ECANCELED, queued.result);
	for (int i = 0; i < POOL_SIZE; i++)
		uv_sem_post(&gate);
	drain_finloops_pool();
}

TEST_F(preload, a_call_starts_although_the_loop_is_not_running)
{
	uv_fs_t req;
	int writer;

	MUST(mkfifo("fifo", 0600));
	MUST(uv_fs_open(&loop, &req, "fifo", O_RDONLY, 0, close_result));
	writer = open("fifo", O_WRONLY);
	EXPECT_EQ(0, close(writer));
	uv_run(&loop, UV_RUN_DEFAULT);
}

static void never(uv_timer_t *timer)
{
	abort();
}

/* A program that runs libuv inside another loop sleeps on libuv's descriptor between runs. */
TEST_F(preload, the_first_call_wakes_a_program_that_sleeps_on_the_backend)
{
	uv_timer_t timer;
	uv_fs_t req;

	MUST(uv_timer_init(&loop, &timer));
	MUST(uv_timer_start(&timer, never, 3600000, 0));
	uv_run(&loop, UV_RUN_NOWAIT);
	MUST(uv_fs_stat(&loop, &req, "file", clean_up));
	while (!nr_done && await_readable(uv_backend_fd(&loop)))
		uv_run(&loop, UV_RUN_NOWAIT);
	EXPECT_EQ(1, nr_done);
	uv_close((uv_handle_t *)&timer, NULL);
	uv_run(&loop, UV_RUN_DEFAULT);
}

TEST_F(preload, the_first_call_causes_no_idle_iteration)
{
	struct pollfd backend = { .fd = uv_backend_fd(&loop), .events = POLLIN };

	uv_run(&loop, UV_RUN_NOWAIT);
	fill_finloops_pool();
	EXPECT_EQ(0, poll(&backend, 1, 0));
	drain_finloops_pool();
}

TEST_F(preload, with_a_pool_of_one_a_change_follows_the_end_of_the_call_before_it)
{
	uint64_t deadline_ns = fin_now() + WAIT_LIMIT_NS;
	uv_fs_t open, unlink;

	setenv("UV_THREADPOOL_SIZE", "1", 1);
	MUST(mkfifo("fifo", 0600));
	MUST(uv_fs_open(&loop, &open, "fifo", O_RDONLY, 0, close_result));
	while (!count_waiting_opens())
		CHECK(fin_now() < deadline_ns);
	MUST(uv_fs_unlink(&loop, &unlink, "file", clean_up));
	for (deadline_ns = fin_now() + FIN_MS(30); fin_now() < deadline_ns;)
		uv_run(&loop, UV_RUN_NOWAIT);
	EXPECT_EQ(0, nr_done);
	drain_finloops_pool();
	EXPECT_EQ(1, nr_done);
}

static void run_nested(uv_fs_t *outer)
{
	uv_fs_t reqs[2];

	MUST(uv_fs_stat(&loop, &reqs[0], "file", clean_up));
	MUST(uv_fs_stat(&loop, &reqs[1], "/proc/version", clean_up));
	run_until(2);
	clean_up(outer);
}

TEST_F(preload, a_callback_can_run_the_loop)
{
	uv_fs_t req;

	MUST(uv_fs_stat(&loop, &req, "file", run_nested));
	uv_run(&loop, UV_RUN_DEFAULT);
	EXPECT_EQ(3, nr_done);
}

static void run_loop(void *arg)
{
	uv_run(&loop, UV_RUN_DEFAULT);
}

TEST_F(preload, threads_can_take_turns_at_a_loop)
{
	uv_thread_t thread;
	uv_fs_t req;

	for (int i = 0; i < 3; i++) {
		MUST(uv_fs_stat(&loop, &req, "/proc/version", clean_up));
		MUST(uv_thread_create(&thread, run_loop, NULL));
		MUST(uv_thread_join(&thread));
		MUST(uv_fs_stat(&loop, &req, "/proc/version", clean_up));
		run_loop(NULL);
	}
	EXPECT_EQ(6, bypassed());
}

TEST_F(preload, calls_go_to_libuv_if_there_is_no_descriptor_for_a_loop)
{
	uv_fs_t req;

	MUST(uv_fs_fsync(&loop, &req, file, clean_up));
	uv_run(&loop, UV_RUN_DEFAULT);
	limit_fds(3);
	MUST(uv_fs_stat(&loop, &req, "file", clean_up));
	limit_fds(-1);
	uv_run(&loop, UV_RUN_DEFAULT);
	EXPECT_EQ(8, req.statbuf.st_size);
	EXPECT_EQ(0, bypassed());
}

TEST_F(preload, an_open_gets_the_number_of_a_closed_standard_descriptor)
{
	uv_fs_t req;

	close(STDIN_FILENO);
	MUST(uv_fs_open(&loop, &req, "file", O_RDONLY, 0, clean_up));
	uv_run(&loop, UV_RUN_DEFAULT);
	EXPECT_EQ(STDIN_FILENO, req.result);
	MUST(uv_fs_stat(&loop, &req, "file", clean_up));
	uv_run(&loop, UV_RUN_DEFAULT);
	EXPECT_EQ(1, bypassed());
}

TEST_HARNESS_MAIN
