// SPDX-License-Identifier: GPL-2.0
/*
 * holder NOTIFY_SOCKET ADDRESS... -- COMMAND... - hold listening sockets as systemd does.
 *
 * Each SIGUSR1 starts the command. The holder prints the addresses, each start and exit, and each
 * notification. SIGTERM ends it, and the command too.
 */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

#define FIRST_FD 3

static int bind_to(const char *text, int type)
{
	struct fin_addr addr;
	int fd;

	CHECK(!fin_addr_parse(&addr, text));
	fd = socket(addr.sa.sa_family, type, 0);
	CHECK(fd >= 0 && !bind(fd, &addr.sa, addr.len));
	return fd;
}

static void hold(const char *address, int wanted_fd)
{
	struct fin_addr addr = { .len = sizeof(addr.storage) };
	char text[FIN_ADDR_TEXT_MAX];

	close(wanted_fd);
	CHECK(bind_to(address, SOCK_STREAM) == wanted_fd);
	CHECK(!listen(wanted_fd, SOMAXCONN) && !getsockname(wanted_fd, &addr.sa, &addr.len));
	printf("holding %s\n", fin_addr_format(&addr, text));
}

static void set_number(const char *name, int number)
{
	char text[16];

	snprintf(text, sizeof(text), "%d", number);
	setenv(name, text, 1);
}

static pid_t start(char **command)
{
	pid_t pid = fork();

	CHECK(pid >= 0);
	if (pid)
		return pid;
	set_number("LISTEN_PID", getpid());
	dprintf(STDOUT_FILENO, "started %d\n", getpid());
	execvp(command[0], command);
	abort();
}

static void print_notifications(int fd)
{
	char message[256];
	ssize_t len;

	while ((len = recv(fd, message, sizeof(message), MSG_DONTWAIT)) > 0)
		printf("%.*s\n", (int)len, message);
}

int main(int argc, char **argv)
{
	struct pollfd fds[2] = { { .events = POLLIN }, { .events = POLLIN } };
	char address[FIN_ADDR_TEXT_MAX];
	int count = 0, status;
	pid_t child = 0;
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGUSR1);
	sigaddset(&set, SIGCHLD);
	sigaddset(&set, SIGTERM);
	sigprocmask(SIG_BLOCK, &set, NULL);
	for (; 2 + count < argc && strcmp(argv[2 + count], "--") != 0; count++)
		hold(argv[2 + count], FIRST_FD + count);
	CHECK(3 + count < argc);
	set_number("LISTEN_FDS", count);
	setenv("NOTIFY_SOCKET", argv[1], 1);
	snprintf(address, sizeof(address), "unix:%s", argv[1]);
	fds[0].fd = bind_to(address, SOCK_DGRAM | SOCK_CLOEXEC);
	fds[1].fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
	for (;;) {
		struct signalfd_siginfo info = { 0 };

		fflush(stdout);
		poll(fds, 2, -1);
		CHECK(read(fds[1].fd, &info, sizeof(info)) > 0 || errno == EAGAIN);
		print_notifications(fds[0].fd);
		if (info.ssi_signo == SIGTERM)
			break;
		if (info.ssi_signo == SIGUSR1)
			child = start(argv + 3 + count);
		if (info.ssi_signo == SIGCHLD && waitpid(child, &status, WNOHANG) > 0) {
			printf("exited %d\n", status);
			child = 0;
		}
	}
	if (child && !kill(child, SIGTERM))
		waitpid(child, NULL, 0);
	return 0;
}
