/* SPDX-License-Identifier: MIT */
/*
 * Keeping the order of calls. libuv starts a process's file calls in the order in which they were
 * made, and programs come to rely on that. So each call in flight holds a claim on what it affects,
 * and a later call that a claim covers goes to libuv's queue, behind it.
 *
 * Descriptors and inodes share counters by hash. A collision only sends a call to libuv.
 */
#ifndef UV_ORDER_H
#define UV_ORDER_H

#include <stdbool.h>
#include <stdint.h>

struct claim {
	uint16_t descriptor; /* The index of its counter, or 0 for none. */
	uint16_t inode;	     /* The same, for a file whose contents it changes. */
	bool is_change;	     /* It can change what any later call finds. */
	bool is_in_burst;    /* A write whose inode is found later. Its claim must be released. */
};

#define NO_CLAIM     ((struct claim){ 0 })
#define CLAIM_CHANGE ((struct claim){ .is_change = true })

struct claim claim_descriptor(int fd);
struct claim claim_write(int fd);
void claim_hold(struct claim claim);
void claim_release(struct claim claim);

bool any_change_in_flight(void);
bool any_write_in_flight(void);
bool inode_is_claimed(uint64_t inode);
bool descriptor_is_claimed(int fd);

bool find_regular_inode(int fd, uint64_t *inode);

#endif
