// SPDX-License-Identifier: GPL-2.0
/* Whatever the range and the conditions, what is selected lies within the file. And Accept headers. */
#include "fuzz.h"

/* No coding is listed twice, and none that the client has not named. */
static void check_negotiation(const char *text)
{
	uint8_t order[NR_CODINGS];
	struct field_array array;
	struct message request;

	if (!make_request(&request, &array,
			  FIN_HEADERS({ "Accept-Encoding", text }, { "Accept", text })))
		return;
	rank_codings(&request.headers.fields, order);
	for (size_t i = 0; order[i]; i++) {
		assert(i + 1 < NR_CODINGS && !memchr(order, order[i], i));
		assert(strcasestr(text, coding_names[order[i]].name) || strchr(text, '*'));
	}
	assert(!is_navigation(&request.headers.fields, "a.js"));
	is_navigation(&request.headers.fields, text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char *const names[] = { "If-Match",	  "If-None-Match",
					     "If-Modified-Since", "If-Unmodified-Since",
					     "If-Range",	  "Range" };
	static const uint64_t sizes[] = { 0, 1, 100, INT64_MAX };
	char *text = as_text(data, size), date[FIN_HTTP_DATE_MAX];
	time_t when = fin_http_date_parse(text);

	assert(when == -1 || when == fin_http_date_parse(fin_http_date_format(when, date)) ||
	       strstr(date, " 9999 "));
	for (size_t i = 0; i < 6 * sizeof(sizes) / sizeof(sizes[0]); i++) {
		const struct validators file = { "\"e\"", 784111777, false, sizes[i / 6] };
		struct fin_http_range range;
		struct field_array array;
		struct message request;
		int status;

		if (!make_request(&request, &array,
				  FIN_HEADERS({ i % 6 == 5 ? "A" : "Range", "bytes=1-" },
					      { names[i % 6], text })))
			break;
		status = select_response(&request, &file, &range);
		assert(range.start <= file.size && range.len <= file.size - range.start);
		assert(status == 206 ? range.len : range.len == (status == 416 ? 0 : file.size));
	}
	check_negotiation(text);
	free(text);
	return 0;
}
