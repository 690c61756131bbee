/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A network link with real delay. A client that connects to LINK_FAR, or to any later address in
 * LINK_FAR_NET, reaches a server that listens on every address in the same network namespace.
 * It loses nothing, and TCP waits many seconds before it retransmits what a test holds.
 */
#ifndef SELFTESTS_LINK_H
#define SELFTESTS_LINK_H

#include <stdbool.h>
#include <stdint.h>

#define LINK_FAR_NET "10.77.0."
#define LINK_FAR     LINK_FAR_NET "2"

/*
 * Enter a new network namespace, and start the link in it. Call this before the loop has started a
 * thread. Returns false if the machine allows no namespace or no TUN device.
 */
bool link_start(uint64_t round_trip_ns);
/* While the link is held, packets stay on it. That lets a test make two of them cross. */
void link_hold(void);
/* Whether a packet on the link contains @text. */
bool link_carries(const char *text);
/* Deliver the packets on a held link. The replies to them stay on it. */
void link_advance(void);
/*
 * Deliver the packets on a held link and every reply to them, and end the hold. All have arrived on
 * return, so no test depends on how soon the link's thread gets to run.
 */
void link_release(void);

#endif
