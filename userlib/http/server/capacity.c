// SPDX-License-Identifier: MIT
/* How many connections the process has descriptors and memory for. */
#include <dirent.h>
#include <limits.h>
#include <sys/resource.h>

#include "http/server/server.h"

/* What a busy connection may take, with its socket buffers and those of a backend's connection. */
#define CONNECTION_BYTES (256 << 10)

static uint64_t count_open_descriptors(void)
{
	DIR *dir = opendir("/proc/self/fd");
	uint64_t count = 0;

	if (!dir)
		return 0;
	while (readdir(dir))
		count++;
	closedir(dir);
	return count;
}

/* An eighth of the descriptors stay free, for those that are being closed and for the program. */
uint32_t fin_http_connection_capacity(unsigned int descriptors_each, unsigned int reserved)
{
	uint64_t taken = count_open_descriptors() + reserved, spare = 0;
	struct rlimit limit;

	if (!getrlimit(RLIMIT_NOFILE, &limit) && limit.rlim_cur > taken)
		spare = min_size(limit.rlim_cur - taken, INT_MAX);
	return min_size((spare - spare / 8) / (descriptors_each ?: 1), memory_limit() / CONNECTION_BYTES) ?:
		       1;
}
