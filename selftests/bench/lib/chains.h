/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The load on files: chains of operations, each of a few steps, each started by the end of the
 * last.
 */
#ifndef BENCH_CHAINS_H
#define BENCH_CHAINS_H

#include "bench.h"

#define BLOCK	  4096
#define MAX_DEPTH 64

enum step {
	STEP_NONE,
	STEP_READ,     /* Read a block of fd, at offset. */
	STEP_WRITE,    /* Write a block of fd, at offset. */
	STEP_SYNC,     /* Sync the data of fd. */
	STEP_STAT,     /* Stat path. The result is its size. */
	STEP_OPEN,     /* Open path, with flags. */
	STEP_READ_ALL, /* Read from the start, into a buffer larger than the file. */
	STEP_CLOSE,
	STEP_UNLINK,
};

struct chain {
	_Alignas(BLOCK) char buf[2 * BLOCK];
	int index;
	const enum step *step;
	int fd;
	int flags;
	int64_t offset;
	const char *path;

	uint32_t block;
	uint64_t started_ns; /* It is set only if this operation is being timed. */
	char own_path[24];
};

/* Each contender defines these. */
void start_step(struct chain *chain);
void run_until_idle(void);

/* Check a step's result, and move on. Returns whether the operation has more steps. */
bool check_step(struct chain *chain, ssize_t result, const void *data);
void operation_done(struct chain *chain);
void step_done(void *chain, ssize_t result);

/* Run the case that the arguments CASE DEPTH name, in the directory that the driver has filled. */
int run_chains(int argc, char **argv);

#endif
