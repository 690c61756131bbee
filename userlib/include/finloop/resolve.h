/* SPDX-License-Identifier: MIT */
/* Looking up names, with the system's resolver, on threads that do nothing else. */
#ifndef FINLOOP_RESOLVE_H
#define FINLOOP_RESOLVE_H

#include <finloop/addr.h>
#include <finloop/fs.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * typedef fin_addrs_cb - The end of a lookup.
 * @ctx: the pointer that was given with it
 * @addrs: best first, and valid until the callback returns; NULL on failure
 * @count: how many, at least one; or -FIN_ENONAME, -FIN_ERESOLVER, -EMFILE or another error
 */
typedef void (*fin_addrs_cb)(void *ctx, const struct fin_addr *addrs, ssize_t count);

/**
 * fin_resolve() - Find the addresses of a name.
 * @loop: the loop
 * @target: "example.org:443" or "example.org:https", typed as freely as for fin_addr_parse(); or an
 *	address, which needs no lookup. With no port, the addresses have port 0.
 * @cb: gets them
 * @ctx: its argument
 *
 * Callers on one loop share a lookup of the same name that is in progress. If the addresses of one
 * family have arrived, and the other family has not answered a second later, @cb gets those alone.
 *
 * A cancel or deadline ends the operation at once, and no other caller's. The thread is free again
 * when the resolver returns, which fin_loop_close() does not wait for.
 *
 * Return: the operation, or -FIN_EADDRESS.
 */
fin_op fin_resolve(struct fin_loop *loop, const char *target, fin_addrs_cb cb, void *ctx);

/**
 * fin_resolve_addr() - Find the name of an address. Cancels work as for fin_resolve().
 * @loop: the loop
 * @addr: an IPv4 or IPv6 address; copied
 * @cb: gets the name, or -FIN_ENONAME or -FIN_ERESOLVER
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_resolve_addr(struct fin_loop *loop, const struct fin_addr *addr, fin_contents_cb cb,
			void *ctx);

#ifdef __cplusplus
}
#endif

#endif
