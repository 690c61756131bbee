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

/* A loop that serves has 8.5 MiB of receive buffers. The rest is for FIRST_CONNECTIONS. */
#define LOOP_BYTES (10 * MIB)

/* A connection to a client that has stalled, with TLS on both sides, takes nearly this much. */
#define CONNECTION_BYTES  ((size_t)128 << 10)
#define FIRST_CONNECTIONS 8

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
	/* With no root it has upstreams. */
	if (!config.root)
		return 1 + !!config.access_log;
	return 1 + !!config.private_paths[0] + !!config.nr_upstreams;
}

/* With one thread in each pool. A log that is not a regular file has a thread of its own. */
static size_t needed_bytes(void)
{
	size_t threads = 1 + count_pools() + !!config.access_log;
	bool reloads_certificates = config.server.tls || upstreams_speak_tls();

	return config.workers * (LOOP_BYTES + threads * STACK_BYTES) +
	       (config.metrics.len ? LOOP_BYTES : 0) + (reloads_certificates ? STACK_BYTES : 0);
}

/* Returns 0, for the library's default, if there is room for that many. */
static uint32_t at_most(size_t threads, uint32_t by_default)
{
	return threads < by_default ? threads : 0;
}

/* Returns 0 if there is no limit. */
static size_t read_limit(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_AS, &limit) || limit.rlim_cur == RLIM_INFINITY ? 0 : limit.rlim_cur;
}

uint32_t address_space_workers(void)
{
	const size_t worker_bytes = LOOP_BYTES + 5 * STACK_BYTES;
	size_t limit = read_limit(), fit;

	if (!limit)
		return UINT32_MAX;
	/* Each is taken to use every kind of thread, and the main thread counts as one more. */
	fit = unused_bytes(limit) / worker_bytes;
	return fit > 2 ? min_size(fit - 1, UINT32_MAX) : 1;
}

uint32_t address_space_connections(void)
{
	size_t limit = read_limit(), needed = needed_bytes(), unused, spare;

	if (!limit)
		return UINT32_MAX;
	unused = unused_bytes(limit);
	spare = unused > needed ? (unused - needed) / 2 : 0;
	return min_size((size_t)config.workers * FIRST_CONNECTIONS + spare / CONNECTION_BYTES,
			UINT32_MAX);
}

void address_space_divide(struct fin_loop_opts *worker_opts)
{
	size_t limit = read_limit(), needed = needed_bytes(), unused, threads;

	if (!limit)
		return;
	shrink_reservations(limit);
	unused = unused_bytes(limit);
	if (unused < needed) {
		size_t least_mib = (limit + needed - unused) / MIB + 1;

		die(EXIT_FAILURE,
		    "ulimit -v is %zu MiB, and --workers %u needs %zu MiB: raise it to %zu%s",
		    limit / MIB, config.workers, least_mib, least_mib << 10,
		    config.workers > 1 ? ", or give fewer workers" : "");
	}

	/* Further threads may take half of what is left, and connections have the other half. */
	threads = 1 + (unused - needed) / 2 / (config.workers * count_pools() * STACK_BYTES);
	worker_opts->file_workers = at_most(threads, 16);
	worker_opts->cpu_workers = at_most(threads, 4);
	worker_opts->resolver_workers = at_most(threads, 128);
}
