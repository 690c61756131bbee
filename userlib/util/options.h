/* SPDX-License-Identifier: MIT */
/* Reading what users configure: structs that carry their size, text, and the environment. */
#ifndef UTIL_OPTIONS_H
#define UTIL_OPTIONS_H

#include <finloop/extend.h>

#include "util/macros.h"

extern const char *const watcher_names[];

void options_write(void *theirs, const void *ours, size_t size);
bool options_trim(char *out, size_t size, const char *text);
bool options_number(const char *text, unsigned long max, uint32_t *number);
long options_env_number(const char *name, uint32_t if_unset, uint32_t max);
int options_env_choice(const char *name, const char *const choices[]);

#endif
