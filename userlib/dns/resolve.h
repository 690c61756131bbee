/* SPDX-License-Identifier: MIT */
/* Looking up a name, for callers that can start with some of its addresses. */
#ifndef DNS_RESOLVE_H
#define DNS_RESOLVE_H

#include <finloop/resolve.h>

/*
 * As fin_resolve(), but if the lookup is slow, @early_cb gets the addresses that are known so far,
 * which are usually those of one family. It is called at most once, never with an error, and never
 * after a cancel. @cb follows with all the addresses, the early ones too, and waits for a silent
 * family as long as the resolver does.
 */
fin_op resolve_with_early(struct fin_loop *loop, const char *target, fin_addrs_cb early_cb,
			  fin_addrs_cb cb, void *ctx);

/* Whether half of the threads for lookups are taken. One that nobody waits for should then wait. */
bool resolver_is_busy(const struct fin_loop *loop);

#endif
