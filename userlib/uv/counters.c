// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "uv/libuv.h"

static pthread_once_t mapped = PTHREAD_ONCE_INIT;
static struct preload_counters *counters; /* NULL if nobody has asked for them. */

/* The path may have outlived the command that made it, and lead to some other process's file. */
static void map_counters(void)
{
	const char *path = secure_getenv(COUNTERS_VARIABLE);
	int fd = path ? open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK | O_NOCTTY) : -1;
	struct stat st;

	if (fd < 0)
		return;
	if (fcntl(fd, F_GET_SEALS) == COUNTERS_SEALS && !fstat(fd, &st) &&
	    st.st_size == sizeof(*counters)) {
		void *memory = mmap(NULL, sizeof(*counters), PROT_READ | PROT_WRITE, MAP_SHARED, fd,
				    0);

		counters = memory == MAP_FAILED ? NULL : memory;
	}
	close(fd);
}

void count_call(enum preload_way way)
{
	pthread_once(&mapped, map_counters);
	if (counters)
		atomic_fetch_add_explicit(&counters->calls[way], 1, memory_order_relaxed);
}

void recount_call(enum preload_way from, enum preload_way to)
{
	count_call(to);
	if (counters)
		atomic_fetch_sub_explicit(&counters->calls[from], 1, memory_order_relaxed);
}

void count_unknown_version(unsigned int version)
{
	pthread_once(&mapped, map_counters);
	if (counters)
		counters->unknown_version = version;
}
