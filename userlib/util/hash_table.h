/* SPDX-License-Identifier: MIT */
/* An intrusive hash table with chaining. A zeroed table is empty. Its user compares the keys. */
#ifndef UTIL_HASH_TABLE_H
#define UTIL_HASH_TABLE_H

#include <stddef.h>

#include "util/hash.h"

struct hash_node {
	struct hash_node *next;
	uint64_t hash;
};

struct hash_table {
	struct hash_node **buckets;
	size_t nr_buckets; /* Zero, or a power of two. */
	size_t count;
};

/* Visit the nodes that may have @hash. */
#define hash_for_each_possible(table, node, hash)                                       \
	for ((node) = (table)->nr_buckets ?                                             \
			      (table)->buckets[hash_index(hash, (table)->nr_buckets)] : \
			      NULL;                                                     \
	     (node); (node) = (node)->next)

int hash_table_add(struct hash_table *table, struct hash_node *node, uint64_t hash);
void hash_table_remove(struct hash_table *table, struct hash_node *node);
void hash_table_for_each(const struct hash_table *table,
			 void (*fn)(struct hash_node *node, void *arg), void *arg);
void hash_table_free(struct hash_table *table);

#endif
