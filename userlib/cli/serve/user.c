// SPDX-License-Identifier: MIT
/* Giving up root for the user and group that --user names. */
#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cli/serve/serve.h"

static uid_t uid;
static gid_t gid;
static char *account; /* The user's name, or NULL for a number that has none. */

/* The highest number is no ID: the kernel takes it to mean "leave this as it is". */
static bool parse_id(const char *text, unsigned int *id)
{
	unsigned long long number = strtoull(text, NULL, 10);

	*id = (unsigned int)number;
	return text[0] && !text[strspn(text, "0123456789")] && number < UINT32_MAX;
}

static void find_account(const char *name)
{
	const struct passwd *entry = getpwnam(name);

	if (!entry && !parse_id(name, &uid))
		die(EXIT_FAILURE, "--user %s: there is no user \"%s\"", config.user, name);
	entry = entry ?: getpwuid(uid);
	if (!entry)
		return;
	uid = entry->pw_uid;
	gid = entry->pw_gid;
	account = must_have(strdup(entry->pw_name));
}

static void find_group(const char *name)
{
	const struct group *entry = getgrnam(name);

	if (entry)
		gid = entry->gr_gid;
	else if (!parse_id(name, &gid))
		die(EXIT_FAILURE, "--user %s: there is no group \"%s\"", config.user, name);
}

void user_find(void)
{
	char *name, *group_name;

	if (!config.user)
		return;
	group_name = strdupa(config.user);
	name = strsep(&group_name, ":");
	find_account(name);
	if (!uid)
		die(EXIT_USAGE, "--user %s is root: name another user, or leave the flag out",
		    config.user);
	if (group_name && group_name[0])
		find_group(group_name);
	else if (!account)
		die(EXIT_FAILURE, "--user %s has no account to take a group from: write %s:GROUP",
		    config.user, name);
}

/* Make a file that we have created the user's. Returns 0, or -1 with errno set. */
int user_give_file(int fd)
{
	return config.user ? fchownat(fd, "", uid, gid, AT_EMPTY_PATH) : 0;
}

/* A change of user keeps the capabilities of a process that was not root, or has secure bits. */
static int drop_capabilities(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

	return syscall(SYS_capset, &header, none) || prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
}

/*
 * Call this while there is one thread and no ring. Capabilities belong to a thread, and a ring's
 * kernel workers keep the credentials that they started with.
 */
void user_become(void)
{
	bool is_user_already;

	if (!config.user)
		return;
	is_user_already = geteuid() == uid && getegid() == gid;
	if (((account ? initgroups(account, gid) : setgroups(0, NULL)) && !is_user_already) ||
	    setresgid(gid, gid, gid) || setresuid(uid, uid, uid) || drop_capabilities())
		die(EXIT_FAILURE, "--user %s: %s: start as root, or leave the flag out",
		    config.user, strerror(errno));
	free(account);
}
