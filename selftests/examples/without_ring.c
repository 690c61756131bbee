// SPDX-License-Identifier: GPL-2.0
/* without_ring EPERM|ENOSYS COMMAND... - run a command as a container's seccomp filter would. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support.h"

int main(int argc, char **argv)
{
	if (argc < 3 || (strcmp(argv[1], "EPERM") != 0 && strcmp(argv[1], "ENOSYS") != 0)) {
		fputs("usage: without_ring EPERM|ENOSYS COMMAND...\n", stderr);
		return 2;
	}
	refuse_syscall(SYS_io_uring_setup, strcmp(argv[1], "ENOSYS") != 0 ? EPERM : ENOSYS);
	execvp(argv[2], argv + 2);
	perror(argv[2]);
	return 127;
}
