// SPDX-License-Identifier: MIT
/* The names of fields: which are valid, and which are known. */
#include "http/fields.h"

#define TABLE_SIZE 256

const struct field known_fields[NR_TOKENS] = {
#define TOKEN(id, text, one_hop)                       \
	[TOKEN_##id] = { .name = (text),               \
			 .name_len = sizeof(text) - 1, \
			 .token = TOKEN_##id,          \
			 .is_for_one_hop = (one_hop) },
#include "http/tokens.def"
#undef TOKEN
};

/* An open hash table of the tokens. It is mostly empty, so no name takes more than a few probes. */
static uint8_t table[TABLE_SIZE];

static size_t first_slot(const char *name, size_t len)
{
	return (len * 43 + (size_t)(name[0] | 0x20) * 7 + (name[len - 1] | 0x20)) % TABLE_SIZE;
}

/* The priority puts this ahead of the constructors of a program that has the static library. */
__attribute__((constructor(101))) static void fill_table(void)
{
	for (int token = TOKEN_NONE + 1; token < NR_TOKENS; token++) {
		size_t slot = first_slot(known_fields[token].name, known_fields[token].name_len);

		while (table[slot])
			slot = (slot + 1) % TABLE_SIZE;
		table[slot] = token;
	}
}

/* A known name has only letters and hyphens. Of those, just the letters have bit 6, and bit 5 is their case. */
static inline bool has_same_word(const char *name, const char *known, size_t size)
{
	uint64_t ours = 0, theirs = 0;

	memcpy(&ours, known, size);
	memcpy(&theirs, name, size);
	return !((ours ^ theirs) & ~(ours >> 1 & UINT64_C(0x2020202020202020)));
}

/* Words may overlap. No known name is shorter than two bytes. */
static inline bool is_known_as(const char *name, const char *known, size_t len)
{
	if (len < 4)
		return has_same_word(name, known, 2) &&
		       has_same_word(name + len - 2, known + len - 2, 2);
	if (len < 8)
		return has_same_word(name, known, 4) &&
		       has_same_word(name + len - 4, known + len - 4, 4);
	for (size_t at = 0; at < len - 8; at += 8) {
		if (!has_same_word(name + at, known + at, 8))
			return false;
	}
	return has_same_word(name + len - 8, known + len - 8, 8);
}

/* @name may have any bytes. One that has a token is valid. */
enum token token_of(const char *name, size_t len)
{
	if (!len)
		return TOKEN_NONE;
	for (size_t slot = first_slot(name, len); table[slot]; slot = (slot + 1) % TABLE_SIZE) {
		const struct field *known = &known_fields[table[slot]];

		if (known->name_len == len && is_known_as(name, known->name, len))
			return known->token;
	}
	return TOKEN_NONE;
}

const bool token_chars[256] = {
	['!'] = 1,	   ['#' ... '\''] = 1, ['*' ... '+'] = 1,
	['-' ... '.'] = 1, ['0' ... '9'] = 1,  ['A' ... 'Z'] = 1,
	['^' ... 'z'] = 1, ['|'] = 1,	       ['~'] = 1,
};

/* Whether it is a token in the sense of RFC 9110, 5.6.2, as a name and a method must be. */
bool is_token(const char *text, size_t len)
{
	for (size_t i = 0; i < len; i++) {
		if (!is_token_char(text[i]))
			return false;
	}
	return len;
}
