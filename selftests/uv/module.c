// SPDX-License-Identifier: GPL-2.0
/* A module for loader.c that makes an asynchronous stat. With VERSION it lies about libuv's. */
#include <stdio.h>
#include <uv.h>

int use_libuv(void);

#ifdef VERSION
unsigned int uv_version(void)
{
	return VERSION;
}
#endif

static void print_result(uv_fs_t *request)
{
	puts(request->result ? uv_err_name((int)request->result) : "ran");
	uv_fs_req_cleanup(request);
}

int use_libuv(void)
{
	uv_fs_t request;
	uv_loop_t loop;

	return uv_loop_init(&loop) || uv_fs_stat(&loop, &request, "/", print_result) ||
	       uv_run(&loop, UV_RUN_DEFAULT) || uv_loop_close(&loop);
}
