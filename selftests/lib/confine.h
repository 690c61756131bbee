/* SPDX-License-Identifier: GPL-2.0 */
/* Restrictions that apply to the calling thread alone, and to what it creates afterwards. */
#ifndef SELFTESTS_CONFINE_H
#define SELFTESTS_CONFINE_H

#include <linux/capability.h>
#include <linux/landlock.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support.h"

static inline void forbid_new_privileges(void)
{
	MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
}

static inline void drop_capabilities(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

	MUST(syscall(SYS_capset, &header, none));
}

static inline bool has_landlock(void)
{
	return syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) > 0;
}

/* Forbid the LANDLOCK_ACCESS_FS_ rights in @access everywhere. It needs no_new_privs. */
static inline void forbid_by_landlock(uint64_t access)
{
	struct landlock_ruleset_attr attr = { .handled_access_fs = access };
	int ruleset = MUST(syscall(SYS_landlock_create_ruleset, &attr, sizeof(attr), 0));

	MUST(syscall(SYS_landlock_restrict_self, ruleset, 0));
	close(ruleset);
}

#endif
