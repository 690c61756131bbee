/* SPDX-License-Identifier: MIT */
/*
 * What the kernel tells cheaply of a thread's restrictions. They belong to the thread, so a worker
 * that is older than a restriction does not have it. Landlock cannot be asked about, but needs
 * no_new_privs unless the thread is privileged, and a change of user shows in the capabilities.
 */
#ifndef IO_CONFINEMENT_H
#define IO_CONFINEMENT_H

#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

struct confinement {
	struct __user_cap_data_struct capabilities[_LINUX_CAPABILITY_U32S_3];
	int no_new_privs;
	int seccomp_mode;
};

/* A call that a seccomp filter refuses gives a value too, which differs from that before. */
static inline struct confinement confinement_of_caller(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct confinement now = { .no_new_privs = prctl(PR_GET_NO_NEW_PRIVS, 0L, 0L, 0L, 0L),
				   .seccomp_mode = prctl(PR_GET_SECCOMP, 0L, 0L, 0L, 0L) };

	syscall(SYS_capget, &header, now.capabilities);
	return now;
}

#endif
