// SPDX-License-Identifier: GPL-2.0
/* Advice to the page cache, and the alignment for direct I/O. */
#include <kselftest_harness.h>

#include "rig.h"

RIG_FIXTURE(cache);

TEST_F(cache, advice_gets_the_result_of_the_system_call)
{
	int fds[3] = { own(open("file", O_RDWR | O_CREAT, 0600)), own(open(".", O_PATH)) };

	MUST(mkfifo("fifo", 0600));
	fds[2] = own(open("fifo", O_RDWR));
	for (int i = 0; i < 3; i++) {
		for (int advice = -1; advice <= POSIX_FADV_NOREUSE; advice++)
			EXPECT_EQ(
				-posix_fadvise(fds[i], 0, 0, advice),
				AWAIT(fin_fs_fadvise(loop, fds[i], 0, 0, advice, record, &waited)));
	}
	EXPECT_EQ(-EINVAL, AWAIT(fin_fs_fadvise(loop, fds[0], 0, -1, 0, record, &waited)));
}

TEST_F(cache, the_alignment_is_what_statx_tells_and_a_direct_write_accepts)
{
	int fd = own(open("file", O_RDWR | O_CREAT, 0600));
	ssize_t align = AWAIT(fin_fs_direct_alignment(loop, fd, record, &waited));
	struct statx st;
	char *buf;

	MUST(statx(fd, "", AT_EMPTY_PATH, STATX_DIOALIGN, &st));
	if (!st.stx_dio_offset_align) {
		EXPECT_EQ((st.stx_mask & STATX_DIOALIGN) ? -EINVAL : -EOPNOTSUPP, align);
		return;
	}
	ASSERT_TRUE(align == st.stx_dio_offset_align || align == st.stx_dio_mem_align);
	MUST(fcntl(fd, F_SETFL, O_DIRECT));
	buf = memset(aligned_alloc(align, 2 * align), 0, 2 * align);
	EXPECT_EQ(align, AWAIT(fin_fs_write(loop, fd, buf + align, align, align, record, &waited)));
	free(buf);
}

TEST_F(cache, a_file_system_that_tells_no_alignment_gives_an_error)
{
	int fd = own(open("/proc/self/stat", O_RDONLY));

	EXPECT_EQ(-EOPNOTSUPP, AWAIT(fin_fs_direct_alignment(loop, fd, record, &waited)));
}

TEST_HARNESS_MAIN
