// SPDX-License-Identifier: MIT
/*
 * Giving a staged file the owner, group, ACL and extended attributes of the file that it replaces.
 * Access is checked only when a file is opened, so no step may grant more than the last one does.
 */
#include <endian.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>

#include <linux/limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>

#include "fs/replace.h"

#define ACCESS_ACL "system.posix_acl_access"

/* A file system such as vfat has no modes to set, and another user's file is not ours to change. */
int try_chmod(int fd, mode_t mode)
{
	return fchmod(fd, mode) && !is_refusal(-errno) ? -errno : 0;
}

/* A refusal only loses an attribute, and so does an old file that has vanished meanwhile. */
static int note_loss(struct old_file *old, int err)
{
	if (!is_refusal(err) && err != -ENOENT)
		return err;
	old->attrs_lost = true;
	return 0;
}

static bool means_absent(int error)
{
	return error == ENODATA || error == EOPNOTSUPP;
}

/* The ACL is set apart, and the other three vouch for the old contents. */
static bool is_inherited(const char *name)
{
	static const char *const skipped[] = { ACCESS_ACL, "security.capability", "security.ima",
					       "security.evm" };

	for (size_t i = 0; i < ARRAY_SIZE(skipped); i++) {
		if (!strcmp(name, skipped[i]))
			return false;
	}
	return true;
}

static int inherit_xattr(int fd, struct old_file *old, const char *name, char *value)
{
	ssize_t len = getxattr(old->path, name, value, XATTR_SIZE_MAX);

	if (len < 0)
		return errno == ENODATA ? 0 : note_loss(old, -errno);
	if (!fsetxattr(fd, name, value, len, 0))
		return 0;
	/* A security module that refuses a label has given the file one of its own. */
	if (is_refusal(-errno) && !strncmp(name, "security.", strlen("security.")))
		return 0;
	return note_loss(old, -errno);
}

static int inherit_xattrs(int fd, struct old_file *old)
{
	ssize_t len = listxattr(old->path, NULL, 0);
	char *names;
	int err;

	if (len <= 0)
		return !len || means_absent(errno) ? 0 : note_loss(old, -errno);
	names = malloc(XATTR_LIST_MAX + XATTR_SIZE_MAX);
	if (!names)
		return -ENOMEM;
	len = listxattr(old->path, names, XATTR_LIST_MAX);
	err = len < 0 ? note_loss(old, -errno) : 0;
	for (ssize_t at = 0; at < len && !err; at += strlen(names + at) + 1) {
		if (is_inherited(names + at))
			err = inherit_xattr(fd, old, names + at, names + XATTR_LIST_MAX);
	}
	free(names);
	return err;
}

/* Setting an ACL also sets the mode, so the ACL is first changed as chmod() would change it. */
static int inherit_acl_with_mode(int fd, const char *path, mode_t mode)
{
	struct posix_acl_xattr_header *acl = malloc(XATTR_SIZE_MAX);
	struct posix_acl_xattr_entry *entry;
	ssize_t len;
	int err;

	if (!acl)
		return -ENOMEM;
	len = getxattr(path, ACCESS_ACL, acl, XATTR_SIZE_MAX);
	for (entry = (void *)(acl + 1); (char *)(entry + 1) - (char *)acl <= len; entry++) {
		if (le16toh(entry->e_tag) == ACL_MASK)
			entry->e_perm = htole16((mode & S_IRWXG) >> 3);
		else if (le16toh(entry->e_tag) == ACL_OTHER)
			entry->e_perm = htole16(mode & S_IRWXO);
	}
	err = len < 0 || fsetxattr(fd, ACCESS_ACL, acl, len, 0) ? -errno : 0;
	free(acl);
	return err;
}

/* The directory's default ACL may have given the staged file entries that the old file lacks. */
static int remove_acl(int fd)
{
	if (fgetxattr(fd, ACCESS_ACL, NULL, 0) < 0)
		return means_absent(errno) ? 0 : -errno;
	return fremovexattr(fd, ACCESS_ACL) ? -errno : 0;
}

static int inherit_acl(int fd, const struct old_file *old, bool same_group, mode_t *mode)
{
	if (getxattr(old->path, ACCESS_ACL, NULL, 0) < 0)
		return means_absent(errno) ? remove_acl(fd) : -errno;
	/* The entry for the owning group must not pass to another group. */
	if (!same_group)
		return -EPERM;
	/* The kernel ignores an ACL whose mask is empty, and so those it shut out become others. */
	if (!(*mode & S_IRWXG) && (old->stat.st_mode & S_IRWXG))
		*mode &= ~S_IRWXO;
	return inherit_acl_with_mode(fd, old->path, *mode);
}

/*
 * Narrow *@mode to what a file without the ACL of @fd may grant. With an ACL the group's bits are
 * only a mask, and a user or group that an entry names may be any of the group or the others.
 */
int narrow_by_acl(int fd, mode_t *mode)
{
	struct posix_acl_xattr_header *acl;
	struct posix_acl_xattr_entry *entry;
	mode_t mask = (*mode & S_IRWXG) >> 3;
	ssize_t len = fgetxattr(fd, ACCESS_ACL, NULL, 0);

	if (len < 0)
		return means_absent(errno) || is_refusal(-errno) ? 0 : -errno;
	acl = malloc(XATTR_SIZE_MAX);
	if (!acl)
		return -ENOMEM;
	len = fgetxattr(fd, ACCESS_ACL, acl, XATTR_SIZE_MAX);
	if (len < 0)
		*mode &= S_IRWXU;
	for (entry = (void *)(acl + 1); (char *)(entry + 1) - (char *)acl <= len; entry++) {
		mode_t allowed = le16toh(entry->e_perm) & mask;

		if (le16toh(entry->e_tag) == ACL_GROUP_OBJ)
			*mode &= ~S_IRWXG | allowed << 3;
		else if (le16toh(entry->e_tag) & (ACL_USER | ACL_GROUP))
			*mode &= S_IRWXU | allowed << 3 | allowed;
	}
	free(acl);
	return 0;
}

/* Users move between the group and the others, so both get only what both had. */
static mode_t mode_for_another_group(mode_t mode, mode_t old)
{
	mode_t shared = old & (old >> 3) & S_IRWXO;

	return mode & (S_ISVTX | S_IRWXU | shared << 3 | shared);
}

/*
 * @fd must be private and still empty. It gets *@mode, which is narrowed if the owner, the group
 * or the ACL cannot be kept. The set-ID bits are left to the caller, because a write clears them.
 */
int inherit_attrs(int fd, struct old_file *old, mode_t *mode)
{
	bool same_group = true;
	struct stat staged;
	int err;

	if (fstat(fd, &staged))
		return -errno;
	if (staged.st_gid != old->stat.st_gid && fchown(fd, -1, old->stat.st_gid)) {
		err = note_loss(old, -errno);
		if (err)
			return err;
		same_group = false;
		*mode = mode_for_another_group(*mode, old->stat.st_mode);
	}
	err = inherit_xattrs(fd, old);
	if (err)
		return err;
	err = inherit_acl(fd, old, same_group, mode);
	/* Without its ACL, no mode but a private one is sure to shut out the same users. */
	if (err)
		*mode &= S_IRWXU;
	err = note_loss(old, err) ?: try_chmod(fd, *mode & ~(S_ISUID | S_ISGID));
	if (err || staged.st_uid == old->stat.st_uid)
		return err;

	/* The owner comes last, because a file that was given away is no longer ours to change. */
	*mode &= ~(S_ISUID | S_ISGID);
	return fchown(fd, old->stat.st_uid, -1) ? note_loss(old, -errno) : 0;
}
