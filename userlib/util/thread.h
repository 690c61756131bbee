/* SPDX-License-Identifier: MIT */
/* Starting the library's threads. They block all signals but those that report their own faults. */
#ifndef UTIL_THREAD_H
#define UTIL_THREAD_H

#include <pthread.h>

/* The stack is at least as large as a main thread's, since the thread may run a user's code. */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *arg), void *arg);
/* This is for a thread that only makes system calls, of which there can be thousands. */
int thread_start_small(pthread_t *thread, const char *name, void *(*run)(void *arg), void *arg);

/* How many CPUs the calling thread may run on. */
unsigned int thread_count_cpus(void);

#endif
