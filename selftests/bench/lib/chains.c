// SPDX-License-Identifier: GPL-2.0
/* The load on files. Every read's length and first word are checked. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "bench.h"

#define BLOCKS 1024 /* in the large file; there are as many small files, of one block each */

int large_fd;

static const struct contender *running;
static char paths[BLOCKS][16];
static uint64_t done, started_ns;
static clock_t started_cpu;
static bool time_is_up;

void make_files(const char *folder)
{
	if (!folder || chdir(folder)) {
		fprintf(stderr, "bench: name a folder for the files\n");
		exit(2);
	}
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

void remove_files(void)
{
	unlink("large");
	for (int block = 0; block < BLOCKS; block++)
		unlink(paths[block]);
}

static void next(struct chain *chain)
{
	chain->block = (chain->block * 5 + 1) % BLOCKS;
	chain->path = paths[chain->block];
	running->start(chain);
}

static void finish(void *ctx, const char *data, ssize_t len)
{
	struct chain *chain = ctx;

	if (must(len) != BLOCK || memcmp(data, &chain->block, sizeof(chain->block)) != 0)
		must(-EBADMSG);
	if (++done % 64 == 0)
		time_is_up = fin_now() - started_ns > ROUND_NS;
	if (!time_is_up)
		next(chain);
}

void chain_was_read(void *chain, ssize_t len)
{
	finish(chain, ((struct chain *)chain)->buf, len);
}

void chains_begin(const struct contender *contender, int depth)
{
	static struct chain chains[MAX_DEPTH];

	running = contender;
	done = 0;
	time_is_up = false;
	started_ns = fin_now();
	started_cpu = clock();
	for (int i = 0; i < depth; i++) {
		chains[i].index = i;
		chains[i].block = i * BLOCKS / depth;
		next(&chains[i]);
	}
}

/* The CPU time is that of all threads. */
struct round chains_end(void)
{
	return (struct round){ done, fin_now() - started_ns,
			       (clock() - started_cpu) * (FIN_SEC(1) / CLOCKS_PER_SEC) };
}

void chain_read(struct chain *chain)
{
	must(fin_fs_read(running->ctx, large_fd, chain->buf, BLOCK, chain->block * BLOCK,
			 chain_was_read, chain));
}

void chain_read_whole(struct chain *chain)
{
	must(fin_fs_read_file(running->ctx, chain->path, 0, finish, chain));
}

struct round run_chains(const struct contender *contender, int depth)
{
	chains_begin(contender, depth);
	must(fin_loop_run(contender->ctx, FIN_RUN_DEFAULT));
	return chains_end();
}
