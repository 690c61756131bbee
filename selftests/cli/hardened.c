// SPDX-License-Identifier: GPL-2.0
/* hardened COMMAND... - run a command without the ring and openat2(), as a strict systemd unit would. */
#include <errno.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support.h"

int main(int argc, char **argv)
{
	CHECK(argc > 1);
	refuse_syscall(SYS_io_uring_setup, EPERM);
	refuse_syscall(SYS_openat2, ENOSYS);
	execvp(argv[1], argv + 1);
	perror(argv[1]);
	return 127;
}
