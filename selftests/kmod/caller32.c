// SPDX-License-Identifier: GPL-2.0
/* A 32-bit caller: watches the socket on its standard input. Exits with the step that failed. */
#include <asm/unistd_32.h>

#include "finwatch.h"

#define COOKIE 0x1122334455667788ULL

/* The sizes that a 64-bit kernel has. They are part of the ioctls' numbers. */
_Static_assert(sizeof(long) == 4, "this is a 32-bit program");
_Static_assert(sizeof(struct finwatch_setup) == 12 && sizeof(struct finwatch_add) == 24 &&
		       sizeof(struct finwatch_remove) == 8 && sizeof(struct finwatch_event) == 32,
	       "the structs are the same on 32 and 64 bits");

static long call(long number, long a, long b, long c)
{
	long result;

	asm volatile("int $0x80" : "=a"(result) : "a"(number), "b"(a), "c"(b), "d"(c) : "memory");
	return result;
}

static int watch_until_fin(void)
{
	static struct finwatch_setup setup = { .version = FINWATCH_ABI_VERSION, .slots = 1 };
	static struct finwatch_add add = { .cookie = COOKIE };
	static struct finwatch_remove remove;
	static struct finwatch_event event;
	static long mmap_args[] = { 0, 4096, 3 /* read, write */, 1 /* shared */, 0, 0 };
	long dev = call(__NR_open, (long)FINWATCH_DEVICE, 2, 0);
	volatile __u32 *table;

	if (call(__NR_ioctl, dev, FINWATCH_SETUP, (long)&setup))
		return 1;
	mmap_args[4] = dev;
	table = (__u32 *)call(__NR_mmap, (long)mmap_args, 0, 0);
	if (call(__NR_ioctl, dev, FINWATCH_ADD, (long)&add))
		return 2;
	if (call(__NR_read, dev, (long)&event, sizeof(event)) != 32)
		return 3;
	if (event.cookie != COOKIE || event.flags != FINWATCH_FIN ||
	    table[add.slot] != FINWATCH_FIN)
		return 4;
	remove.generation = event.generation;
	return call(__NR_ioctl, dev, FINWATCH_REMOVE, (long)&remove) ? 5 : 0;
}

void _start(void)
{
	call(__NR_exit, watch_until_fin(), 0, 0);
}
