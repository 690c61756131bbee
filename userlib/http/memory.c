// SPDX-License-Identifier: MIT
/* How much memory the process has: that of the machine, or of its cgroup. */
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "http/output.h"
#include "util/macros.h"

/* Returns the first number in a file; or UINT64_MAX if it does not exist, or says "max". */
uint64_t read_limit(const char *path)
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
		limit = min_size(limit, read_limit(path));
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
			limit = min_size(limit, hierarchy_limit("/sys/fs/cgroup/memory",
								version1 + strlen(":memory:"),
								"memory.limit_in_bytes"));
		else if (!strncmp(line, "0::", strlen("0::")))
			limit = min_size(limit,
					 hierarchy_limit("/sys/fs/cgroup", line + strlen("0::"),
							 "memory.max"));
	}
	fclose(groups);
	return limit;
}

uint64_t memory_limit(void)
{
	return min_size((uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), cgroup_limit());
}
