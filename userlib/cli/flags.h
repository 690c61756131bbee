/* SPDX-License-Identifier: MIT */
/* A command's flags, as one table for both parsing and --help. */
#ifndef CLI_FLAGS_H
#define CLI_FLAGS_H

#include "cli/cli.h"

struct flag {
	const char *name; /* If this is NULL, the row is a heading in the help. */
	const char *argument;
	/* Returns NULL, or what the value should have been. */
	const char *(*read)(void *into, const char *text);
	void *into; /* Where the value goes, or NULL if the flag may be repeated. */
	/* The default, which is read before the arguments and shown in the help. */
	const char *usual;
	const char *help;
};

/* Exits after --help, or on a mistake. @intro comes first in the help. */
void flags_parse(const struct flag *flags, size_t count, const char *intro, int argc, char **argv);

const char *read_switch(void *on, const char *text);	/* bool */
const char *read_path(void *path, const char *text);	/* const char * */
const char *read_count(void *count, const char *text);	/* uint32_t */
const char *read_time(void *time_ns, const char *text); /* uint64_t */
const char *read_size(void *bytes, const char *text);	/* uint64_t */
const char *read_address(void *addr, const char *text); /* struct fin_addr */

#endif
