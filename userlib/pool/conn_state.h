/* SPDX-License-Identifier: MIT */
/*
 * The states of a pooled connection. Only conn_set_state() changes them.
 *
 *             slow, and no acquire waits
 *   OPENING -----------------------------> ORPHANED
 *      |                                      |
 *      +------------------+-------------------+
 *                         | opened: leased if an acquire waits, and otherwise idle
 *                         v      overdue, and the peer has closed
 *                      LEASED -----------------------------> DEAD
 *                       |   ^
 *              released |   | acquired
 *                       v   |      near the peer's timeout
 *                       IDLE <-----------------------------> HELD_BACK
 *                       |   ^      well past it                  |
 *          bytes arrive |   | they are harmless                  | bytes arrive
 *                       v   |                                    |
 *                      READING <---------------------------------+
 *                         |
 *                         | the message is incomplete, or 50 ms pass
 *                         v
 *                      PARTIAL ---> IDLE, once the message is complete and harmless
 *
 * Every state can go to CLOSED. Wherever the diagram says IDLE, a connection that is near the peer's
 * timeout, or whose backend is left out, becomes HELD_BACK instead. One that is HELD_BACK when its
 * slot is needed may be PROBING for a moment before it is closed: see estimate.c. A connection that
 * its holder has reserved is RESERVED in place of IDLE or HELD_BACK, and RESERVED_PARTIAL in place of
 * READING or PARTIAL. So no acquire waits for it, and none evicts it. One that nobody holds is MOVING
 * once another loop has asked for it, and CLOSED between the two loops.
 */
#ifndef POOL_CONN_STATE_H
#define POOL_CONN_STATE_H

enum conn_state {
	CONN_OPENING,	/* It is connecting or being prepared, and an acquire may wait for it. */
	CONN_ORPHANED,	/* It is still opening, but may have hung, so no acquire waits for it. */
	CONN_LEASED,	/* A user has it, or has released it and its last writes have yet to go. */
	CONN_IDLE,	/* It is watched for input, and the next acquire can have it. */
	CONN_HELD_BACK, /* It is idle, but not leased out, since it may be about to fail. */
	CONN_RESERVED,	/* It is idle and watched, and no acquire can have it. */
	CONN_PROBING,	/* It is evicted unless the peer closes it, and an acquire may wait. */
	CONN_READING,	/* We are reading bytes that came while idle, and an acquire may wait. */
	CONN_PARTIAL,	/* We are waiting for the rest of such bytes, and no acquire waits. */
	CONN_RESERVED_PARTIAL, /* It is reserved, and we are reading bytes that came meanwhile. */
	CONN_RESERVED_PROBING, /* It is as PROBING, but has no slot for an acquire to wait for. */
	CONN_MOVING,	       /* It is idle, and another loop has asked for it: see share.h. */
	CONN_DEAD,	       /* A user still has it, but it has ended and takes no slot. */
	CONN_CLOSED,	       /* It is no longer the pool's, and takes no slot. */
};

#endif
