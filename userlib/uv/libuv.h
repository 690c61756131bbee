/* SPDX-License-Identifier: MIT */
/* The libuv whose functions this library replaces. It is found at run time, and never linked. */
#ifndef UV_LIBUV_H
#define UV_LIBUV_H

#include <stdbool.h>
#include <uv.h>

#include "uv/counters.h"

/* clang-format off */
#define LIBUV_FUNCTIONS(X) \
	X(version) X(replace_allocator) X(cancel) X(loop_close) X(loop_delete) X(unref) \
	X(poll_init) X(poll_start) X(poll_stop) X(queue_work) X(library_shutdown) \
	X(fs_open) X(fs_close) X(fs_read) X(fs_stat) X(fs_lstat) X(fs_fstat) X(fs_access) \
	X(fs_readlink) X(fs_write) X(fs_fsync) X(fs_fdatasync) X(fs_ftruncate) X(fs_sendfile) \
	X(fs_unlink) X(fs_copyfile) X(fs_mkdir) X(fs_mkdtemp) X(fs_mkstemp) X(fs_rmdir) \
	X(fs_rename) X(fs_link) X(fs_symlink) X(fs_chmod) X(fs_fchmod) X(fs_chown) X(fs_fchown) \
	X(fs_lchown) X(fs_utime) X(fs_futime) X(fs_lutime) X(fs_scandir) X(fs_opendir) \
	X(fs_readdir) X(fs_closedir) X(fs_realpath) X(fs_statfs)
/* clang-format on */

struct libuv {
#define DECLARE(name) __typeof__(uv_##name) *(name);
	LIBUV_FUNCTIONS(DECLARE)
#undef DECLARE
	/* Whatever uv_fs_req_cleanup() frees has to come from libuv's allocator. */
	uv_malloc_func malloc;
	uv_free_func free;
	/* If this is false, its private fields may be anywhere, and every call is passed on as it is. */
	bool is_known;
	struct libuv *next;
};

struct libuv *libuv_for(const void *caller);

/* In an exported function, the libuv that its caller would have reached without this library. */
#define CALLERS_LIBUV() libuv_for(__builtin_return_address(0))

/* counters.c */
void count_call(enum preload_way way);
void recount_call(enum preload_way from, enum preload_way to);
void count_unknown_version(unsigned int version);

#endif
