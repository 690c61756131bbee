// SPDX-License-Identifier: MIT
/* Reading the values of fields, and taking in a user's list. */
#include <errno.h>
#include <stdlib.h>

#include "http/fields.h"
#include "util/macros.h"

#define LONGEST_TIMEOUT_S 1000000

const char *fin_http_find_header(const struct fin_http_head *head, const char *name)
{
	for (const struct fin_http_header *header = head->headers; header->name; header++) {
		if (!strcasecmp(header->name, name))
			return header->value;
	}
	return NULL;
}

static bool is_space(char c)
{
	return c == ' ' || c == '\t';
}

/* Take the next element, skipping empty ones (RFC 9110, 5.6.1.2). Returns false at the end. */
bool list_next(const char **list, struct element *element)
{
	const char *start = *list, *end;

	while (*start == ',' || is_space(*start))
		start++;
	for (end = start; *end && *end != ','; end++)
		continue;
	*list = end;
	while (end > start && is_space(end[-1]))
		end--;
	*element = (struct element){ start, end - start };
	return element->len;
}

bool fin_http_has_token(const char *list, const char *token)
{
	size_t len = strlen(token);
	struct element element;

	while (list_next(&list, &element)) {
		if (element.len == len && !strncasecmp(element.text, token, len))
			return true;
	}
	return false;
}

/* Whether any field with @token has @element in its list. */
bool fields_list_has(const struct fields *fields, enum token token, const char *element)
{
	for_each_field_named(field, fields, token)
	{
		if (fin_http_has_token(field->value, element))
			return true;
	}
	return false;
}

/* Returns false unless there is no Content-Length, or just one that is a number and the only framing. */
bool fields_read_length(const struct fields *fields, uint64_t *length)
{
	const struct field *field = fields_find(fields, TOKEN_CONTENT_LENGTH);

	*length = field ? 0 : FIN_HTTP_UNKNOWN;
	if (!field)
		return true;
	for (const char *c = field->value; *c; c++) {
		if (*c < '0' || *c > '9' || *length > INT64_MAX / 10)
			return false;
		*length = 10 * *length + *c - '0';
	}
	return field->value_len && *length <= INT64_MAX &&
	       !fields_find_from(fields, TOKEN_CONTENT_LENGTH, field + 1) &&
	       !fields_have(fields, TOKEN_TRANSFER_ENCODING);
}

bool is_field_text(const char *text, size_t len)
{
	for (size_t i = 0; i < len; i++) {
		if (((unsigned char)text[i] < ' ' && text[i] != '\t') || text[i] == 0x7f)
			return false;
	}
	return true;
}

static bool import_one(struct fields *fields, const struct fin_http_header *header)
{
	size_t name_len = strlen(header->name), value_len = strlen(header->value ?: "");
	enum token token = token_of(header->name, name_len);

	if (!header->value || (name_len | value_len) > INT32_MAX ||
	    !(token || is_token(header->name, name_len)) ||
	    !is_field_text(header->value, value_len))
		return false;
	/* The framing is the library's to write. */
	if (token == TOKEN_CONTENT_LENGTH || token == TOKEN_TRANSFER_ENCODING ||
	    (token == TOKEN_HOST && fields_have(fields, TOKEN_HOST)))
		return false;
	fields_add(fields, &(struct field){ header->name, header->value, name_len, value_len, token,
					    known_fields[token].is_for_one_hop });
	return true;
}

/* Make an empty array for @count fields. Returns 0 or -ENOMEM. Call fields_release() in any case. */
int fields_reserve(struct fin_loop *loop, struct field_array *array, size_t count)
{
	array->fields = (struct fields){ .at = array->first };
	if (count > ARRAY_SIZE(array->first))
		array->fields.at = fin_block_get(loop, count * sizeof(struct field));
	return array->fields.at ? 0 : -ENOMEM;
}

/* @list may be NULL. Returns 0, -FIN_EHEADER or -ENOMEM. Call fields_release() in any case. */
int fields_import(struct fin_loop *loop, struct field_array *array,
		  const struct fin_http_header *list)
{
	struct fields *fields = &array->fields;
	size_t count = 0;

	while (list && list[count].name)
		count++;
	if (fields_reserve(loop, array, count))
		return -ENOMEM;
	for (size_t i = 0; i < count; i++) {
		if (!import_one(fields, &list[i]))
			return -FIN_EHEADER;
	}
	return 0;
}

/* As fields_import(), and also refuse a field that is of no use after the body. */
int trailers_import(struct fin_loop *loop, struct field_array *array,
		    const struct fin_http_header *list)
{
	int err = fields_import(loop, array, list);

	for_each_field(field, &array->fields)
	{
		if (!may_be_trailer(field))
			return -FIN_EHEADER;
	}
	return err;
}

void fields_release(struct fin_loop *loop, struct field_array *array)
{
	if (array->fields.at != array->first)
		fin_block_put(loop, array->fields.at);
}

/* Copy fields with their strings, into one allocation that the caller frees as copy->at. */
int fields_copy(struct fields *copy, const struct fields *fields)
{
	char *text;

	*copy = (struct fields){ 0 };
	if (!fields->count)
		return 0;
	copy->at = malloc(fields->count * (sizeof(struct field) + 2) + fields->text_len);
	if (!copy->at)
		return -ENOMEM;
	text = (char *)(copy->at + fields->count);
	for_each_field(field, fields)
	{
		struct field own = *field;

		own.name = text;
		own.value = text = stpcpy(text, field->name) + 1;
		text = stpcpy(text, field->value) + 1;
		fields_add(copy, &own);
	}
	return 0;
}

/*
 * Returns the number in an item such as `max = "5"`, or UINT64_MAX if the item has another name or
 * no number.
 */
static uint64_t parameter(const char *item, const char *name)
{
	if (strncasecmp(item, name, strlen(name)) != 0)
		return UINT64_MAX;
	item += strlen(name);
	item += strspn(item, " \t");
	if (*item++ != '=')
		return UINT64_MAX;
	item += strspn(item, " \t\"");
	return *item >= '0' && *item <= '9' ? strtoull(item, NULL, 10) : UINT64_MAX;
}

struct keep_alive keep_alive_parse(const char *value)
{
	struct keep_alive found = { UINT64_MAX, UINT64_MAX };

	for (; value && *(value += strspn(value, ",; \t")); value += strcspn(value, ",;")) {
		uint64_t seconds = parameter(value, "timeout"), max = parameter(value, "max");

		if (seconds <= LONGEST_TIMEOUT_S)
			found.timeout_ns = FIN_SEC(seconds);
		if (max < found.max)
			found.max = max;
	}
	return found;
}
