/* SPDX-License-Identifier: MIT */
/* The parts of finloop run. */
#ifndef CLI_RUN_H
#define CLI_RUN_H

#include "cli/cli.h"

/* The exit statuses that shells use. */
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND	127

/* preload.c */
void add_preload(void);

/* program.c */
void warn_of_static_libuv(const char *name);
__attribute__((noreturn)) void die_of_exec(const char *name, int error);

/* elf.c */
bool elf_contains_libuv(const void *image, size_t size);

/* child.c */
int run_child(char **argv, int kept_fd);
__attribute__((noreturn)) void exit_like(int wait_status);

/* stats.c */
int stats_create(void);
void stats_print(int fd);

#endif
