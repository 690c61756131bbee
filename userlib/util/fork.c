// SPDX-License-Identifier: MIT
#include <pthread.h>

#include "util/fork.h"

unsigned int fork_generation;

static void count_fork(void)
{
	fork_generation++;
}

static __attribute__((constructor)) void watch_for_forks(void)
{
	pthread_atfork(NULL, NULL, count_fork);
}
