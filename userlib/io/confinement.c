// SPDX-License-Identifier: MIT
#include <linux/seccomp.h>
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

/*
 * Only what can have changed is asked for. Restrictions are never lifted, a thread without
 * capabilities gains none, and it can get a seccomp filter only after no_new_privs. A call that such
 * a filter refuses gives a value too, which differs from that before.
 */
struct confinement confinement_since(const struct confinement *before)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	bool was_privileged = before->capabilities[0].permitted ||
			      before->capabilities[1].permitted;
	struct confinement now = *before;

	if (before->no_new_privs != 1)
		now.no_new_privs = prctl(PR_GET_NO_NEW_PRIVS, 0L, 0L, 0L, 0L);
	if (before->seccomp_mode != SECCOMP_MODE_FILTER && (was_privileged || now.no_new_privs))
		now.seccomp_mode = prctl(PR_GET_SECCOMP, 0L, 0L, 0L, 0L);
	if (was_privileged && syscall(SYS_capget, &header, now.capabilities))
		memset(now.capabilities, 0, sizeof(now.capabilities));
	if (!confinement_equal(&now, &kernel_workers.at_start))
		kernel_workers_outdate();
	return now;
}

struct confinement confinement_of_caller(void)
{
	return confinement_since(&CONFINEMENT_UNKNOWN);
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
