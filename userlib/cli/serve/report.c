// SPDX-License-Identifier: MIT
/* Messages of a server that is running. One that would have to wait for its reader is dropped. */
#include <limits.h>
#include <poll.h>
#include <stdarg.h>
#include <unistd.h>

#include "cli/serve/serve.h"

__attribute__((format(printf, 1, 0))) static bool print_line(const char *format, va_list args)
{
	char line[PIPE_BUF / 2];

	if (poll(&(struct pollfd){ STDERR_FILENO, POLLOUT, 0 }, 1, 0) < 1)
		return false;
	vsnprintf(line, sizeof(line), format, args);
	fprintf(stderr, "finloop: %s\n", line);
	return true;
}

void report(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	print_line(format, args);
	va_end(args);
}

/* A thread prints at most one each second, since what fails for one request may fail for all. */
void complain(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	if (fin_now() >= worker.quiet_until_ns && print_line(format, args))
		worker.quiet_until_ns = fin_now() + FIN_SEC(1);
	va_end(args);
}
