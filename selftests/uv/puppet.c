// SPDX-License-Identifier: GPL-2.0
/*
 * puppet count INLINE WORKER LIBUV VERSION - add to the counters, as the preloaded library would.
 * puppet signals - print the pid, then each signal and whether a terminal sent it, until SIGRTMIN.
 * puppet terminal COMMAND... - run a command that ends in `puppet signals` on a new terminal, type
 *   Ctrl-C, and print what it says.
 * puppet status COMMAND... - run a command, and print whether it exited or was killed.
 */
#include <err.h>
#include <fcntl.h>
#include <pty.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "uv/counters.h"

static void count(char **numbers)
{
	int fd = open(getenv(COUNTERS_VARIABLE) ?: "", O_RDWR);
	struct preload_counters *counters = mmap(NULL, sizeof(*counters), PROT_READ | PROT_WRITE,
						 MAP_SHARED, fd, 0);

	if (counters == MAP_FAILED)
		err(1, "the counters");
	for (int way = 0; way < NR_WAYS; way++)
		counters->calls[way] += strtoull(numbers[way], NULL, 0);
	counters->unknown_version = strtoul(numbers[NR_WAYS], NULL, 0);
}

static void print_signals(void)
{
	siginfo_t info;
	sigset_t all;

	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	dprintf(STDOUT_FILENO, "%d\n", getpid());
	while (sigwaitinfo(&all, &info) > 0 && info.si_signo != SIGRTMIN)
		dprintf(STDOUT_FILENO, "%s from %s\n", sigabbrev_np(info.si_signo),
			info.si_code == SI_KERNEL ? "the terminal" : "a process");
}

/*
 * Two pending SIGINTs would merge into one, so the command is kept stopped until the program has
 * taken the terminal's. SIGRTMIN is taken after any signal with a lower number.
 */
static void type_interrupt(char **command)
{
	struct termios modes = { .c_lflag = ISIG | NOFLSH, .c_cc[VINTR] = 3 };
	int terminal;
	pid_t child = forkpty(&terminal, NULL, &modes, NULL);
	char line[256];
	FILE *output;

	if (child < 0)
		err(1, "forkpty");
	if (!child) {
		execvp(command[0], command);
		err(1, "%s", command[0]);
	}
	output = fdopen(terminal, "r");
	if (!fgets(line, sizeof(line), output) || kill(child, SIGSTOP) ||
	    waitpid(child, NULL, WUNTRACED) != child || write(terminal, "\3", 1) != 1 ||
	    !fgets(line, sizeof(line), output))
		err(1, "the terminal");
	kill(child, SIGCONT);
	kill(child, SIGRTMIN);
	do
		fputs(line, stdout);
	while (fgets(line, sizeof(line), output));
	waitpid(child, NULL, 0);
	fclose(output);
}

static void print_status(char **command)
{
	int status;

	if (!fork()) {
		execvp(command[0], command);
		err(1, "%s", command[0]);
	}
	if (wait(&status) < 0)
		err(1, "wait");
	if (WIFEXITED(status))
		printf("exit %d\n", WEXITSTATUS(status));
	else
		printf("killed by %s\n", sigabbrev_np(WTERMSIG(status)));
}

int main(int argc, char **argv)
{
	if (argc == 3 + NR_WAYS && !strcmp(argv[1], "count"))
		count(argv + 2);
	else if (argc == 2 && !strcmp(argv[1], "signals"))
		print_signals();
	else if (argc > 2 && !strcmp(argv[1], "terminal"))
		type_interrupt(argv + 2);
	else if (argc > 2 && !strcmp(argv[1], "status"))
		print_status(argv + 2);
	else
		errx(2, "the first comment of puppet.c has the usage");
	return 0;
}
