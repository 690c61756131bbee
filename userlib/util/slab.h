/* SPDX-License-Identifier: MIT */
/*
 * Objects of one size in mappings of our own. malloc() returns memory to the system only from the top
 * of its heap, or by working through all of the process's, which is the host's and may be huge. Here
 * each page goes back once no object lies on it. All these structs start as zeros.
 */
#ifndef UTIL_SLAB_H
#define UTIL_SLAB_H

#include <stddef.h>
#include <stdint.h>

struct slab;

/* The slabs for one size of object. */
struct slab_set {
	struct slab *with_room;
	size_t mapped_bytes;
};

/* The slabs, of any set, that have pages to give back. */
struct slab_sweeper {
	struct slab *first;
};

/* @size is a multiple of max_align_t's alignment. slab_put() needs what *@offset receives. */
void *slab_get(struct slab_set *set, size_t size, uint32_t *offset);
void slab_put(struct slab_sweeper *sweeper, void *object, uint32_t offset);
/* Give back free pages, up to @bytes rounded up to a page, and unmap the slabs that are empty. */
void slab_sweep(struct slab_sweeper *sweeper, size_t bytes);

#endif
