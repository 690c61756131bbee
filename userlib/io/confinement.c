// SPDX-License-Identifier: MIT
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "io/confinement.h"

static _Thread_local struct {
	bool may_exist;
	bool are_outdated;
	struct confinement at_start;
} kernel_workers;

bool confinement_equal(const struct confinement *a, const struct confinement *b)
{
	return !memcmp(a, b, sizeof(*a));
}

/* A call that a seccomp filter refuses gives a value too, which differs from that before. */
struct confinement confinement_of_caller(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct confinement now = { .no_new_privs = prctl(PR_GET_NO_NEW_PRIVS, 0L, 0L, 0L, 0L),
				   .seccomp_mode = prctl(PR_GET_SECCOMP, 0L, 0L, 0L, 0L) };

	syscall(SYS_capget, &header, now.capabilities);
	if (!confinement_equal(&now, &kernel_workers.at_start))
		kernel_workers_outdate();
	return now;
}

void kernel_workers_note_use(void)
{
	if (kernel_workers.may_exist)
		return;
	kernel_workers.at_start = confinement_of_caller();
	kernel_workers.may_exist = true;
}

void kernel_workers_outdate(void)
{
	kernel_workers.are_outdated = kernel_workers.may_exist;
}

bool kernel_workers_are_outdated(void)
{
	return kernel_workers.are_outdated;
}
