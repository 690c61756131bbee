// SPDX-License-Identifier: GPL-2.0
/*
 * A module for loader.c that stands for one with libuv linked into it. The linker takes only the
 * files of the archive that are used, so it has no uv_version().
 */
#include <stdio.h>
#include <uv.h>

int use_libuv(void);

void uv_unref(uv_handle_t *handle)
{
}

int uv_fs_stat(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_fs_cb cb)
{
	cb(req);
	return 0;
}

static void print(uv_fs_t *request)
{
	puts("ran");
}

int use_libuv(void)
{
	/* The pointer keeps the compiler from binding the call to the function above. */
	__typeof__(uv_fs_stat) *volatile stat = uv_fs_stat;
	uv_fs_t request;

	return stat(NULL, &request, "/", print) != 0;
}
