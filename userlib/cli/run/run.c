// SPDX-License-Identifier: MIT
/* finloop run: start a program with libfinloop-uv preloaded. */
#include <unistd.h>

#include "cli/flags.h"
#include "cli/run/run.h"

static const char intro[] =
	"Usage: finloop run [--stats] [--] PROGRAM [ARGUMENT]...\n\n"
	"Run a program that uses a shared libuv, such as Node.js, so that its file calls skip\n"
	"libuv's thread pool where they can.\n\n";

/* The library prints nothing. With a bad variable it would silently leave every call to libuv. */
static void check_environment(void)
{
	struct fin_loop *loop = NULL;
	int err = fin_loop_new(&loop, FIN_OPTS(fin_loop_opts, .flags = FIN_LOOP_ANY_THREAD));

	if (err == -FIN_EENGINE || err == -FIN_EWATCHER || err == -FIN_EPOOLSIZE)
		die(EXIT_USAGE, "%s", fin_strerror(err));
	fin_loop_close(loop);
}

int run_main(int argc, char **argv)
{
	bool stats = false;
	const struct flag flag = {
		.name = "stats",
		.read = read_switch,
		.into = &stats,
		.help = "at exit, print how many file calls took each way",
	};
	int end = 1, stats_fd, wait_status;
	char **command;

	while (end < argc && argv[end][0] == '-' && strcmp(argv[end], "--") != 0)
		end++;
	flags_parse(&flag, 1, intro, end, argv);
	command = argv + end + (end < argc && !strcmp(argv[end], "--"));
	if (!command[0])
		die(EXIT_USAGE, "run needs a program: write finloop run -- PROGRAM");

	check_environment();
	add_preload();
	warn_of_static_libuv(command[0]);
	if (!stats) {
		execvp(command[0], command);
		die_of_exec(command[0], errno);
	}
	stats_fd = stats_create();
	wait_status = run_child(command, stats_fd);
	stats_print(stats_fd);
	exit_like(wait_status);
}
