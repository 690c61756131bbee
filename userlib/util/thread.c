// SPDX-License-Identifier: MIT
#include <sched.h>
#include <signal.h>

#include "util/macros.h"
#include "util/thread.h"

/* A main thread usually has this much. */
#define USUAL_STACK_SIZE ((size_t)8 << 20)
/* The program's thread-local variables take their room from it too. */
#define SMALL_STACK_SIZE ((size_t)512 << 10)

static int create(pthread_t *thread, size_t stack_size, void *(*run)(void *arg), void *arg)
{
	pthread_attr_t attr;
	int err;

	pthread_attr_init(&attr);
	pthread_attr_setstacksize(&attr, stack_size);
	err = pthread_create(thread, &attr, run, arg);
	pthread_attr_destroy(&attr);
	return err;
}

/* If @stack_size is too large to map or too small to use, the thread gets the usual size. */
static int start(pthread_t *thread, const char *name, size_t stack_size, void *(*run)(void *arg),
		 void *arg)
{
	static const int own[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGPROF };
	sigset_t all, before;
	int err;

	sigfillset(&all);
	for (size_t i = 0; i < ARRAY_SIZE(own); i++)
		sigdelset(&all, own[i]);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	err = create(thread, stack_size, run, arg);
	if (err && stack_size != USUAL_STACK_SIZE)
		err = create(thread, USUAL_STACK_SIZE, run, arg);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (!err)
		pthread_setname_np(*thread, name);
	return -err;
}

int thread_start(pthread_t *thread, const char *name, void *(*run)(void *arg), void *arg)
{
	pthread_attr_t attr;
	size_t size;

	/* The default follows RLIMIT_STACK. */
	pthread_attr_init(&attr);
	pthread_attr_getstacksize(&attr, &size);
	pthread_attr_destroy(&attr);
	return start(thread, name, size > USUAL_STACK_SIZE ? size : USUAL_STACK_SIZE, run, arg);
}

int thread_start_small(pthread_t *thread, const char *name, void *(*run)(void *arg), void *arg)
{
	return start(thread, name, SMALL_STACK_SIZE, run, arg);
}

/* The call fails if the machine has more CPUs than the set can hold. */
unsigned int thread_count_cpus(void)
{
	cpu_set_t allowed;

	return sched_getaffinity(0, sizeof(allowed), &allowed) ? CPU_SETSIZE : CPU_COUNT(&allowed);
}
