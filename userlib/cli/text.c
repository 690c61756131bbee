// SPDX-License-Identifier: MIT
/* Text for people to read. */
#include <stdarg.h>

#include "cli/cli.h"

void die(int status, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	fputs("finloop: ", stderr);
	vfprintf(stderr, format, args);
	fputc('\n', stderr);
	va_end(args);
	exit(status);
}

/* Exit if an allocation has failed. Use this only at start-up, or in a command that ends soon. */
void *must_have(void *memory)
{
	if (!memory)
		die(EXIT_FAILURE, "out of memory");
	return memory;
}

/* Add an item to a list, which is NULL while it is empty. */
void append(char **list, const char *separator, const char *item)
{
	char *longer;

	if (asprintf(&longer, "%s%s%s", *list ?: "", *list ? separator : "", item) < 0)
		must_have(NULL);
	free(*list);
	*list = longer;
}

/* Escape untrusted text, so that it cannot end its quotes or its line, or control a terminal. */
char *put_escaped(char *out, const char *text)
{
	for (const unsigned char *c = (const void *)text; *c; c++) {
		if (*c >= ' ' && *c < 0x7f && *c != '"' && *c != '\\')
			*out++ = (char)*c;
		else
			out += sprintf(out, "\\x%02x", *c);
	}
	*out = '\0';
	return out;
}
