/* SPDX-License-Identifier: MIT */
/*
 * Intrusive circular lists. A node that is on no list points to itself, so removing it again is
 * harmless, and list_empty() on a node tells whether it is linked.
 */
#ifndef UTIL_LIST_H
#define UTIL_LIST_H

#include <stdbool.h>

#include "util/macros.h"

/* The body must not remove @pos. */
#define list_for_each(pos, head) for ((pos) = (head)->next; (pos) != (head); (pos) = (pos)->next)

/* NOLINTBEGIN(bugprone-macro-parentheses) */
/* The body may remove @pos from the list. */
#define list_for_each_entry(type, pos, head, link)                            \
	for (type *pos = container_of((head)->next, type, link), *pos##_next; \
	     &pos->link != (head) &&                                          \
	     (pos##_next = container_of(pos->link.next, type, link), true);   \
	     pos = pos##_next)
/* NOLINTEND(bugprone-macro-parentheses) */

struct list {
	struct list *next;
	struct list *prev;
};

static inline void list_init(struct list *list)
{
	list->next = list;
	list->prev = list;
}

static inline bool list_empty(const struct list *list)
{
	return list->next == list;
}

static inline void list_append(struct list *head, struct list *node)
{
	node->next = head;
	node->prev = head->prev;
	head->prev->next = node;
	head->prev = node;
}

static inline void list_prepend(struct list *head, struct list *node)
{
	list_append(head->next, node);
}

static inline void list_remove(struct list *node)
{
	node->prev->next = node->next;
	node->next->prev = node->prev;
	list_init(node);
}

static inline void list_move_to_end(struct list *head, struct list *node)
{
	list_remove(node);
	list_append(head, node);
}

static inline struct list *list_pop(struct list *head)
{
	struct list *node = head->next;

	head->next = node->next;
	node->next->prev = head;
	list_init(node);
	return node;
}

/* Move all of @from to the front of @head. */
static inline void list_prepend_all(struct list *head, struct list *from)
{
	if (list_empty(from))
		return;
	from->prev->next = head->next;
	head->next->prev = from->prev;
	from->next->prev = head;
	head->next = from->next;
	list_init(from);
}

/* Move all of @from to the end of @head. */
static inline void list_append_all(struct list *head, struct list *from)
{
	list_prepend_all(head->prev, from);
}

#endif
