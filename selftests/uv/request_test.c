// SPDX-License-Identifier: GPL-2.0
/* A request ends as it would have in libuv, whichever way it went. */
#include <dlfcn.h>

#include "fixture.h"

/* libuv's own function, which the preload has no part in. */
#define PLAIN(name) ((__typeof__(&(name)))dlsym(dlopen("libuv.so.1", RTLD_LAZY), #name))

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
	const uv_buf_t halves[] = { { bytes, 4 }, { bytes + 4, 4 } };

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
		COMPARE(uv_fs_read, fds[i], halves, 2, 0);
		COMPARE(uv_fs_write, fds[i], halves, 2, 0);
		COMPARE(uv_fs_write, fds[i], (&(uv_buf_t){ bytes, 0 }), 1, -1);
		COMPARE(uv_fs_write, fds[i], (&(uv_buf_t){ NULL, 1 }), 1, 0);
		COMPARE(uv_fs_fsync, fds[i]);
	}
	COMPARE(uv_fs_close, 1000);
	close(fds[4]);
	close(fds[5]);
}

TEST_F(preload, requests_end_with_the_fields_that_libuv_gives_them)
{
	compare_calls();
	EXPECT_GT(calls_by(WAY_INLINE), 0);
	EXPECT_GT(calls_by(WAY_WORKER), 0);
	EXPECT_GT(calls_by(WAY_LIBUV), 0);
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

TEST_F(preload, only_a_call_that_has_not_started_can_be_cancelled)
{
	uv_fs_t ran, queued, offered, sync;

	fill_finloops_pool();
	fill_libuvs_pool();
	MUST(uv_fs_fstat(&loop, &ran, file, clean_up));
	MUST(uv_fs_write(&loop, &offered, file, &buf, 1, 0, clean_up));
	MUST(uv_fs_fsync(&loop, &sync, file, clean_up));
	MUST(uv_fs_readlink(&loop, &queued, "/proc/self", clean_up));
	EXPECT_EQ(UV_EBUSY, uv_cancel((uv_req_t *)&ran));
	EXPECT_EQ(0, uv_cancel((uv_req_t *)&queued));
	EXPECT_EQ(0, uv_cancel((uv_req_t *)&offered));
	run_until(3);
	EXPECT_EQ(0, ran.result);
	EXPECT_EQ(UV_ECANCELED, queued.result);
	EXPECT_EQ(UV_ECANCELED, offered.result);
	drain_pools();
	EXPECT_EQ(8, lseek(file, 0, SEEK_END));
}

TEST_F(preload, a_call_that_a_worker_is_making_cannot_be_cancelled)
{
	uv_fs_t req;

	MUST(mkfifo("fifo", 0600));
	MUST(uv_fs_open(&loop, &req, "fifo", O_RDONLY, 0, close_result));
	await_waiting_opens(1);
	EXPECT_EQ(UV_EBUSY, uv_cancel((uv_req_t *)&req));
	close(MUST(open("fifo", O_WRONLY)));
	drain_pools();
}

TEST_HARNESS_MAIN
