// SPDX-License-Identifier: GPL-2.0
/* files FOLDER - cached reads and whole-file reads, beside libuv's thread pool. */
#include <stdio.h>
#include <unistd.h>

#include <uv.h>

#include "lib/bench.h"

struct requests {
	uv_fs_t fs;
	uv_work_t work;
};

static struct requests *requests_of(struct chain *chain)
{
	static struct requests all[MAX_DEPTH];

	all[chain->index].fs.data = all[chain->index].work.data = chain;
	return &all[chain->index];
}

static ssize_t uv_result(uv_fs_t *fs)
{
	ssize_t result = must(fs->result);

	uv_fs_req_cleanup(fs);
	return result;
}

static void uv_read_into(struct chain *chain, int fd, size_t len, int64_t offset, uv_fs_cb cb)
{
	uv_buf_t buf = uv_buf_init(chain->buf, len);

	must(uv_fs_read(uv_default_loop(), &requests_of(chain)->fs, fd, &buf, 1, offset, cb));
}

static void uv_was_read(uv_fs_t *fs)
{
	chain_was_read(fs->data, uv_result(fs));
}

static void uv_read(struct chain *chain)
{
	uv_read_into(chain, large_fd, BLOCK, chain->block * BLOCK, uv_was_read);
}

/* Open, one read and close: the least that libuv can do, with no fstat to learn the size. */
static void uv_whole_closed(uv_fs_t *fs)
{
	uv_result(fs);
	chain_was_read(fs->data, ((struct chain *)fs->data)->len);
}

static void uv_whole_read(uv_fs_t *fs)
{
	struct chain *chain = fs->data;

	chain->len = uv_result(fs);
	must(uv_fs_close(uv_default_loop(), fs, chain->fd, uv_whole_closed));
}

static void uv_whole_opened(uv_fs_t *fs)
{
	struct chain *chain = fs->data;

	chain->fd = uv_result(fs);
	uv_read_into(chain, chain->fd, sizeof(chain->buf), 0, uv_whole_read);
}

static void uv_whole(struct chain *chain)
{
	must(uv_fs_open(uv_default_loop(), &requests_of(chain)->fs, chain->path, O_RDONLY, 0,
			uv_whole_opened));
}

static void job(uv_work_t *work)
{
	struct chain *chain = work->data;
	int fd = open(chain->path, O_RDONLY | O_CLOEXEC);

	chain->len = read(fd, chain->buf, sizeof(chain->buf));
	close(fd);
}

static void job_done(uv_work_t *work, int status)
{
	chain_was_read(work->data, ((struct chain *)work->data)->len);
}

static void uv_whole_in_one_job(struct chain *chain)
{
	must(uv_queue_work(uv_default_loop(), &requests_of(chain)->work, job, job_done));
}

static struct round run_libuv(const struct contender *contender, int depth)
{
	chains_begin(contender, depth);
	uv_run(uv_default_loop(), UV_RUN_DEFAULT);
	return chains_end();
}

int main(int argc, char **argv)
{
	struct fin_loop *loop = new_loop(FIN_ENGINE_URING);
	const struct contender reads[] = {
		{ "finloop", run_chains, loop, chain_read },
		{ "libuv", run_libuv, NULL, uv_read },
	};
	const struct contender wholes[] = {
		{ "finloop", run_chains, loop, chain_read_whole },
		{ "libuv", run_libuv, NULL, uv_whole },
		{ "libuv, one job", run_libuv, NULL, uv_whole_in_one_job },
	};

	make_files(argc == 2 ? argv[1] : NULL);
	printf("finloop on the ring, libuv %s\n", uv_version_string());
	print_heading();
	for (int depth = 1; depth <= MAX_DEPTH; depth *= MAX_DEPTH) {
		run_case("cached 4 KiB read", depth, reads, 2);
		run_case("whole 4 KiB file", depth, wholes, 3);
	}
	remove_files();
	return fin_loop_close(loop) != 0;
}
