// SPDX-License-Identifier: MIT
/* Running a program as a child, so that to others it looks as if it had replaced this process. */
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/run/run.h"

/* Return with every signal blocked. The child gets the mask and the actions that this process had. */
static pid_t start(char **argv)
{
	struct sigaction by_default = { .sa_handler = SIG_DFL }, on_child;
	pid_t parent = getpid(), child;
	sigset_t all, mask;
	int errors[2], error;

	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &mask);
	/* If SIGCHLD were ignored, the kernel would discard the child's status. */
	sigaction(SIGCHLD, &by_default, &on_child);
	child = pipe2(errors, O_CLOEXEC) ? -1 : fork();
	if (child < 0)
		die_of_exec(argv[0], errno);
	if (!child) {
		/* SIGKILL cannot be forwarded, so the kernel is asked to pass it on. */
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		if (getppid() != parent)
			raise(SIGKILL);
		sigaction(SIGCHLD, &on_child, NULL);
		sigprocmask(SIG_SETMASK, &mask, NULL);
		execvp(argv[0], argv);
		error = errno;
		_exit(write(errors[1], &error, sizeof(error)) < 0 ? EXIT_CANNOT_RUN : 0);
	}
	close(errors[1]);
	if (read(errors[0], &error, sizeof(error)) == sizeof(error)) {
		waitpid(child, NULL, 0);
		die_of_exec(argv[0], error);
	}
	close(errors[0]);
	return child;
}

/* When the program closes a pipe or a socket that it inherited, the other end must see that. */
static void close_all_but(int kept_fd)
{
	close(STDIN_FILENO);
	close(STDOUT_FILENO);
	for (int fd = STDERR_FILENO + 1; fd < kept_fd; fd++)
		close(fd);
	syscall(SYS_close_range, kept_fd + 1, ~0U, 0);
}

static bool should_forward(const siginfo_t *info, pid_t child)
{
	if (info->si_code != SI_KERNEL)
		return info->si_pid != child;
	/* A terminal signals its whole foreground group, but a hangup only the session's leader. */
	switch (info->si_signo) {
	case SIGHUP:
	case SIGCONT:
		return getsid(0) == getpid() || getpgid(child) != getpgrp();
	case SIGINT:
	case SIGQUIT:
	case SIGTSTP:
	case SIGTTIN:
	case SIGTTOU:
	case SIGWINCH:
		return getpgid(child) != getpgrp();
	default:
		return true;
	}
}

/* Let a blocked signal have its effect on this process. */
static void take_signal(int number)
{
	sigset_t one;

	sigemptyset(&one);
	sigaddset(&one, number);
	raise(number);
	sigprocmask(SIG_UNBLOCK, &one, NULL);
	sigprocmask(SIG_BLOCK, &one, NULL);
}

/* Return the program's wait status. Only standard error and @kept_fd, which is above it, stay open. */
int run_child(char **argv, int kept_fd)
{
	pid_t child = start(argv);
	siginfo_t info;
	sigset_t all;
	int status;

	close_all_but(kept_fd);
	sigfillset(&all);
	while (waitpid(child, &status, WNOHANG) != child) {
		int number = sigwaitinfo(&all, &info);

		if (number < 0 || number == SIGCHLD)
			continue;
		if (should_forward(&info, child))
			kill(child, number);
		/* A shell learns that its job has stopped only if this process stops too. */
		if (number == SIGTSTP || number == SIGTTIN || number == SIGTTOU)
			take_signal(number);
	}
	return status;
}

void exit_like(int wait_status)
{
	if (WIFEXITED(wait_status))
		exit(WEXITSTATUS(wait_status));
	/* A core dump of this process could overwrite the program's. */
	prctl(PR_SET_DUMPABLE, 0);
	signal(WTERMSIG(wait_status), SIG_DFL);
	take_signal(WTERMSIG(wait_status));
	/* The first process of a container cannot kill itself. */
	exit(128 + WTERMSIG(wait_status));
}
