/* SPDX-License-Identifier: GPL-2.0 */
/*
 * For tests that expect a call on a path to run inline. A lookup with RESOLVE_CACHED fails if any
 * process on the machine changes a mount during it, even in another namespace. So the library's
 * lookups are repeated here, until only a path that is really not cached can still be failing.
 *
 * Include this in one file of a program, and link that with -Wl,--wrap=syscall.
 */
#ifndef SELFTESTS_CACHED_LOOKUP_H
#define SELFTESTS_CACHED_LOOKUP_H

#include <errno.h>
#include <linux/openat2.h>
#include <sys/syscall.h>

/* With 0 they all fail, as if no name were cached. That takes no privilege and no disk. */
static int cached_lookup_tries = 1000;

long __real_syscall(long number, ...);

long __wrap_syscall(long number, long a, long b, void *c, long d, long e, long f)
{
	const struct open_how *how = c;

	if (number != SYS_openat2 || !(how->resolve & RESOLVE_CACHED))
		return __real_syscall(number, a, b, c, d, e, f);
	for (int i = 0; i < cached_lookup_tries; i++) {
		long result = __real_syscall(number, a, b, c, d, e, f);

		if (result >= 0 || errno != EAGAIN)
			return result;
	}
	errno = EAGAIN;
	return -1;
}

#endif
