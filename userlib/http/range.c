// SPDX-License-Identifier: MIT
/* Byte ranges (RFC 9110, 14). */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <finloop/http.h>

/* A number too large to hold counts as the largest. */
static bool take_number(const char **at, uint64_t *number)
{
	if (**at < '0' || **at > '9')
		return false;
	*number = strtoull(*at, (char **)at, 10);
	return true;
}

/* Returns false if it is malformed. A range that misses the file has no length. */
static bool take_range(const char **at, uint64_t size, struct fin_http_range *range)
{
	uint64_t first = 0, last = UINT64_MAX;
	bool has_first = take_number(at, &first);

	if (*(*at)++ != '-' || (!take_number(at, &last) && !has_first) || last < first)
		return false;
	if (!has_first)
		first = last < size ? size - last : 0;
	if (!has_first || last >= size)
		last = size - 1;
	*range = (struct fin_http_range){ first, first < size ? last - first + 1 : 0 };
	return true;
}

int fin_http_range_parse(struct fin_http_range *range, const char *value, uint64_t size)
{
	struct fin_http_range one, chosen = { 0 };
	size_t count = 0, hits = 0;

	*range = (struct fin_http_range){ 0, size };
	if (!value || strncasecmp(value, "bytes=", strlen("bytes=")) != 0 || !size)
		return 200;
	for (value += strlen("bytes="); *(value += strspn(value, ", \t")); count++) {
		if (!take_range(&value, size, &one))
			return 200;
		value += strspn(value, " \t");
		if (*value && *value != ',')
			return 200;
		if (one.len) {
			chosen = one;
			hits++;
		}
	}
	/* The RFC allows a server to ignore a request for several parts. */
	if (!count || hits > 1)
		return 200;
	*range = chosen;
	return hits ? 206 : 416;
}

char *fin_http_range_format(const struct fin_http_range *range, uint64_t size,
			    char text[FIN_HTTP_RANGE_MAX])
{
	if (range->len)
		snprintf(text, FIN_HTTP_RANGE_MAX, "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64,
			 range->start, range->start + range->len - 1, size);
	else
		snprintf(text, FIN_HTTP_RANGE_MAX, "bytes */%" PRIu64, size);
	return text;
}
