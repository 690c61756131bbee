/* SPDX-License-Identifier: MIT */
/*
 * What the kernel tells cheaply of a thread's restrictions. They belong to the thread, so a worker
 * that is older than a restriction does not have it. Landlock cannot be asked about, but needs
 * no_new_privs unless the thread is privileged, and a change of user shows in the capabilities.
 */
#ifndef IO_CONFINEMENT_H
#define IO_CONFINEMENT_H

#include <linux/capability.h>
#include <stdbool.h>

struct confinement {
	struct __user_cap_data_struct capabilities[_LINUX_CAPABILITY_U32S_3];
	int no_new_privs;
	int seccomp_mode;
};

/* No thread has this, and any can follow it. It stands for workers that differ among themselves. */
#define CONFINEMENT_UNKNOWN \
	((struct confinement){ .capabilities[0].permitted = 1, .no_new_privs = 2 })

struct confinement confinement_of_caller(void);
/* The same, with fewer system calls for a thread that had @before. */
struct confinement confinement_since(const struct confinement *before);
bool confinement_equal(const struct confinement *a, const struct confinement *b);

/*
 * A ring's kernel workers take their credentials from each call, but keep the root directory and the
 * namespaces that they started with. They serve all the rings of one thread, and cannot be replaced.
 * They are outdated once one of the calls above has seen that thread change, or on request.
 */
void kernel_workers_note_use(void);
void kernel_workers_outdate(void);
bool kernel_workers_are_outdated(void);

#endif
