// SPDX-License-Identifier: MIT
/* Finding libfinloop-uv, and putting it in LD_PRELOAD. */
#include <limits.h>
#include <unistd.h>

#include "cli/run/run.h"

#define LIBRARY "libfinloop-uv.so"
/* The dynamic linker splits LD_PRELOAD at these, and has no way to escape them. */
#define SEPARATORS " :"

/*
 * The library's directory, relative to the command's. `make install` rewrites this section in the
 * copy that it installs, so LIBDIR can be chosen after the build, and an installed tree can be
 * moved.
 */
static const volatile char libdir[1024] __attribute__((section(".finloop_libdir"))) = "../lib";

static void find_library(char path[PATH_MAX])
{
	char command[PATH_MAX], dir[sizeof(libdir)] = "";
	char wanted[sizeof(command) + sizeof(dir) + sizeof(LIBRARY)];

	if (!realpath("/proc/self/exe", command))
		die(EXIT_FAILURE, "cannot find " LIBRARY " without /proc/self/exe: %s",
		    strerror(errno));
	*strrchr(command, '/') = '\0';
	for (size_t i = 0; i < sizeof(dir) - 1; i++)
		dir[i] = libdir[i];
	snprintf(wanted, sizeof(wanted), "%s/%s/" LIBRARY, command, dir);
	if (realpath(wanted, path) && !access(path, R_OK))
		return;
	if (errno != ENOENT)
		die(EXIT_FAILURE, "cannot read %s: %s", wanted, strerror(errno));
	die(EXIT_FAILURE,
	    "%s is missing. It is built only where libuv's headers are: install them (libuv1-dev), and build finloop again",
	    wanted);
}

static bool is_listed(const char *list, const char *path)
{
	while (*list) {
		size_t len = strcspn(list, SEPARATORS);

		if (len == strlen(path) && !memcmp(list, path, len))
			return true;
		list += len + strspn(list + len, SEPARATORS);
	}
	return false;
}

/* The library goes last, because a sanitizer's runtime insists on coming first. */
void add_preload(void)
{
	const char *others = getenv("LD_PRELOAD") ?: "";
	char path[PATH_MAX], *list;

	find_library(path);
	if (strpbrk(path, SEPARATORS))
		die(EXIT_FAILURE,
		    "cannot preload \"%s\": LD_PRELOAD allows no space or colon in a path, so install finloop under another PREFIX",
		    path);
	if (is_listed(others, path))
		return;
	if (asprintf(&list, "%s%s%s", others, others[0] ? ":" : "", path) < 0 ||
	    setenv("LD_PRELOAD", list, 1))
		die(EXIT_FAILURE, "out of memory");
	free(list);
}
