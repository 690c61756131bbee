// SPDX-License-Identifier: MIT
/* What to send of a file: conditional requests and byte ranges (RFC 9110, 13 and 14). */
#include <string.h>

#include "http/handlers/files.h"

static bool lists_etag(const char *list, const char *etag, bool weak_too)
{
	if (!strcmp(list, "*"))
		return true;
	while (*(list += strspn(list, ", \t"))) {
		bool weak = !strncmp(list, "W/", 2);
		const char *tag = weak ? list + 2 : list;

		list = *tag == '"' ? strchr(tag + 1, '"') : NULL;
		if (!list)
			return false;
		list++;
		if ((weak_too || !weak) && !strncmp(tag, etag, list - tag))
			return true;
	}
	return false;
}

static bool any_lists_etag(const struct fields *fields, enum token token, const char *etag)
{
	for_each_field_named(field, fields, token)
	{
		if (lists_etag(field->value, etag, token == TOKEN_IF_NONE_MATCH))
			return true;
	}
	return false;
}

/* Returns the value of a field that may occur once; NULL if it does not occur, or does so twice. */
static const char *sole_value(const struct fields *fields, enum token token)
{
	const struct field *field = fields_find(fields, token);

	return field && !fields_find_from(fields, token, field + 1) ? field->value : NULL;
}

/* Returns -1 for a field that has to be ignored. */
static time_t date_in(const struct fields *fields, enum token token)
{
	const char *value = sole_value(fields, token);

	return value ? fin_http_date_parse(value) : -1;
}

/* Only the exact date counts, since a file that has been rolled back may have an earlier one. */
static bool is_dated(const struct validators *file, time_t date)
{
	return date >= 0 && date == file->modified && !file->is_date_ambiguous;
}

static bool fails_precondition(const struct fields *fields, const struct validators *file)
{
	time_t since;

	if (fields_have(fields, TOKEN_IF_MATCH))
		return !any_lists_etag(fields, TOKEN_IF_MATCH, file->etag);
	since = date_in(fields, TOKEN_IF_UNMODIFIED_SINCE);
	return since >= 0 && since <= file->modified && !is_dated(file, since);
}

static bool is_unmodified(const struct fields *fields, const struct validators *file)
{
	if (fields_have(fields, TOKEN_IF_NONE_MATCH))
		return any_lists_etag(fields, TOKEN_IF_NONE_MATCH, file->etag);
	return is_dated(file, date_in(fields, TOKEN_IF_MODIFIED_SINCE));
}

static bool allows_range(const struct fields *fields, const struct validators *file)
{
	const char *condition = sole_value(fields, TOKEN_IF_RANGE);

	if (!condition)
		return !fields_have(fields, TOKEN_IF_RANGE);
	return !strcmp(condition, file->etag) || is_dated(file, fin_http_date_parse(condition));
}

/*
 * Evaluate a GET or a HEAD. Returns the status, and sets @range to the part of the file that a 200
 * or a 206 sends.
 */
int select_response(const struct message *request, const struct validators *file,
		    struct fin_http_range *range)
{
	const struct fields *fields = &request->headers.fields;

	*range = (struct fin_http_range){ 0, file->size };
	if (fails_precondition(fields, file))
		return 412;
	if (is_unmodified(fields, file))
		return 304;
	if (request->method != METHOD_GET || !allows_range(fields, file))
		return 200;
	return fin_http_range_parse(range, sole_value(fields, TOKEN_RANGE), file->size);
}
