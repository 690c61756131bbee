/* SPDX-License-Identifier: MIT */
/*
 * Replacing a file, on a worker: a new file is staged under a hidden name in the same directory,
 * and is then renamed into place or discarded. Failures are negative errnos.
 */
#ifndef FS_REPLACE_H
#define FS_REPLACE_H

#include <limits.h>
#include <sys/stat.h>

#include "fs/fs.h"

#define STAGED_NAME ".new-" TEMP_SUFFIX

/* For opening what exists already, which may be a FIFO or a terminal. */
#define OPEN_FLAGS (O_CLOEXEC | O_NONBLOCK | O_NOCTTY)

struct replacement {
	int dir;	     /* An O_PATH descriptor, or -1. */
	char name[PATH_MAX]; /* The destination's name in the directory. */
	int links;	     /* How many symbolic links replace_follow() has followed. */
	bool in_proc;	     /* True if they led into /proc, where nothing can be replaced. */
	int fd;		     /* The staged file while it is open, or -1. */
	char staged[sizeof(STAGED_NAME)]; /* Empty unless a staged file exists. */
};

/* The file whose place a staged file takes. */
struct old_file {
	const char *path;
	struct stat stat;
	bool attrs_lost; /* Set if the staged file could not be given one of its attributes. */
};

/* True if the system does not allow or support a call, as opposed to having failed at it. */
static inline bool is_refusal(int err)
{
	return err == -EPERM || err == -EACCES || err == -EROFS || err == -EINVAL ||
	       err == -EOPNOTSUPP || err == -ENOSYS;
}

/* replace.c. Call replace_end() after replace_begin(), even if that failed. */
int replace_begin(struct replacement *new, int at, const char *path);
int replace_follow(struct replacement *new);
bool replace_is_forbidden(const struct replacement *new);
int replace_stage(struct replacement *new, mode_t mode);
int replace_publish(struct replacement *new, unsigned int rename_flags);
void replace_discard(struct replacement *new);
void replace_end(struct replacement *new);

/* inherit.c */
int inherit_attrs(int fd, struct old_file *old, mode_t *mode);
int narrow_by_acl(int fd, mode_t *mode);
int try_chmod(int fd, mode_t mode);

#endif
