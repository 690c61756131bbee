/* SPDX-License-Identifier: MIT */
/* Finding a request's route quickly, and keeping it between requests. */
#ifndef HTTP_CLIENT_ROUTE_CACHE_H
#define HTTP_CLIENT_ROUTE_CACHE_H

#include <finloop/pool.h>

#include "util/hash_table.h"
#include "util/list.h"

/* What decides a request's route. */
struct route_key {
	const char *target;
	const char *name;    /* The name that the certificate must have, or "". */
	uint64_t tls_serial; /* That of the TLS settings, if there is a name. */
};

struct route_cache {
	struct hash_table table;
	struct list newcomers; /* Both lists have the oldest first. */
	struct list regulars;
	size_t nr_newcomers;
	uint32_t *traces; /* NULL until a route has been dropped. */
	uint64_t noise;	  /* It chooses the trace to overwrite. */
};

void route_cache_init(struct route_cache *cache);
struct fin_route *route_cache_find(const struct route_cache *cache, const struct route_key *key);
int route_cache_add(struct route_cache *cache, const struct route_key *key,
		    struct fin_route *route);
void route_cache_free(struct route_cache *cache);

#endif
