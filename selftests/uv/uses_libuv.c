// SPDX-License-Identifier: GPL-2.0
/* The least program that has libuv's file calls, to be linked statically and dynamically. */
#include <stdio.h>
#include <uv.h>

int main(void)
{
	uv_fs_t request;
	int err = uv_fs_stat(NULL, &request, "/", NULL);

	uv_fs_req_cleanup(&request);
	puts(err ? uv_err_name(err) : "ran");
	return err != 0;
}
