// SPDX-License-Identifier: GPL-2.0
/* A decoded path stays under the root, and survives a round trip. */
#include <stdio.h>

#include "fuzz.h"

/* A resolved target has nothing left to resolve, and the strictest reading is the file server's. */
static void check_readings(const char *target, const char *decoded)
{
	char *resolved = malloc(RESOLVED_SIZE(strlen(target))), *again, path[64];

	for (unsigned int reading = 0; reading < PATH_READINGS; reading++) {
		if (!path_resolve(target, reading, resolved)) {
			assert(!path_is_plain(target) &&
			       (!decoded || reading != PATH_MERGE_SLASHES));
			continue;
		}
		assert(!strstr(resolved, "/../") && !strstr(resolved, "/./"));
		again = malloc(RESOLVED_SIZE(strlen(resolved)));
		assert(path_resolve(resolved, reading, again) && !strcmp(resolved, again));
		free(again);
		if (decoded && reading == PATH_MERGE_SLASHES)
			assert(!path_decode(resolved, path, sizeof(path)) &&
			       !strncmp(path, decoded, strlen(path)));
	}
	free(resolved);
}

/* The router skips the readings that path_doubts() leaves out. */
static void check_doubts(const char *target)
{
	char *with = malloc(RESOLVED_SIZE(strlen(target))),
	     *without = malloc(RESOLVED_SIZE(strlen(target)));

	for (unsigned int reading = 0; reading < PATH_READINGS; reading++) {
		bool resolves = path_resolve(target, reading, with);

		assert(resolves == path_resolve(target, reading & path_doubts(target), without));
		assert(!resolves || !strcmp(with, without));
	}
	free(with);
	free(without);
}

/* A value that is cut to fit is the start of the whole one. */
static void check_query(const char *target)
{
	ssize_t len = fin_url_query(target, "d", NULL, 0);
	char *whole = len < 0 ? NULL : malloc(len + 1), start[4];

	assert(fin_url_query(target, "d", start, sizeof(start)) == len);
	if (whole) {
		assert(fin_url_query(target, "d", whole, len + 1) == len &&
		       strlen(whole) == (size_t)len);
		assert(!strncmp(whole, start, sizeof(start) - 1));
	}
	free(whole);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *target = as_text(data, size), path[64], again[64], text[256];
	int status = target[0] == '/' ? path_decode(target, path, sizeof(path)) : -1;

	if (!status) {
		snprintf(text, sizeof(text), "/%s/", path);
		assert(path[0] != '/' && !strstr(path, "//"));
		assert(!strstr(text, "/../") && !strstr(text, "/./"));
		assert(!path_is_hidden(path) || strstr(text, "/."));
		assert(path_is_hidden(path) || !strstr(text, "/.git/"));
		path_encode(text + 1, path);
		assert(!path_decode(text, again, sizeof(again)) && !strcmp(path, again));
	}
	if (target[0] == '/') {
		check_readings(target, status ? NULL : path);
		check_doubts(target);
	}
	/* Without an escape, a 400 can only be for climbing, and the proxy must see that too. */
	assert(path_climbs_out(target) || status != 400 || strchr(target, '%'));
	check_query(target);
	free(target);
	return 0;
}
