/* SPDX-License-Identifier: MIT */
/*
 * What libfinloop-uv counts for `finloop run --stats`. The command creates a sealed memfd that holds
 * a struct preload_counters, and puts its path in COUNTERS_VARIABLE. Every process that has the
 * library maps that file, so the counts include children and survive a kill.
 */
#ifndef UV_COUNTERS_H
#define UV_COUNTERS_H

#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>

#define COUNTERS_VARIABLE "FINLOOP_UV_COUNTERS"
#define COUNTERS_SEALS	  (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

/* How an asynchronous file call was carried out. */
enum preload_way {
	WAY_INLINE, /* On the loop's own thread. */
	WAY_WORKER, /* On a thread of finloop's. */
	WAY_LIBUV,  /* By libuv, as if the library were not there. */
	NR_WAYS,
};

struct preload_counters {
	_Atomic uint64_t calls[NR_WAYS];
	/* The uv_version() of a libuv that the library does not know and has left alone, or 0. */
	_Atomic uint32_t unknown_version;
};

#endif
