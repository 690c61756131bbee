/* SPDX-License-Identifier: MIT */
/* Small helpers that any C program needs. */
#ifndef UTIL_MACROS_H
#define UTIL_MACROS_H

#include <stddef.h>

#ifndef ARRAY_SIZE
#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#endif

#define container_of(ptr, type, member) ((type *)((char *)(ptr) - (offsetof(type, member))))
#define offsetofend(type, member)	(offsetof(type, member) + sizeof(((type *)0)->member))

static inline size_t min_size(size_t a, size_t b)
{
	return a < b ? a : b;
}

#endif
