// SPDX-License-Identifier: MIT
/* The finloop command. */
#include "cli/cli.h"

static const char usage[] =
	"Usage: finloop COMMAND [FLAG]...\n"
	"\n"
	"  serve    serve files, and proxy to backends through a connection pool\n"
	"  run      run a libuv program, such as Node.js, with faster file calls\n"
	"  doctor   check this host: the ring, the module, limits, TCP settings and sockets\n"
	"\n"
	"  -h, --help      this text; after a command, its flags\n"
	"  -V, --version   the version\n";

static int run(int argc, char **argv)
{
	const char *command = argv[0];

	if (!strcasecmp(command, "serve"))
		return serve_main(argc, argv);
	if (!strcasecmp(command, "run"))
		return run_main(argc, argv);
	if (!strcasecmp(command, "doctor"))
		return doctor_main(argc, argv);
	if (!strcmp(command, "--version") || !strcmp(command, "-V"))
		printf("finloop %s\n", fin_version());
	else if (!strcmp(command, "--help") || !strcmp(command, "-h") ||
		 !strcasecmp(command, "help"))
		fputs(usage, stdout);
	else
		die(EXIT_USAGE, "%s is not a command: use serve, run or doctor, or see --help",
		    command);
	return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	int status;

	if (argc < 2) {
		fputs(usage, stderr);
		return EXIT_USAGE;
	}
	status = run(argc - 1, argv + 1);
	if (fflush(stdout))
		die(EXIT_FAILURE, "cannot write the output: %s", strerror(errno));
	return status;
}
