/* SPDX-License-Identifier: MIT */
/* What the file operations share. Most are one call, described by a struct fs_call. */
#ifndef FS_FS_H
#define FS_FS_H

#include <finloop/attr.h>
#include <finloop/dir.h>

#include "loop/op.h"

#define TEMP_SUFFIX "XXXXXX"
#define TEMP_TRIES  100

/* An operation keeps a copy in its block, followed by the output and the paths. */
struct fs_call {
	const char *name;
	/* Either a row of io/kinds.def, or a compound call for a worker, which fails by errno. */
	enum io_kind kind;
	ssize_t (*run)(struct fs_call *call);
	bool is_long; /* True if run() can take seconds, as a copy or a sync can. */

	/* A descriptor that is given is held until the callback. One that is not is AT_FDCWD. */
	bool has_fd;
	bool has_to_fd;
	int fd;
	struct file_args args;
	size_t out_size; /* This much is allocated for args.out. */

	/* Called before each try, the first too. Returns whether to make it. May be NULL. */
	bool (*try)(struct fs_call *call, ssize_t last_result);
	unsigned int tries;
	int short_error; /* What stopped a run() that still returns a count. */

	/* Calls one of the typed callbacks. If NULL, cb gets the result. */
	void (*report)(const struct fs_call *call, ssize_t result);
	union {
		fin_result_cb cb;
		fin_contents_cb contents_cb;
		fin_stat_cb stat_cb;
		fin_statfs_cb statfs_cb;
		fin_dirents_cb dirents_cb;
	};
	void *ctx;
};

/* For a public function, whose loop and ctx parameters it uses. */
#define FS_START(...) fs_start(loop, &(struct fs_call){ .name = __func__, .ctx = ctx, __VA_ARGS__ })
#define ON_FD(given)  .has_fd = true, .fd = (given)
#define IN_DIR(given) .has_fd = (given) != AT_FDCWD, .fd = (given)
#define TO_DIR(given) .has_to_fd = (given) != AT_FDCWD, .args.to_fd = (given)

/* call.c */
fin_op fs_start(struct fin_loop *loop, const struct fs_call *call);
void fs_report_contents(const struct fs_call *call, ssize_t len);

/* transfer.c */
void fs_set_write_error(int error);

/* name.c */
void temp_rename(char *path);

#endif
