// SPDX-License-Identifier: MIT
/*
 * Whose turn it is: a heap of the routes that can serve a waiter. One list of all waiters would
 * have to be searched past those whose route is at its limit.
 */
#include "pool/pool.h"

static void put(struct fin_route **heap, size_t index, struct fin_route *route)
{
	heap[index] = route;
	route->heap_index = index;
}

/* Put @route where it belongs, starting from a hole at @index. */
static void sift(struct fin_pool *pool, size_t index, struct fin_route *route)
{
	struct fin_route **heap = pool->turns;

	for (; index > 1 && heap[index / 2]->turn > route->turn; index /= 2)
		put(heap, index, heap[index / 2]);
	for (size_t child = 2 * index; child <= pool->nr_turns; child = 2 * index) {
		if (child < pool->nr_turns && heap[child + 1]->turn < heap[child]->turn)
			child++;
		if (heap[child]->turn > route->turn)
			break;
		put(heap, index, heap[child]);
		index = child;
	}
	put(heap, index, route);
}

void turns_set(struct fin_route *route, uint64_t turn)
{
	route->turn = turn;
	sift(route->pool, route->heap_index ?: ++route->pool->nr_turns, route);
}

void turns_remove(struct fin_route *route)
{
	struct fin_pool *pool = route->pool;
	struct fin_route *last;

	if (!route->heap_index)
		return;
	last = pool->turns[pool->nr_turns--];
	if (last != route)
		sift(pool, route->heap_index, last);
	route->heap_index = 0;
}
