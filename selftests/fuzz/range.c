// SPDX-License-Identifier: GPL-2.0
/* Whatever the range and the conditions, what is selected lies within the file. */
#include "fuzz.h"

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
		const struct fin_http_head head = {
			.method = "GET",
			.headers = FIN_HEADERS({ "Range", "bytes=1-" }, { names[i % 6], text })
		};
		const struct validators file = { "\"e\"", 784111777, sizes[i / 6] };
		struct fin_http_range range;
		int status = select_response(&head, &file, &range);

		assert(range.start <= file.size && range.len <= file.size - range.start);
		assert(status == 206 ? range.len : range.len == (status == 416 ? 0 : file.size));
	}
	free(text);
	return 0;
}
