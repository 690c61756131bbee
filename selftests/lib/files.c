// SPDX-License-Identifier: GPL-2.0
#include <endian.h>
#include <errno.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>

#include "files.h"

void file_make(const char *path, const char *text, mode_t mode)
{
	file_write(path, text, strlen(text));
	MUST(chmod(path, mode));
}

bool file_holds(const char *path, const char *text)
{
	char buf[256];

	return file_read(path, buf, sizeof(buf)) == (ssize_t)strlen(text) && !strcmp(buf, text);
}

struct stat file_lstat(const char *path)
{
	struct stat st;

	MUST(lstat(path, &st));
	return st;
}

mode_t file_mode(const char *path)
{
	return file_lstat(path).st_mode & 07777;
}

bool file_set_acl(const char *path, const char *kind, mode_t mode, int user_perm)
{
	const struct {
		struct posix_acl_xattr_header header;
		struct posix_acl_xattr_entry entries[5];
	} acl = {
		{ htole32(POSIX_ACL_XATTR_VERSION) },
		{
			{ htole16(ACL_USER_OBJ), htole16(mode >> 6 & 7), 0 },
			{ htole16(ACL_USER), htole16(user_perm), htole32(geteuid()) },
			{ htole16(ACL_GROUP_OBJ), 0, 0 },
			{ htole16(ACL_MASK), htole16(mode >> 3 & 7), 0 },
			{ htole16(ACL_OTHER), htole16(mode & 7), 0 },
		},
	};
	int failed = setxattr(path, kind, &acl, sizeof(acl), 0);

	CHECK(!failed || errno == EOPNOTSUPP);
	return !failed;
}

bool file_has_acl(const char *path)
{
	return getxattr(path, ACCESS_ACL, NULL, 0) > 0;
}

bool file_bind(const char *source, const char *target)
{
	if (!enter_namespace(CLONE_NEWNS))
		return false;
	/* This fails on the initial RAM disk, which shares its mounts with nobody. */
	mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL);
	MUST(mount(source, target, NULL, MS_BIND, NULL));
	return true;
}
