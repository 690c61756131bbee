/* SPDX-License-Identifier: MIT */
/* What the commands share. They use only the public API and the header-only parts of util/. */
#ifndef CLI_CLI_H
#define CLI_CLI_H

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <finloop/finloop.h>

#include "util/macros.h"

#define EXIT_USAGE 2

int serve_main(int argc, char **argv);
int run_main(int argc, char **argv);
int doctor_main(int argc, char **argv);

/* text.c */
__attribute__((noreturn, format(printf, 2, 3))) void die(int status, const char *format, ...);
void *must_have(void *memory);
void append(char **list, const char *separator, const char *item);
char *put_escaped(char *out, const char *text);

/* What put_escaped() writes at most, with a NUL. */
#define ESCAPED_SIZE(len) (4 * (len) + 1)

#endif
