/* SPDX-License-Identifier: MIT */
/* Changes to a file, a directory or a tree of directories. */
#ifndef FINLOOP_MONITOR_H
#define FINLOOP_MONITOR_H

#include <finloop/handle.h>
#include <finloop/loop.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fin_monitor;

#define FIN_MONITOR_TREE     0x1U /* watch the directories inside a directory too, to any depth */
#define FIN_MONITOR_EXISTING 0x2U /* report what is there at the start as created */
#define FIN_MONITOR_OPEN     0x4U /* open each regular file that the path comes to name */

/**
 * enum fin_change_kind - What a monitor reports.
 * @FIN_CHANGE_READY: the watches are in place, and changes are reported from here on. It comes once.
 * @FIN_CHANGE_CREATED: the name is new, or was moved in. What a new directory holds is reported
 *	next.
 * @FIN_CHANGE_DELETED: the name is gone, or was moved out, and so is everything below it
 * @FIN_CHANGE_REPLACED: the name now belongs to another file or directory, as if deleted and
 *	created
 * @FIN_CHANGE_RENAMED: it was moved with everything below it, and replaces whatever had the new name
 * @FIN_CHANGE_MODIFIED: the file was written to or truncated
 * @FIN_CHANGE_CLOSED: the file was open for writing, and has been closed
 * @FIN_CHANGE_ATTRIBUTES: its permissions, owner, times or extended attributes have changed
 * @FIN_CHANGE_OVERFLOW: the kernel dropped events. The monitor looks again and reports the names
 *	that have come and gone, but any file may have been changed or replaced without a report.
 * @FIN_CHANGE_UNWATCHED: changes in or below this name will be missed, and the rest is still watched.
 *	It is tried again when it is renamed or its attributes change.
 * @FIN_CHANGE_FAILED: the monitor has stopped, and only needs to be closed
 */
enum fin_change_kind {
	FIN_CHANGE_READY,
	FIN_CHANGE_CREATED,
	FIN_CHANGE_DELETED,
	FIN_CHANGE_REPLACED,
	FIN_CHANGE_RENAMED,
	FIN_CHANGE_MODIFIED,
	FIN_CHANGE_CLOSED,
	FIN_CHANGE_ATTRIBUTES,
	FIN_CHANGE_OVERFLOW,
	FIN_CHANGE_UNWATCHED,
	FIN_CHANGE_FAILED,
};

/**
 * struct fin_change - One report of a monitor.
 * @kind: what happened
 * @is_folder: whether it happened to a directory
 * @name: relative to the monitor's path, and empty for that path itself
 * @old_name: what a renamed entry was called before; otherwise NULL
 * @error: for FIN_CHANGE_UNWATCHED and FIN_CHANGE_FAILED, the cause; otherwise 0. -ENOSPC is the
 *	limit fs.inotify.max_user_watches, -EMFILE is that of descriptors or
 *	fs.inotify.max_user_instances, and -EOPNOTSUPP means that /proc is not mounted.
 * @fd: with FIN_MONITOR_OPEN, the file that the path has come to name, open for reading. It is
 *	the callback's to close. In every other report it is -1.
 * @size: the length of @fd's file when it was opened
 */
struct fin_change {
	enum fin_change_kind kind;
	bool is_folder;
	const char *name;
	const char *old_name;
	int error;
	int fd;
	int64_t size;
};

/**
 * typedef fin_change_cb - A monitor has something to report.
 * @ctx: the pointer that was given with it
 * @change: the report, which with its names is valid until the callback returns
 */
typedef void (*fin_change_cb)(void *ctx, const struct fin_change *change);

/**
 * fin_monitor_new() - Report changes to whatever a path names, until fin_close().
 * @loop: the loop
 * @monitor: receives the handle
 * @path: a file or a directory, which need not exist. A relative path starts at the directory that
 *	is current now.
 * @flags: any of FIN_MONITOR_TREE, FIN_MONITOR_EXISTING and FIN_MONITOR_OPEN, or 0
 * @cb: gets each change
 * @ctx: its argument
 *
 * The monitor follows the path, not the file: it notices when any directory or symbolic link on the
 * way is created, removed or replaced. Links on the way lead where they lead open(2), and those
 * inside a watched directory are not followed. The watches are set by a worker, so read the files
 * at FIN_CHANGE_READY and not before.
 *
 * FIN_MONITOR_OPEN is for reading a log. It implies FIN_MONITOR_EXISTING. Each file comes in
 * &fin_change.fd, unless it is the one that came last. Writes to the file that was last rotated
 * away are still reported, since its writer may take a while to move on.
 *
 * Return: 0; -EINVAL for an empty path or an unknown flag; -ENAMETOOLONG; -ENOENT if the current
 * directory has been removed; -ENOMEM, -FIN_ECLOSED or -FIN_EFORKED.
 */
int fin_monitor_new(struct fin_loop *loop, struct fin_monitor **monitor, const char *path,
		    unsigned int flags, fin_change_cb cb, void *ctx);

#ifdef __cplusplus
}
#endif

#endif
