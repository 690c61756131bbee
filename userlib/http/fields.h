/* SPDX-License-Identifier: MIT */
/*
 * Headers and trailers inside the library. A field is validated once, when it is parsed or taken from
 * the user. From then on it has its lengths, and a token if its name is a known one.
 */
#ifndef HTTP_FIELDS_H
#define HTTP_FIELDS_H

#include <string.h>

#include <finloop/extend.h>
#include <finloop/http.h>

enum token {
	TOKEN_NONE,
#define TOKEN(id, name, is_for_one_hop) TOKEN_##id,
#include "http/tokens.def"
#undef TOKEN
	NR_TOKENS
};

_Static_assert(NR_TOKENS <= 64, "a set of tokens is 64 bits");

#define TOKEN_BIT(token) (UINT64_C(1) << (token))

/* Both strings end with a NUL. */
struct field {
	const char *name;
	const char *value;
	uint32_t name_len;
	uint32_t value_len;
	uint8_t token;
	bool is_for_one_hop;
};

/* Whoever adds to it has seen to the room in the array. */
struct fields {
	struct field *at;
	size_t count;
	size_t text_len; /* That of all the names and values. */
	uint64_t tokens; /* The set of those that occur. */
};

/* Fields with their array, for the time of one call. They point to strings that are elsewhere. */
struct field_array {
	struct fields fields;
	struct field first[32]; /* A longer list is in a block. */
};

/* The parameters of a Keep-Alive header. One that is absent is UINT64_MAX. */
struct keep_alive {
	uint64_t timeout_ns;
	uint64_t max;
};

/* One element of a list such as "a, b;q=1", without the spaces around it. */
struct element {
	const char *text;
	size_t len;
};

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define for_each_field(pos, fields)                                                   \
	for (const struct field *pos = (fields)->at, *pos##_end = fields_end(fields); \
	     pos != pos##_end; pos++)

/* It costs one test if no field has the token. */
#define for_each_field_named(pos, fields, wanted)                        \
	for (const struct field *pos = fields_find(fields, wanted); pos; \
	     pos = fields_find_from(fields, wanted, pos + 1))
/* NOLINTEND(bugprone-macro-parentheses) */

#define ELEMENT_IS(element, word) \
	((element).len == sizeof(word) - 1 && !strncasecmp((element).text, word, sizeof(word) - 1))

/* token.c */
extern const struct field known_fields[NR_TOKENS];
extern const bool token_chars[256];
enum token token_of(const char *name, size_t len);
bool is_token(const char *text, size_t len);

/* fields.c */
bool is_field_text(const char *text, size_t len);
bool list_next(const char **list, struct element *element);
bool fields_list_has(const struct fields *fields, enum token token, const char *element);
bool fields_read_length(const struct fields *fields, uint64_t *length);
int fields_reserve(struct fin_loop *loop, struct field_array *array, size_t count);
int fields_import(struct fin_loop *loop, struct field_array *array,
		  const struct fin_http_header *list);
int trailers_import(struct fin_loop *loop, struct field_array *array,
		    const struct fin_http_header *list);
void fields_release(struct fin_loop *loop, struct field_array *array);
int fields_copy(struct fields *copy, const struct fields *fields);
struct keep_alive keep_alive_parse(const char *value);

/* auth.c */
bool auth_signs_in(const struct fields *request);
bool auth_is_offered(const struct fields *response);
bool auth_continues(int status, const struct fields *response);

static inline bool is_token_char(char c)
{
	return token_chars[(unsigned char)c];
}

static inline const struct field *fields_end(const struct fields *fields)
{
	return fields->count ? fields->at + fields->count : fields->at;
}

static inline bool fields_have(const struct fields *fields, enum token token)
{
	return fields->tokens & TOKEN_BIT(token);
}

static inline const struct field *fields_find_from(const struct fields *fields, enum token token,
						   const struct field *field)
{
	for (const struct field *end = fields_end(fields); field != end; field++) {
		if (field->token == token)
			return field;
	}
	return NULL;
}

/* Returns the first field with this token, or NULL. */
static inline const struct field *fields_find(const struct fields *fields, enum token token)
{
	return fields_have(fields, token) ? fields_find_from(fields, token, fields->at) : NULL;
}

static inline const char *fields_value(const struct fields *fields, enum token token)
{
	const struct field *field = fields_find(fields, token);

	return field ? field->value : NULL;
}

static inline void fields_add(struct fields *fields, const struct field *field)
{
	fields->at[fields->count++] = *field;
	fields->text_len += field->name_len + field->value_len;
	fields->tokens |= TOKEN_BIT(field->token);
}

/* @value must be fit for a field. */
static inline void fields_add_known(struct fields *fields, enum token token, const char *value)
{
	struct field field = known_fields[token];

	field.value = value;
	field.value_len = strlen(value);
	fields_add(fields, &field);
}

/* A known field directs the handling of its message, which is too late in a trailer (RFC 9110, 6.5.1). */
static inline bool may_be_trailer(const struct field *field)
{
	return !field->is_for_one_hop && (!field->token || field->token == TOKEN_ETAG);
}

#endif
