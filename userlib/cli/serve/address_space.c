// SPDX-License-Identifier: MIT
/*
 * Dividing a limit on address space, as from ulimit -v. Threads start when they are first needed, and
 * each reserves far more than it uses. Left alone, the first to come would take all that there is.
 */
#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "cli/serve/address_space.h"
#include "cli/serve/serve.h"

#define MIB ((size_t)1 << 20)

/* The least that the library gives a thread. */
#define STACK_BYTES (8 * MIB)

/* A loop that serves has 8.5 MiB of receive buffers. The rest is for its first connections. */
#define LOOP_BYTES (10 * MIB)

/* Each of malloc's arenas but the first reserves 64 MiB. They get a small part of the limit. */
#define BYTES_PER_ARENA (2048 * MIB)

static void shrink_reservations(size_t limit)
{
	pthread_attr_t attr;

	if (!getenv("MALLOC_ARENA_MAX"))
		mallopt(M_ARENA_MAX,
			(int)min_size(1 + limit / BYTES_PER_ARENA, config.workers + 1));
	/* The default follows ulimit -s. */
	pthread_attr_init(&attr);
	pthread_attr_setstacksize(&attr, STACK_BYTES);
	pthread_setattr_default_np(&attr);
	pthread_attr_destroy(&attr);
}

/* It asks the kernel by trying, since /proc may not be mounted. */
static size_t unused_bytes(size_t limit)
{
	size_t fits = 0, fails = limit / MIB + 1;

	while (fails - fits > 1) {
		size_t mib = fits + (fails - fits) / 2;
		void *area = mmap(NULL, mib * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		if (area == MAP_FAILED) {
			fails = mib;
		} else {
			fits = mib;
			munmap(area, mib * MIB);
		}
	}
	return fits * MIB;
}

/* How many of its loop's three thread pools a worker uses: for files, fin_work() and names. */
static size_t count_pools(void)
{
	/* With no root it has backends. */
	if (!config.root)
		return 1 + !!config.access_log;
	return 1 + !!config.nr_private_paths + !!config.nr_backends;
}

/* With one thread in each pool. A log that is not a regular file has a thread of its own. */
static size_t needed_bytes(void)
{
	size_t threads = 1 + count_pools() + !!config.access_log;
	bool reloads_certificates = config.server.tls || backends_speak_tls();

	return config.workers * (LOOP_BYTES + threads * STACK_BYTES) +
	       (config.metrics.len ? LOOP_BYTES : 0) + (reloads_certificates ? STACK_BYTES : 0);
}

/* Returns 0, for the library's default, if there is room for that many. */
static uint32_t at_most(size_t threads, uint32_t by_default)
{
	return threads < by_default ? threads : 0;
}

void address_space_divide(struct fin_loop_opts *worker_opts)
{
	size_t unused, needed = needed_bytes(), threads;
	struct rlimit limit;

	if (getrlimit(RLIMIT_AS, &limit) || limit.rlim_cur == RLIM_INFINITY)
		return;
	shrink_reservations(limit.rlim_cur);
	unused = unused_bytes(limit.rlim_cur);
	if (unused < needed)
		die(EXIT_FAILURE,
		    "ulimit -v is %zu MiB, and --workers %u needs %zu MiB: raise the limit%s",
		    (size_t)limit.rlim_cur / MIB, config.workers,
		    (size_t)(limit.rlim_cur + needed - unused) / MIB + 1,
		    config.workers > 1 ? ", or give fewer" : "");

	/* Further threads may take half of what is left, and connections have the other half. */
	threads = 1 + (unused - needed) / 2 / (config.workers * count_pools() * STACK_BYTES);
	worker_opts->file_workers = at_most(threads, 8);
	worker_opts->cpu_workers = at_most(threads, 4);
	worker_opts->resolver_workers = at_most(threads, 128);
}
