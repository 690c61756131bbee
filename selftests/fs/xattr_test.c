// SPDX-License-Identifier: GPL-2.0
/* Extended attributes, against the system calls. A file system that lacks them must agree too. */
#include <linux/limits.h>

#include <kselftest_harness.h>

#include "files.h"
#include "ordinary_user.h"

RIG_FIXTURE(xattr);

static char got[XATTR_SIZE_MAX], wanted[XATTR_SIZE_MAX], value[XATTR_SIZE_MAX + 1];

static void keep(void *ctx, const char *data, ssize_t len)
{
	CHECK(len < 0 ? !data : !data[len]);
	if (len > 0)
		memcpy(got, data, len);
	record(ctx, len);
}

/* @theirs is what the system call has just returned. It has left any bytes in wanted. */
static bool agrees(ssize_t theirs, int error, fin_op ours)
{
	return AWAIT(ours) == (theirs < 0 ? -error : theirs) &&
	       (theirs <= 0 || !memcmp(got, wanted, theirs));
}

/* The call on "ours" is made by descriptor if @fd is one. */
static bool random_call_agrees(int fd)
{
	static const char *const names[] = { "user.a", "user.b", "trusted.a", "unknown.a", "" };
	static const size_t lens[] = { 0, 1, 300, sizeof(value) };
	const char *name = names[random_below(5)];
	size_t len = lens[random_below(4)];
	int flags = (int)random_below(3);
	ssize_t result;
	fin_op op;

	switch (random_below(4)) {
	case 0:
		pattern_fill(value, len, random_below(100));
		op = fd < 0 ? fin_fs_setxattr(loop, "ours", name, value, len, flags, record,
					      &waited) :
			      fin_fs_fsetxattr(loop, fd, name, value, len, flags, record, &waited);
		result = setxattr("theirs", name, value, len, flags);
		break;
	case 1:
		op = fd < 0 ? fin_fs_getxattr(loop, "ours", name, keep, &waited) :
			      fin_fs_fgetxattr(loop, fd, name, keep, &waited);
		result = getxattr("theirs", name, wanted, sizeof(wanted));
		break;
	case 2:
		op = fd < 0 ? fin_fs_listxattr(loop, "ours", keep, &waited) :
			      fin_fs_flistxattr(loop, fd, keep, &waited);
		result = listxattr("ours", wanted, sizeof(wanted));
		break;
	default:
		op = fd < 0 ? fin_fs_removexattr(loop, "ours", name, record, &waited) :
			      fin_fs_fremovexattr(loop, fd, name, record, &waited);
		result = removexattr("theirs", name);
	}
	return agrees(result, errno, op);
}

static bool random_calls_agree(void)
{
	int fd;

	file_make("ours", "", 0600);
	file_make("theirs", "", 0600);
	fd = own(open("ours", O_RDONLY));
	for (int i = 0; i < 300; i++) {
		if (!random_call_agrees(random_below(2) ? fd : -1))
			return false;
	}
	return true;
}

TEST_F(xattr, each_call_does_what_its_system_call_does)
{
	EXPECT_TRUE(random_calls_agree());
}

TEST_F(xattr, each_call_does_the_same_for_an_ordinary_user)
{
	become_ordinary_user();
	EXPECT_TRUE(random_calls_agree());
}

TEST_HARNESS_MAIN
