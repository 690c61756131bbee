// SPDX-License-Identifier: GPL-2.0
/* Block N of "large", and the file "small-N", are both made of the number N. Results are checked. */
#include <sys/param.h>

#include "chains.h"

#define SMALL_FILES 1024
/* A cold round uses each of this many blocks or files at most once. */
#define COLD_BLOCKS 4096
/* It is odd, so it reaches every block, and large, so that no two in a row are neighbours. */
#define COLD_STRIDE 1567
/* A longer gap between two readings of the clock means that the thread has lost its CPU. */
#define LONGEST_GAP_NS 1000

static const struct file_case {
	const char *name;
	const char *file; /* All chains share this file. */
	int flags;
	enum step steps[4];
	const char *own_file; /* Or chain N has a file of one block, with this name and "-N". */
} cases[] = {
	{ "read", "large", O_RDONLY, .steps = { STEP_READ } },
	{ "read-own", NULL, O_RDONLY, .steps = { STEP_READ }, .own_file = "small" },
	{ "direct", "large", O_RDONLY | O_DIRECT, .steps = { STEP_READ } },
	{ "whole", NULL, O_RDONLY, .steps = { STEP_OPEN, STEP_READ_ALL, STEP_CLOSE } },
	{ "stat", NULL, 0, .steps = { STEP_STAT } },
	{ "write", "written", O_RDWR, .steps = { STEP_WRITE } },
	{ "write-own", NULL, O_RDWR, .steps = { STEP_WRITE }, .own_file = "written" },
	{ "sync", "written", O_RDWR, .steps = { STEP_WRITE, STEP_SYNC } },
	{ "create", NULL, O_WRONLY | O_CREAT | O_EXCL, .steps = { STEP_OPEN, STEP_CLOSE, STEP_UNLINK } },
}, *running = cases;

static struct chain chains[MAX_DEPTH];
static char paths[COLD_BLOCKS][16];
static uint64_t done, started, deadline_ns;
static uint32_t stamp; /* It keeps data from an earlier run from passing the check. */
static bool time_is_up;
/* How long a callback computes before it starts the next operation, and after. */
static uint64_t work_before_ns, work_after_ns;

static enum {
	CACHED,
	BEFORE_COLD,
	COLD
} cache;

static uint32_t next_block(const struct chain *chain)
{
	if (running->own_file)
		return chain->index;
	if (cache == CACHED)
		return (chain->block * 5 + 1) % SMALL_FILES;
	/* The warm-up of a cold round must leave the other files alone. */
	if (cache == BEFORE_COLD)
		return 0;
	time_is_up |= started + 2 == COLD_BLOCKS;
	return (started + 1) * COLD_STRIDE % COLD_BLOCKS;
}

/* Reading the clock is a good part of a cached read, so only some operations do. */
static void start_operation(struct chain *chain)
{
	chain->block = next_block(chain);
	chain->offset = running->own_file ? 0 : (int64_t)chain->block * BLOCK;
	chain->path = running->flags & O_CREAT ? chain->own_path : paths[chain->block];
	chain->step = running->steps;
	chain->started_ns = ++started % 17 ? 0 : fin_now();
	time_is_up |= chain->started_ns > deadline_ns;
	if (*chain->step == STEP_WRITE)
		memcpy(chain->buf, &(uint32_t){ chain->block + stamp }, sizeof(uint32_t));
	start_step(chain);
}

static bool is_block(const char *data, uint32_t block)
{
	return !memcmp(data, &block, sizeof(block)) &&
	       !memcmp(data + BLOCK - sizeof(block), &block, sizeof(block));
}

bool check_step(struct chain *chain, ssize_t result, const void *data)
{
	enum step step = *chain->step++;
	bool reads = step == STEP_READ || step == STEP_READ_ALL;

	must(result);
	if (step == STEP_OPEN)
		chain->fd = (int)result;
	else if (result != (reads || step == STEP_WRITE || step == STEP_STAT ? BLOCK : 0) ||
		 (reads && !is_block(data, chain->block)))
		must(-EBADMSG);
	return *chain->step;
}

/*
 * Time off the CPU does not count, or a worker that preempts this thread would seem to cost nothing.
 * The thread's CPU clock would tell that too, but reading it runs the scheduler.
 */
static void compute(uint64_t duration_ns)
{
	uint64_t spent_ns = 0, last_ns;

	if (!duration_ns)
		return;
	last_ns = fin_now();
	while (spent_ns < duration_ns) {
		uint64_t gap_ns = fin_now() - last_ns;

		spent_ns += MIN(gap_ns, LONGEST_GAP_NS);
		last_ns += gap_ns;
	}
}

void operation_done(struct chain *chain)
{
	done++;
	if (chain->started_ns)
		meter_latency(fin_now() - chain->started_ns);
	compute(work_before_ns);
	if (!time_is_up)
		start_operation(chain);
	compute(work_after_ns);
}

void step_done(void *ctx, ssize_t result)
{
	struct chain *chain = ctx;

	(check_step(chain, result, chain->buf) ? start_step : operation_done)(chain);
}

static void run_for(long depth, uint64_t duration_ns)
{
	done = 0;
	started = 0;
	time_is_up = false;
	deadline_ns = fin_now() + duration_ns;
	for (int i = 0; i < depth; i++)
		start_operation(&chains[i]);
	run_until_idle();
}

static void drop_pages(int fd)
{
	must(-posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED));
}

/* A cold stat needs a fresh mount, which is the driver's job. */
static void make_cold(int shared_fd)
{
	cache = COLD;
	if (shared_fd >= 0) {
		/* Reading ahead would cache the blocks of later reads. */
		must(-posix_fadvise(shared_fd, 0, 0, POSIX_FADV_RANDOM));
		drop_pages(shared_fd);
	}
	for (int i = 0; i < COLD_BLOCKS && running->steps[1] == STEP_READ_ALL; i++) {
		int fd = must_sys(open(paths[i], O_RDONLY));

		drop_pages(fd);
		close(fd);
	}
}

static void check_written(long depth)
{
	for (struct chain *chain = chains; chain < chains + depth; chain++) {
		uint32_t first;

		if (pread(chain->fd, &first, sizeof(first), chain->offset) != sizeof(first) ||
		    first != chain->block + stamp)
			must(-EBADMSG);
	}
}

static void init_chain(int index, long depth, int shared_fd)
{
	struct chain *chain = &chains[index];

	*chain = (struct chain){ .index = index,
				 .fd = shared_fd,
				 .flags = running->flags,
				 .block = index * SMALL_FILES / depth };
	snprintf(chain->own_path, sizeof(chain->own_path), "%s-%d", running->own_file ?: "new",
		 index);
	if (running->own_file)
		chain->fd = must_sys(open(chain->own_path, running->flags));
}

int run_chains(int argc, char **argv)
{
	long depth;
	int fd;

	need_arguments(argc, 2, "CASE DEPTH");
	while (strcmp(running->name, argv[1]) != 0)
		must(++running < cases + COUNT(cases) ? 0 : -EINVAL);
	stamp = (uint32_t)getpid() * SMALL_FILES;
	depth = number(argv[2]);
	must(depth >= 1 && depth <= MAX_DEPTH ? 0 : -EINVAL);
	fd = running->file ? must_sys(open(running->file, running->flags)) : -1;
	for (int i = 0; i < COLD_BLOCKS; i++)
		snprintf(paths[i], sizeof(paths[i]), "small-%d", i);
	for (int i = 0; i < depth; i++)
		init_chain(i, depth, fd);
	work_before_ns = FIN_US(number(getenv("BENCH_WORK_BEFORE_US") ?: "0"));
	work_after_ns = FIN_US(number(getenv("BENCH_WORK_AFTER_US") ?: "0"));
	cache = getenv("BENCH_COLD") ? BEFORE_COLD : CACHED;
	run_for(depth, round_ns() / 8);
	if (cache == BEFORE_COLD)
		make_cold(fd);
	meter_begin(0);
	run_for(depth, round_ns());
	meter_end(done);
	if (running->steps[0] == STEP_WRITE)
		check_written(depth);
	return 0;
}
