/* SPDX-License-Identifier: MIT */
/* An intrusive binary heap, with the least key first. A zeroed heap is empty. */
#ifndef UTIL_HEAP_H
#define UTIL_HEAP_H

#include <stddef.h>
#include <stdint.h>

struct heap_node {
	uint64_t key;
	size_t index; /* Its place in the heap, from 1, or 0 if it is not in the heap. */
};

struct heap {
	struct heap_node **nodes;
	size_t count;
	size_t capacity;
};

int heap_reserve(struct heap *heap, size_t count);
void heap_set(struct heap *heap, struct heap_node *node, uint64_t key);
void heap_remove(struct heap *heap, struct heap_node *node);
void heap_free(struct heap *heap);

static inline struct heap_node *heap_first(const struct heap *heap)
{
	return heap->count ? heap->nodes[1] : NULL;
}

#endif
