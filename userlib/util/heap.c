// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "util/heap.h"

/* Make room for @count nodes, so that heap_set() never has to allocate. */
int heap_reserve(struct heap *heap, size_t count)
{
	struct heap_node **nodes;

	if (count <= heap->capacity)
		return 0;
	nodes = reallocarray(heap->nodes, 2 * count + 1, sizeof(void *));
	if (!nodes)
		return -ENOMEM;
	heap->nodes = nodes;
	heap->capacity = 2 * count;
	return 0;
}

static void place(struct heap *heap, size_t index, struct heap_node *node)
{
	heap->nodes[index] = node;
	node->index = index;
}

/* Put @node where it belongs, starting from a hole at @index. */
static void sift(struct heap *heap, size_t index, struct heap_node *node)
{
	struct heap_node **nodes = heap->nodes;

	for (; index > 1 && nodes[index / 2]->key > node->key; index /= 2)
		place(heap, index, nodes[index / 2]);
	for (size_t child = 2 * index; child <= heap->count; child = 2 * index) {
		if (child < heap->count && nodes[child + 1]->key < nodes[child]->key)
			child++;
		if (nodes[child]->key > node->key)
			break;
		place(heap, index, nodes[child]);
		index = child;
	}
	place(heap, index, node);
}

/* Add @node, or change its key if it is in the heap already. */
void heap_set(struct heap *heap, struct heap_node *node, uint64_t key)
{
	node->key = key;
	sift(heap, node->index ?: ++heap->count, node);
}

/* Does nothing if @node is not in the heap. */
void heap_remove(struct heap *heap, struct heap_node *node)
{
	struct heap_node *last;

	if (!node->index)
		return;
	last = heap->nodes[heap->count--];
	if (last != node)
		sift(heap, node->index, last);
	node->index = 0;
}

void heap_free(struct heap *heap)
{
	free(heap->nodes);
}
