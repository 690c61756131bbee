// SPDX-License-Identifier: MIT
/* Headers: finding them, reading their values, and checking and writing the user's. */
#include <stdlib.h>

#include "http/message.h"

#define LONGEST_TIMEOUT_S 1000000

const char *fin_http_find_header(const struct fin_http_head *head, const char *name)
{
	for (const struct fin_http_header *header = head->headers; header->name; header++) {
		if (!strcasecmp(header->name, name))
			return header->value;
	}
	return NULL;
}

bool fin_http_has_token(const char *list, const char *token)
{
	size_t wanted = strlen(token);

	while (*(list += strspn(list, ", \t"))) {
		size_t len = strcspn(list, ",");

		if (len >= wanted && !strncasecmp(list, token, wanted) &&
		    wanted + strspn(list + wanted, " \t") == len)
			return true;
		list += len;
	}
	return false;
}

bool is_token_char(char c)
{
	static const bool allowed[256] = {
		['!'] = 1,	   ['#' ... '\''] = 1, ['*' ... '+'] = 1,
		['-' ... '.'] = 1, ['0' ... '9'] = 1,  ['A' ... 'Z'] = 1,
		['^' ... 'z'] = 1, ['|'] = 1,	       ['~'] = 1,
	};

	return allowed[(unsigned char)c];
}

bool is_token(const char *text)
{
	const char *end = text;

	while (is_token_char(*end))
		end++;
	return end > text && !*end;
}

static bool is_printable_or_tabs(const char *text, size_t len)
{
	size_t at = printable_len(text, len);

	while (at < len && text[at] == '\t')
		at += 1 + printable_len(text + at + 1, len - at - 1);
	return at == len;
}

bool is_field_text(const char *text)
{
	return is_printable_or_tabs(text, strlen(text));
}

int headers_check(const struct fin_http_header *headers, struct header_notes *notes)
{
	*notes = (struct header_notes){ 0 };
	for (; headers && headers->name; headers++) {
		const char *name = headers->name;
		size_t len = strlen(name), value_len = headers->value ? strlen(headers->value) : 0;

		if (!is_token(name) || !headers->value ||
		    !is_printable_or_tabs(headers->value, value_len) ||
		    IS_NAMED(name, len, "Content-Length") ||
		    IS_NAMED(name, len, "Transfer-Encoding") ||
		    (IS_NAMED(name, len, "Host") && notes->has_host))
			return -FIN_EHEADER;
		notes->bytes += len + value_len + strlen(": \r\n");
		notes->close |= IS_NAMED(name, len, "Connection") &&
				fin_http_has_token(headers->value, "close");
		notes->has_date |= IS_NAMED(name, len, "Date");
		notes->has_host |= IS_NAMED(name, len, "Host");
		notes->has_upgrade |= IS_NAMED(name, len, "Upgrade");
		if (IS_NAMED(name, len, "Authorization") ||
		    IS_NAMED(name, len, "Proxy-Authorization"))
			notes->signs_in |= auth_signs_in(headers->value);
	}
	return 0;
}

char *put_headers(char *out, const struct fin_http_header *headers)
{
	for (; headers && headers->name; headers++) {
		const char *name = headers->name;
		size_t len = strlen(name);

		if (!IS_NAMED(name, len, "Connection") && !IS_NAMED(name, len, "Keep-Alive"))
			out = stpcpy(stpcpy(stpcpy(mempcpy(out, name, len), ": "), headers->value),
				     "\r\n");
	}
	return out;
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
