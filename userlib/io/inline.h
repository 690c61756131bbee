/* SPDX-License-Identifier: MIT */
/*
 * The inline forms: file calls on the loop's own thread. Each first has the kernel show that the
 * call will not wait for storage. If it cannot, or if anything unexpected happens, the form says what
 * the call needs instead, and a later tier makes the plain call.
 */
#ifndef IO_INLINE_H
#define IO_INLINE_H

#include "io/io.h"
#include "io/mount.h"

/* The most that one inline call copies. */
#define MAX_INLINE_BYTES (256 << 10)

#define RECENT_OPENS 256

/* A file that statx() has just described. */
struct known_file {
	int fd;
	const struct mount *mount;
	struct statx st;
};

/* A file as it was between two changes. */
struct file_version {
	uint64_t inode;
	uint64_t changed_ns;
};

/*
 * The dispatcher makes its choices in rounds, usually one before each poll.
 */
struct inline_context {
	struct mount_table mounts;
	uint64_t now_ns;	     /* When the round began. */
	size_t copied;		     /* How many bytes this round has moved. */
	unsigned int nr_whole_files; /* Those that may be open while they wait for a later tier. */

	/* The last read, if it was inline and no other call has followed: see inline_transfer.c. */
	struct known_file last_read;
	uint64_t last_read_expires_ns;

	/* These are for inline_path.c. The first has, by descriptor, a change that a close followed. */
	struct file_version closed_since[RECENT_OPENS];
	uint64_t last_mount_id;
	bool paths_cross_mounts;
};

/* inline_path.c */
enum io_need inline_open(struct inline_context *context, struct io *io);
enum io_need inline_close(struct inline_context *context, struct io *io);
enum io_need inline_statx(struct inline_context *context, struct io *io);
enum io_need inline_access(struct inline_context *context, struct io *io);
enum io_need inline_readlink(struct inline_context *context, struct io *io);
enum io_need inline_read_file(struct inline_context *context, struct io *io);

/* inline_transfer.c */
enum io_need inline_transfer(struct inline_context *context, struct io *io);
bool pages_are_ready(struct inline_context *context, int fd, uint64_t start, size_t len);
enum io_need need_of_descriptor(const struct io *io, mode_t mode);
enum io_need read_if_cached(struct inline_context *context, const struct known_file *file,
			    struct io *io);

/* For a call that could have been inline on this mount, had it not had to wait. */
static inline enum io_need need_of_mount(const struct mount *mount)
{
	return mount->storage == STORAGE_DISK ? NEEDS_DISK : NEEDS_THREAD;
}

/* How an inline form ends once it has made its call. */
static inline enum io_need inline_result(struct io *io, int result)
{
	io->result = result;
	return NEEDS_NOTHING;
}

#endif
