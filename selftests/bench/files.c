// SPDX-License-Identifier: GPL-2.0
/*
 * files FOLDER [SECONDS] - cached reads and whole-file reads, beside libuv's thread pool.
 *
 * Absolute rates drift, so the contenders take turns, and each figure is a median of the rounds.
 * Every read's length and first word are checked.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <uv.h>

#include <finloop/finloop.h>

#define ROUNDS	  9
#define BLOCK	  4096
#define BLOCKS	  1024 /* in the large file; there are as many small files, of one block each */
#define MAX_DEPTH 64

/* One chain of operations, each started by the end of the last. */
struct chain {
	uint32_t block;
	ssize_t len;
	int fd;
	uv_fs_t fs;
	uv_work_t work;
	char buf[2 * BLOCK];
};

struct contender {
	const char *name;
	void (*start)(struct chain *chain);
};

struct sample {
	double rate[ROUNDS];
	double cpu_us[ROUNDS];
};

static const struct contender *contender;
static char paths[BLOCKS][16];
static struct fin_loop *loop;
static uint64_t done, deadline_ns, round_ns = FIN_MS(300);
static bool time_is_up;
static int large_fd;

static int64_t must(int64_t result)
{
	if (result < 0) {
		fprintf(stderr, "bench: %s\n", fin_strerror(result));
		exit(1);
	}
	return result;
}

static void next(struct chain *chain)
{
	chain->block = (chain->block * 5 + 1) % BLOCKS;
	contender->start(chain);
}

static void finish(struct chain *chain, const char *data, ssize_t len)
{
	if (must(len) != BLOCK || memcmp(data, &chain->block, sizeof(chain->block)) != 0)
		must(-EBADMSG);
	if (++done % 64 == 0)
		time_is_up = fin_now() > deadline_ns;
	if (!time_is_up)
		next(chain);
}

static void fin_was_read(void *chain, ssize_t len)
{
	finish(chain, ((struct chain *)chain)->buf, len);
}

static void fin_read(struct chain *chain)
{
	must(fin_fs_read(loop, large_fd, chain->buf, BLOCK, chain->block * BLOCK, fin_was_read,
			 chain));
}

static void fin_was_read_whole(void *chain, const char *data, ssize_t len)
{
	finish(chain, data, len);
}

static void fin_whole(struct chain *chain)
{
	must(fin_fs_read_file(loop, paths[chain->block], 0, fin_was_read_whole, chain));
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

	must(uv_fs_read(uv_default_loop(), &chain->fs, fd, &buf, 1, offset, cb));
}

static void uv_was_read(uv_fs_t *fs)
{
	fin_was_read(fs->data, uv_result(fs));
}

static void uv_read(struct chain *chain)
{
	uv_read_into(chain, large_fd, BLOCK, chain->block * BLOCK, uv_was_read);
}

/* Open, one read and close: the least that libuv can do, with no fstat to learn the size. */
static void uv_whole_closed(uv_fs_t *fs)
{
	uv_result(fs);
	fin_was_read(fs->data, ((struct chain *)fs->data)->len);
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
	must(uv_fs_open(uv_default_loop(), &chain->fs, paths[chain->block], O_RDONLY, 0,
			uv_whole_opened));
}

static void job(uv_work_t *work)
{
	struct chain *chain = work->data;
	int fd = open(paths[chain->block], O_RDONLY | O_CLOEXEC);

	chain->len = read(fd, chain->buf, sizeof(chain->buf));
	close(fd);
}

static void job_done(uv_work_t *work, int status)
{
	fin_was_read(work->data, ((struct chain *)work->data)->len);
}

static void uv_whole_in_one_job(struct chain *chain)
{
	must(uv_queue_work(uv_default_loop(), &chain->work, job, job_done));
}

static void run_round(int depth, double *rate, double *cpu_us)
{
	static struct chain chains[MAX_DEPTH];
	uint64_t start_ns = fin_now();
	clock_t cpu = clock();

	done = 0;
	time_is_up = false;
	deadline_ns = start_ns + round_ns;
	for (int i = 0; i < depth; i++) {
		chains[i].block = i * BLOCKS / depth;
		chains[i].fs.data = chains[i].work.data = &chains[i];
		next(&chains[i]);
	}
	must(fin_loop_run(loop, FIN_RUN_DEFAULT));
	uv_run(uv_default_loop(), UV_RUN_DEFAULT);
	*rate = (double)done * 1e6 / (double)(fin_now() - start_ns);
	*cpu_us = (double)(clock() - cpu) * 1e6 / CLOCKS_PER_SEC / (double)done;
}

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

/* Sorts them. */
static double median(double values[ROUNDS])
{
	qsort(values, ROUNDS, sizeof(*values), compare);
	return values[ROUNDS / 2];
}

/* The first contender is ours. */
static void run_case(const char *name, int depth, const struct contender *contenders, int count)
{
	double ratios[3][ROUNDS];
	struct sample samples[3];

	for (int round = 0; round < ROUNDS; round++) {
		for (int i = 0; i < count; i++) {
			contender = &contenders[i];
			run_round(depth, &samples[i].rate[round], &samples[i].cpu_us[round]);
			ratios[i][round] = samples[0].rate[round] / samples[i].rate[round];
		}
	}
	for (int i = 0; i < count; i++) {
		double ratio = median(ratios[i]);

		printf("%-18s %5d  %-16s %8.0f %8.2f", name, depth, contenders[i].name,
		       median(samples[i].rate), median(samples[i].cpu_us));
		if (i)
			printf(" %8.2f (%.2f to %.2f)", ratio, ratios[i][0], ratios[i][ROUNDS - 1]);
		printf("\n");
	}
	fflush(stdout);
}

static void make_files(void)
{
	large_fd = open("large", O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
	for (uint32_t block = 0; block < BLOCKS; block++) {
		uint32_t data[BLOCK / sizeof(uint32_t)] = { block };
		int fd;

		snprintf(paths[block], sizeof(paths[block]), "small-%u", block);
		fd = open(paths[block], O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
		if (write(fd, data, BLOCK) != BLOCK || write(large_fd, data, BLOCK) != BLOCK)
			must(-errno);
		close(fd);
	}
	syncfs(large_fd);
}

int main(int argc, char **argv)
{
	static const struct contender reads[] = { { "finloop", fin_read }, { "libuv", uv_read } };
	static const struct contender wholes[] = {
		{ "finloop", fin_whole },
		{ "libuv", uv_whole },
		{ "libuv, one job", uv_whole_in_one_job },
	};

	if (argc < 2 || chdir(argv[1])) {
		fprintf(stderr, "usage: files FOLDER [SECONDS for each round]\n");
		return 2;
	}
	if (argc > 2)
		round_ns = (uint64_t)(strtod(argv[2], NULL) * 1e9);
	must(fin_loop_new(&loop, NULL));
	make_files();

	printf("finloop on %s, libuv %s; medians of %d interleaved rounds\n\n",
	       fin_loop_engine(loop), uv_version_string(), ROUNDS);
	printf("%-18s %5s  %-16s %8s %8s %8s\n", "case", "depth", "library", "1000/s", "CPU us",
	       "finloop's rate over it (range)");
	for (int depth = 1; depth <= MAX_DEPTH; depth *= MAX_DEPTH) {
		run_case("cached 4 KiB read", depth, reads, 2);
		run_case("whole 4 KiB file", depth, wholes, 3);
	}

	unlink("large");
	for (int block = 0; block < BLOCKS; block++)
		unlink(paths[block]);
	return fin_loop_close(loop) != 0;
}
