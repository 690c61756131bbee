// SPDX-License-Identifier: MIT
/* How many connections the process has descriptors and memory for. */
#include <dirent.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "http/server/server.h"

/* What a busy connection may take, with its socket buffers and those of a backend's connection. */
#define CONNECTION_BYTES (256 << 10)

static uint64_t least(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

/* Returns UINT64_MAX if the file does not exist, or says "max". */
static uint64_t read_limit(const char *path)
{
	FILE *file = fopen(path, "re");
	uint64_t limit;

	if (!file)
		return UINT64_MAX;
	if (fscanf(file, "%" SCNu64, &limit) != 1)
		limit = UINT64_MAX;
	fclose(file);
	return limit;
}

/* Returns the lowest limit of the cgroups from @group up to the root. */
static uint64_t hierarchy_limit(const char *mount, char *group, const char *file)
{
	uint64_t limit = UINT64_MAX;
	char path[2 * PATH_MAX];

	for (char *end = strchrnul(group, '\n'); end; end = strrchr(group, '/')) {
		*end = '\0';
		snprintf(path, sizeof(path), "%s%s/%s", mount, group, file);
		limit = least(limit, read_limit(path));
	}
	return limit;
}

static uint64_t cgroup_limit(void)
{
	FILE *groups = fopen("/proc/self/cgroup", "re");
	uint64_t limit = UINT64_MAX;
	char line[PATH_MAX];

	if (!groups)
		return limit;
	while (fgets(line, sizeof(line), groups)) {
		char *version1 = strstr(line, ":memory:");

		if (version1)
			limit = least(limit, hierarchy_limit("/sys/fs/cgroup/memory",
							     version1 + strlen(":memory:"),
							     "memory.limit_in_bytes"));
		else if (!strncmp(line, "0::", strlen("0::")))
			limit = least(limit, hierarchy_limit("/sys/fs/cgroup", line + strlen("0::"),
							     "memory.max"));
	}
	fclose(groups);
	return limit;
}

uint64_t memory_limit(void)
{
	return least((uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), cgroup_limit());
}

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
		spare = least(limit.rlim_cur - taken, INT_MAX);
	return least((spare - spare / 8) / (descriptors_each ?: 1), memory_limit() / CONNECTION_BYTES) ?:
		       1;
}
