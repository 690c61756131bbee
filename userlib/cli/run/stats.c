// SPDX-License-Identifier: MIT
/* The counters that the preloaded library shares with finloop run --stats. */
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cli/run/run.h"
#include "uv/counters.h"

/*
 * Create the counters, name them in the environment, and return their descriptor. The program
 * opens them through /proc, so it inherits no descriptor, and a kill leaves no file behind.
 */
int stats_create(void)
{
	int memory = memfd_create("finloop-uv-counters", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	/* If a standard descriptor was closed, the new one has taken its number. */
	int fd = memory < 0 ? -1 : fcntl(memory, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	char self[PATH_MAX], path[PATH_MAX + 16];
	sighandler_t on_xfsz;

	/* Under a tiny RLIMIT_FSIZE, the signal would end the command with no message. */
	on_xfsz = signal(SIGXFSZ, SIG_IGN);
	if (fd < 0 || ftruncate(fd, sizeof(struct preload_counters)) ||
	    fcntl(fd, F_ADD_SEALS, COUNTERS_SEALS) || !realpath("/proc/self", self))
		die(EXIT_FAILURE, "cannot create the counters for --stats: %s", strerror(errno));
	signal(SIGXFSZ, on_xfsz);
	close(memory);
	snprintf(path, sizeof(path), "%s/fd/%d", self, fd);
	if (setenv(COUNTERS_VARIABLE, path, 1))
		die(EXIT_FAILURE, "out of memory");
	return fd;
}

void stats_print(int fd)
{
	struct preload_counters counters;
	uint64_t calls[NR_WAYS];
	uint32_t version;

	if (pread(fd, &counters, sizeof(counters), 0) != sizeof(counters)) {
		fprintf(stderr, "finloop: cannot read the counters: %s\n", strerror(errno));
		return;
	}
	for (int way = 0; way < NR_WAYS; way++)
		calls[way] = counters.calls[way];
	fprintf(stderr,
		"finloop: file calls: %" PRIu64 " inline, %" PRIu64
		" on finloop's workers, %" PRIu64 " left to libuv\n",
		calls[WAY_INLINE], calls[WAY_WORKER], calls[WAY_LIBUV]);
	version = counters.unknown_version;
	if (version)
		fprintf(stderr,
			"finloop: libuv %u.%u.%u is a version that finloop does not know, so it was left alone\n",
			version >> 16, version >> 8 & 0xff, version & 0xff);
}
