/* SPDX-License-Identifier: GPL-2.0 */
/* Making files with given attributes, and looking at what became of them. */
#ifndef SELFTESTS_FILES_H
#define SELFTESTS_FILES_H

#include <sys/stat.h>

#include "support.h"

#define ACCESS_ACL  "system.posix_acl_access"
#define DEFAULT_ACL "system.posix_acl_default"

void file_make(const char *path, const char *text, mode_t mode);
bool file_holds(const char *path, const char *text);
struct stat file_lstat(const char *path);
mode_t file_mode(const char *path);
/*
 * Sets an ACL that amounts to @mode, in which one named user has @user_perm and the owning group
 * has nothing. Returns false if the file system has no ACLs.
 */
bool file_set_acl(const char *path, const char *kind, mode_t mode, int user_perm);
bool file_has_acl(const char *path);
/* Enters a mount namespace, so call it before the loop has started a thread. False if refused. */
bool file_bind(const char *source, const char *target);

#endif
