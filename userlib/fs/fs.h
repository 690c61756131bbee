/* SPDX-License-Identifier: MIT */
/* What the file operations share. */
#ifndef FS_FS_H
#define FS_FS_H

#include <finloop/fs.h>

#include "loop/op.h"

int fs_copy_path(struct op *op, const char *path);

#endif
