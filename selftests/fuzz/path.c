// SPDX-License-Identifier: GPL-2.0
/* A decoded path stays under the root, and survives a round trip. */
#include <stdio.h>

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *target = as_text(data, size), path[64], again[64], text[256];
	int status = target[0] == '/' ? path_decode(target, path, sizeof(path)) : -1;

	if (!status) {
		snprintf(text, sizeof(text), "/%s/", path);
		assert(path[0] != '/' && !strstr(path, "//"));
		assert(!strstr(text, "/../") && !strstr(text, "/./"));
		path_encode(text + 1, path);
		assert(!path_decode(text, again, sizeof(again)) && !strcmp(path, again));
	}
	/* Without an escape, a 400 can only be for climbing, and the proxy must see that too. */
	assert(path_climbs_out(target) || status != 400 || strchr(target, '%'));
	path_after(target, "/a/%C3");
	free(target);
	return 0;
}
