// SPDX-License-Identifier: MIT
#include "pool/slots.h"

void slots_init(struct slots *slots, uint32_t max)
{
	for (int state = 0; state < CONN_CLOSED; state++)
		list_init(&slots->conns[state]);
	slots->stats.max = max;
}

/* The link of the connection to close first when a slot is needed, or NULL if all are in use. */
struct list *slots_first_to_evict(const struct slots *slots)
{
	if (slots->count[CONN_ORPHANED])
		return slots->conns[CONN_ORPHANED].next;
	/* Take the newest: the peer will close the oldest soonest, which gives a timeout sample. */
	if (slots->count[CONN_PARTIAL])
		return slots->conns[CONN_PARTIAL].prev;
	if (slots->count[CONN_HELD_BACK])
		return slots->conns[CONN_HELD_BACK].prev;
	return slots->count[CONN_IDLE] ? slots->conns[CONN_IDLE].next : NULL;
}

/* Fill in every member of @stats except size, learned_timeout_ns and failing. */
void slots_get_stats(const struct slots *slots, struct fin_pool_stats *stats)
{
	const uint32_t *count = slots->count;

	*stats = slots->stats;
	stats->leased = count[CONN_LEASED];
	stats->available = count[CONN_IDLE];
	stats->held_back = count[CONN_HELD_BACK] + count[CONN_RESERVED] +
			   count[CONN_RESERVED_PROBING] + count[CONN_RESERVED_PARTIAL] +
			   count[CONN_PROBING] + count[CONN_READING] + count[CONN_PARTIAL];
	stats->connecting = count[CONN_OPENING] + count[CONN_ORPHANED];
}

void histogram_add(struct fin_histogram *histogram, uint64_t duration_ns)
{
	int bucket = 0;

	for (uint64_t bound_ns = FIN_US(10);
	     bucket < FIN_HISTOGRAM_BUCKETS - 1 && duration_ns > bound_ns; bound_ns *= 10)
		bucket++;
	histogram->buckets[bucket]++;
	histogram->count++;
	histogram->sum_ns += duration_ns;
}
