// SPDX-License-Identifier: GPL-2.0
/* A URL that is accepted has nothing that could split a request, and survives a round trip. */
#include <stdio.h>

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = as_text(data, size), plain[512];
	struct fin_url url, again;

	if (!fin_url_parse(&url, text)) {
		assert(url.path >= text && url.path + url.path_len <= text + strlen(text));
		assert(!url.path_len || url.path[0] == '/' || url.path[0] == '?');
		assert(strcspn(url.path, "\r\n\t#") >= url.path_len);
		assert(url.port && is_authority(url.authority, strlen(url.authority)));
		snprintf(plain, sizeof(plain), "http%s://%s", url.tls ? "s" : "", url.authority);
		assert(!fin_url_parse(&again, plain));
		assert(!strcmp(url.target, again.target) && !strcmp(url.host, again.host));
	}
	free(text);
	return 0;
}
