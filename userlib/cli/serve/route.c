// SPDX-License-Identifier: MIT
/* Which upstream a request is for. */
#include "cli/serve/serve.h"

static const struct upstream *longest_match(const char *target)
{
	for (size_t i = 0; i < config.nr_upstreams; i++) {
		if (path_after(target, config.upstreams[i].prefix))
			return &config.upstreams[i];
	}
	return NULL;
}

/*
 * A backend gets the target unchanged, and may resolve it in its own way. So every way must lead to
 * the same upstream, or a client could reach one route's paths through another route.
 */
static bool is_ambiguous(const char *target, const struct upstream *upstream)
{
	char resolved[RESOLVED_SIZE(MAX_REQUEST_TARGET)];

	if (path_is_plain(target))
		return false;
	if (upstream && path_climbs_out(path_after(target, upstream->prefix)))
		return true;
	for (unsigned int reading = 0; reading < PATH_READINGS; reading++) {
		if (!path_resolve(target, reading, resolved) || longest_match(resolved) != upstream)
			return true;
	}
	return false;
}

/* Sets *upstream, to NULL if there is none for @target. Returns false if that cannot be told. */
bool route_find(const char *target, const struct upstream **upstream)
{
	*upstream = longest_match(target);
	return !config.nr_upstreams || !is_ambiguous(target, *upstream);
}
