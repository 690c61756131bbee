/* SPDX-License-Identifier: MIT */
/* Telling whether an object was made before a fork(), and so belongs to the parent process. */
#ifndef UTIL_FORK_H
#define UTIL_FORK_H

/* How many calls of fork() lie between the program's start and this process. */
extern unsigned int fork_generation;

#endif
