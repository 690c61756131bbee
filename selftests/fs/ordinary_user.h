/* SPDX-License-Identifier: GPL-2.0 */
/* Running the rest of a test without privilege. */
#ifndef SELFTESTS_FS_ORDINARY_USER_H
#define SELFTESTS_FS_ORDINARY_USER_H

#include <sys/prctl.h>

#include "rig.h"

#define ORDINARY_USER 65534

/* The user gets the test's directory, so that the teardown can still remove it. */
static inline void become_ordinary_user(void)
{
	if (!geteuid())
		MUST(chown(".", ORDINARY_USER, ORDINARY_USER));
	become_nobody();
}

/* For root, who can change back. */
static inline void act_as(uid_t user)
{
	MUST(seteuid(user));
	/* The leak check traces its own process. */
	MUST(prctl(PR_SET_DUMPABLE, 1));
}

#endif
