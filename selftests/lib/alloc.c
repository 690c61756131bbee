// SPDX-License-Identifier: GPL-2.0
/* Counting allocations, making them fail, and finding leaks. The linker's --wrap sends us calls. */
#include <errno.h>

#include "support.h"

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_reallocarray(void *old, size_t count, size_t size);
void __real__exit(int status);
void *__wrap_malloc(size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_reallocarray(void *old, size_t count, size_t size);
void __wrap__exit(int status);
bool finloop_charge_block(ptrdiff_t size);
void __gcov_dump(void);
int __lsan_do_recoverable_leak_check(void);

size_t allocations;
_Atomic ptrdiff_t bytes_in_blocks;
_Atomic size_t failing_allocation;
static _Thread_local unsigned int failing_one_in;

void fail_allocations(unsigned int one_in)
{
	failing_one_in = one_in;
}

static bool succeeds(void)
{
	if (__atomic_add_fetch(&allocations, 1, __ATOMIC_RELAXED) == failing_allocation) {
		errno = ENOMEM;
		return false;
	}
	if (!failing_one_in || random_below(failing_one_in))
		return true;
	errno = ENOMEM;
	return false;
}

void *__wrap_malloc(size_t size)
{
	return succeeds() ? __real_malloc(size) : NULL;
}

void *__wrap_calloc(size_t count, size_t size)
{
	return succeeds() ? __real_calloc(count, size) : NULL;
}

void *__wrap_reallocarray(void *old, size_t count, size_t size)
{
	return succeeds() ? __real_reallocarray(old, count, size) : NULL;
}

/* The loops' blocks do not come from malloc(), so the library calls this itself. */
bool finloop_charge_block(ptrdiff_t size)
{
	if (size > 0 && !succeeds())
		return false;
	bytes_in_blocks += size;
	return true;
}

/*
 * The harness ends each test with _exit(), which would skip the leak check and the coverage counts.
 */
void __wrap__exit(int status)
{
#ifdef __SANITIZE_ADDRESS__
	if (!status && __lsan_do_recoverable_leak_check())
		status = 1;
#endif
#ifdef COVERAGE
	__gcov_dump();
#endif
	__real__exit(status);
}
