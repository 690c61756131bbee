// SPDX-License-Identifier: MIT
/* The table of kinds, made from the rows of kinds.def. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "io/blocking.h"
#include "io/inline.h"
#include "io/nowait.h"
#include "io/whole_file.h"

/* What the quick form of a row sets. */
#define QUICK_NOWAIT(name) .nowait = nowait_##name
#define QUICK_INLINE(name) .inline_form = inline_##name
#define QUICK_TRANSFER	   QUICK_NOWAIT(transfer), QUICK_INLINE(transfer)
#define QUICK_NULL	   .nowait = NULL

#define IO_KIND(name, args, flags, quick_form, pool_name, call)               \
	static ssize_t blocking_##name(struct io *io)                         \
	{                                                                     \
		__attribute__((unused)) const struct file_args *a = io->file; \
		__attribute__((unused)) int fd = io->fd;                      \
                                                                              \
		return call;                                                  \
	}
#include "io/kinds.def"
#undef IO_KIND

const struct io_kind_info io_kinds[NR_IO_KINDS] = {
#define IO_KIND(name, args, flags, quick_form, pool_name, call) \
	[IO_##name] = { .arguments = IO_ARGS_##args,            \
			.traits = (flags),                      \
			QUICK_##quick_form,                     \
			.pool = IO_POOL_##pool_name,            \
			.blocking = blocking_##name },
#include "io/kinds.def"
#undef IO_KIND
};
