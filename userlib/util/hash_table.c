// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>

#include "util/hash_table.h"

static struct hash_node **bucket_of(const struct hash_table *table, uint64_t hash)
{
	return &table->buckets[hash_index(hash, table->nr_buckets)];
}

static void link_node(struct hash_node *node, void *table)
{
	struct hash_node **bucket = bucket_of(table, node->hash);

	node->next = *bucket;
	*bucket = node;
}

/* @fn may remove or free the node that it gets, and no other. */
void hash_table_for_each(const struct hash_table *table,
			 void (*fn)(struct hash_node *node, void *arg), void *arg)
{
	for (size_t i = 0; i < table->nr_buckets; i++) {
		for (struct hash_node *node = table->buckets[i], *next; node; node = next) {
			next = node->next;
			fn(node, arg);
		}
	}
}

static int grow(struct hash_table *table)
{
	struct hash_table larger = { .nr_buckets = 2 * table->nr_buckets ?: 8,
				     .count = table->count };

	larger.buckets = calloc(larger.nr_buckets, sizeof(void *));
	if (!larger.buckets)
		return -ENOMEM;
	hash_table_for_each(table, link_node, &larger);
	free(table->buckets);
	*table = larger;
	return 0;
}

int hash_table_add(struct hash_table *table, struct hash_node *node, uint64_t hash)
{
	if (table->count == table->nr_buckets && grow(table))
		return -ENOMEM;
	node->hash = hash;
	link_node(node, table);
	table->count++;
	return 0;
}

void hash_table_remove(struct hash_table *table, struct hash_node *node)
{
	struct hash_node **link = bucket_of(table, node->hash);

	while (*link != node)
		link = &(*link)->next;
	*link = node->next;
	table->count--;
}

/* The nodes are their owner's to free. */
void hash_table_free(struct hash_table *table)
{
	free(table->buckets);
}
