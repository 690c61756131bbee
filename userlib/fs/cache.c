// SPDX-License-Identifier: MIT
/* Advising the page cache, and finding out how to bypass it. */
#include "fs/fs.h"

fin_op fin_fs_fadvise(struct fin_loop *loop, int fd, int64_t offset, int64_t len, int advice,
		      fin_result_cb cb, void *ctx)
{
	return FS_START(.kind = IO_FADVISE, ON_FD(fd), .args.offset = offset, .args.size = len,
			.args.flags = advice, .cb = cb);
}

static ssize_t run_direct_alignment(struct fs_call *call)
{
	struct statx st;

	if (statx(call->fd, "", AT_EMPTY_PATH, STATX_DIOALIGN, &st))
		return -1;
	if (!(st.stx_mask & STATX_DIOALIGN))
		return set_errno(-EOPNOTSUPP);
	if (!st.stx_dio_offset_align)
		return set_errno(-EINVAL);
	return st.stx_dio_mem_align > st.stx_dio_offset_align ? st.stx_dio_mem_align :
								st.stx_dio_offset_align;
}

fin_op fin_fs_direct_alignment(struct fin_loop *loop, int fd, fin_result_cb cb, void *ctx)
{
	return FS_START(.run = run_direct_alignment, ON_FD(fd), .cb = cb);
}
