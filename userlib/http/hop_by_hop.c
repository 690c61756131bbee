// SPDX-License-Identifier: MIT
/*
 * The Connection header: its options, and the fields that it names as being for one hop (RFC 9110,
 * 7.6.1). It can have thousands of elements, so the fields are found through a hash table.
 */
#include "http/message.h"

struct slot {
	const struct field *field; /* The first with its name, or NULL. */
	bool is_named;
};

struct name_table {
	struct slot *slots;
	unsigned int bits;
	uint64_t
		seed; /* It differs for each message, so that no client can choose names that collide. */
};

static bool has_name(const struct field *field, const char *name, size_t len)
{
	return field->name_len == len && !strncasecmp(field->name, name, len);
}

/* Returns the slot that has the name, or the free one in which it belongs. */
static struct slot *slot_for(const struct name_table *table, const char *name, size_t len)
{
	size_t mask = ((size_t)1 << table->bits) - 1, at;
	uint64_t hash = table->seed;

	for (size_t i = 0; i < len; i++) {
		bool is_capital = name[i] >= 'A' && name[i] <= 'Z';

		hash = (hash ^ hash >> 32 ^ (unsigned char)(name[i] | is_capital << 5)) *
		       UINT64_C(0x9e3779b97f4a7c15);
	}
	for (at = hash >> (64 - table->bits); table->slots[at].field; at = (at + 1) & mask) {
		if (has_name(table->slots[at].field, name, len))
			break;
	}
	return &table->slots[at];
}

static int build_table(struct fin_loop *loop, struct name_table *table, const struct fields *fields)
{
	for (table->bits = 2; (size_t)1 << table->bits < 4 * fields->count; table->bits++)
		continue;
	table->seed = fin_now() ^ (uintptr_t)fields->at;
	table->slots = fin_block_get(loop, sizeof(struct slot) << table->bits);
	if (!table->slots)
		return -ENOMEM;
	memset(table->slots, 0, sizeof(struct slot) << table->bits);
	for_each_field(field, fields) slot_for(table, field->name, field->name_len)->field = field;
	return 0;
}

/* Returns false unless the element is one of the usual ones, which name nothing that is passed on. */
static bool note_option(struct message *message, struct element element)
{
	if (ELEMENT_IS(element, "keep-alive"))
		message->options |= OPTION_KEEP_ALIVE;
	else if (ELEMENT_IS(element, "upgrade"))
		message->options |= OPTION_UPGRADE;
	else if (ELEMENT_IS(element, "TE"))
		message->options |= OPTION_TE;
	else if (ELEMENT_IS(element, "close"))
		message->options |= OPTION_CLOSE;
	else
		return false;
	return true;
}

/* @fields are the message's headers or its trailers. Returns 0 or -ENOMEM. */
int mark_hop_by_hop(struct fin_loop *loop, struct message *message, struct fields *fields)
{
	struct name_table table = { 0 };

	for_each_field_named(field, &message->headers.fields, TOKEN_CONNECTION)
	{
		struct element element = { field->value, field->value_len };

		if (note_option(message, element))
			continue;
		for (const char *list = field->value; list_next(&list, &element);) {
			if (note_option(message, element))
				continue;
			if (!table.slots && build_table(loop, &table, fields))
				return -ENOMEM;
			slot_for(&table, element.text, element.len)->is_named = true;
		}
	}
	if (!table.slots)
		return 0;
	for (struct field *field = fields->at; field != fields_end(fields); field++)
		field->is_for_one_hop |= slot_for(&table, field->name, field->name_len)->is_named;
	fin_block_put(loop, table.slots);
	return 0;
}
