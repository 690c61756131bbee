// SPDX-License-Identifier: MIT
/* Why a write stopped short. Its callback has room only for the count. */
#include "fs/fs.h"

static _Thread_local int write_error;

/* Call this on the loop's thread, just before the callback. */
void fs_set_write_error(int error)
{
	write_error = error;
}

int fin_fs_write_error(void)
{
	return write_error;
}
