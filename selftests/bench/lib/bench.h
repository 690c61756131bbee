/* SPDX-License-Identifier: GPL-2.0 */
/* What the benchmarks share. */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H

#include <finloop/finloop.h>

#define ROUND_NS  FIN_MS(300)
#define BLOCK	  4096
#define MAX_DEPTH 64

struct round {
	uint64_t done;
	uint64_t elapsed_ns;
	uint64_t cpu_ns;
};

/* One chain of file operations, each started by the end of the last. */
struct chain {
	int index;
	uint32_t block;
	const char
		*path; /* of a small file that has the same bytes as that block of the large one */
	ssize_t len;
	int fd;
	char buf[2 * BLOCK];
};

struct contender {
	const char *name;
	struct round (*run)(const struct contender *contender, int depth);
	void *ctx;
	void (*start)(struct chain *chain);
};

/* compare.c */
int64_t must(int64_t result);
struct fin_loop *new_loop(enum fin_engine engine);
void print_heading(void);
void run_case(const char *name, int depth, const struct contender *contenders, int count);

/* chains.c */
extern int large_fd;
void make_files(const char *folder);
void remove_files(void);
void chains_begin(const struct contender *contender, int depth);
struct round chains_end(void);
void chain_was_read(void *chain, ssize_t len);

/* These are for a contender whose ctx is a loop. */
struct round run_chains(const struct contender *contender, int depth);
void chain_read(struct chain *chain);
void chain_read_whole(struct chain *chain);

#endif
