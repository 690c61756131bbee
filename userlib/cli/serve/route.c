// SPDX-License-Identifier: MIT
/* Which backend a request is for. */
#include "cli/serve/serve.h"

static const struct backend *longest_match(const char *target)
{
	for (size_t i = 0; i < config.nr_backends; i++) {
		if (path_after(target, config.backends[i].prefix))
			return &config.backends[i];
	}
	return NULL;
}

/*
 * A backend gets the target unchanged, and may resolve it in its own way. So every way must lead to
 * the same backend, or a client could reach one route's paths through another route.
 */
static bool is_ambiguous(const char *target, const struct backend *backend)
{
	char resolved[RESOLVED_SIZE(MAX_REQUEST_TARGET)];

	if (path_is_plain(target))
		return false;
	if (backend && path_climbs_out(path_after(target, backend->prefix)))
		return true;
	for (unsigned int reading = 0; reading < PATH_READINGS; reading++) {
		if (!path_resolve(target, reading, resolved) || longest_match(resolved) != backend)
			return true;
	}
	return false;
}

/* Sets *backend, to NULL if there is none for @target. Returns false if that cannot be told. */
bool route_find(const char *target, const struct backend **backend)
{
	*backend = longest_match(target);
	return !config.nr_backends || !is_ambiguous(target, *backend);
}
