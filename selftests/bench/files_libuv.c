// SPDX-License-Identifier: GPL-2.0
/*
 * files_libuv pool|sqpoll|job CASE DEPTH - through its thread pool, its own ring, or with all of an
 * operation's steps in one job. A whole file gets no fstat, which a real program would need.
 */
#include <uv.h>

#include "lib/chains.h"

static uv_loop_t loop;
static bool in_one_job;
static uv_fs_t requests[MAX_DEPTH];
static uv_work_t jobs[MAX_DEPTH];

static ssize_t take_result(uv_fs_t *fs)
{
	ssize_t result = fs->fs_type == UV_FS_STAT && !fs->result ? (ssize_t)fs->statbuf.st_size :
								    fs->result;

	uv_fs_req_cleanup(fs);
	return result;
}

static void called(uv_fs_t *fs)
{
	step_done(fs->data, take_result(fs));
}

/* With no callback it blocks. */
static int call(struct chain *chain, uv_fs_cb cb)
{
	uv_buf_t block = uv_buf_init(chain->buf, BLOCK),
		 all = uv_buf_init(chain->buf, sizeof(chain->buf));
	uv_fs_t *fs = &requests[chain->index];

	fs->data = chain;
	switch (*chain->step) {
	case STEP_READ:
		return uv_fs_read(&loop, fs, chain->fd, &block, 1, chain->offset, cb);
	case STEP_READ_ALL:
		return uv_fs_read(&loop, fs, chain->fd, &all, 1, 0, cb);
	case STEP_WRITE:
		return uv_fs_write(&loop, fs, chain->fd, &block, 1, chain->offset, cb);
	case STEP_SYNC:
		return uv_fs_fdatasync(&loop, fs, chain->fd, cb);
	case STEP_STAT:
		return uv_fs_stat(&loop, fs, chain->path, cb);
	case STEP_OPEN:
		return uv_fs_open(&loop, fs, chain->path, chain->flags, 0600, cb);
	case STEP_CLOSE:
		return uv_fs_close(&loop, fs, chain->fd, cb);
	default:
		return uv_fs_unlink(&loop, fs, chain->path, cb);
	}
}

static void do_job(uv_work_t *job)
{
	struct chain *chain = job->data;

	do
		call(chain, NULL);
	while (check_step(chain, take_result(&requests[chain->index]), chain->buf));
}

static void job_done(uv_work_t *job, int status)
{
	operation_done(job->data);
}

void start_step(struct chain *chain)
{
	jobs[chain->index].data = chain;
	must(in_one_job ? uv_queue_work(&loop, &jobs[chain->index], do_job, job_done) :
			  call(chain, called));
}

void run_until_idle(void)
{
	uv_run(&loop, UV_RUN_DEFAULT);
}

int main(int argc, char **argv)
{
	bool sqpoll = argc > 1 && !strcmp(argv[1], "sqpoll");

	if (argc == 2 && !strcmp(argv[1], "--version"))
		return puts(uv_version_string()) < 0;
	need_arguments(argc, 3, "pool|sqpoll|job CASE DEPTH");
	become_user();
	in_one_job = !strcmp(argv[1], "job");
	setenv("UV_USE_IO_URING", sqpoll ? "1" : "0", 1);
	must(uv_loop_init(&loop));
#if UV_VERSION_HEX >= 0x013100
	must(sqpoll ? uv_loop_configure(&loop, UV_LOOP_USE_IO_URING_SQPOLL) : 0);
#else
	must(sqpoll && UV_VERSION_HEX < 0x012d00 ? -ENOSYS : 0);
#endif
	return run_chains(argc - 1, argv + 1);
}
