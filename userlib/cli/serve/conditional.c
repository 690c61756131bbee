// SPDX-License-Identifier: MIT
/* What to send of a file: conditional requests and byte ranges (RFC 9110, 13 and 14). */
#include <string.h>

#include "cli/serve/rules.h"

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

/* Each field is the result of one conditional header. The Match headers may come more than once. */
struct conditions {
	bool has_match, matches;
	bool has_none_match, matches_weakly;
	bool modified_since, unmodified_since;
	bool same_for_range;
	const char *range;
};

static void note_condition(struct conditions *found, const char *name, const char *value,
			   const struct validators *file)
{
	if (!strcasecmp(name, "Match")) {
		found->has_match = true;
		found->matches |= lists_etag(value, file->etag, false);
	} else if (!strcasecmp(name, "None-Match")) {
		found->has_none_match = true;
		found->matches_weakly |= lists_etag(value, file->etag, true);
	} else if (!strcasecmp(name, "Modified-Since")) {
		/* A file that has been rolled back has changed too, to an earlier time. */
		found->modified_since = file->modified != fin_http_date_parse(value);
	} else if (!strcasecmp(name, "Unmodified-Since")) {
		time_t since = fin_http_date_parse(value);

		found->unmodified_since = since < 0 || file->modified <= since;
	} else if (!strcasecmp(name, "Range")) {
		found->same_for_range = !strcmp(value, file->etag) ||
					fin_http_date_parse(value) == file->modified;
	}
}

/*
 * Evaluate a GET or a HEAD. Returns the status, and sets @range to the part of the file that a 200
 * or a 206 sends.
 */
int select_response(const struct fin_http_head *head, const struct validators *file,
		    struct fin_http_range *range)
{
	struct conditions found = { .modified_since = true,
				    .unmodified_since = true,
				    .same_for_range = true };

	for (const struct fin_http_header *header = head->headers; header->name; header++) {
		if (!strncasecmp(header->name, "If-", strlen("If-")))
			note_condition(&found, header->name + strlen("If-"), header->value, file);
		else if (!strcasecmp(header->name, "Range"))
			found.range = header->value;
	}
	*range = (struct fin_http_range){ 0, file->size };
	if (found.has_match ? !found.matches : !found.unmodified_since)
		return 412;
	if (found.has_none_match ? found.matches_weakly : !found.modified_since)
		return 304;
	if (!found.same_for_range || strcmp(head->method, "GET") != 0)
		return 200;
	return fin_http_range_parse(range, found.range, file->size);
}
