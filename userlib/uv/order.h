/* SPDX-License-Identifier: MIT */
/*
 * Keeping the order of calls. libuv has one queue for a process's file calls, and programs come to
 * rely on that. So each call in flight holds a claim on what it affects. A later call that a claim
 * covers is not made inline, but queued behind it.
 *
 * Descriptors and inodes share counters by hash. A collision only makes a call queue.
 */
#ifndef UV_ORDER_H
#define UV_ORDER_H

#include <stdbool.h>
#include <stdint.h>

struct claim {
	uint16_t descriptor; /* The index of its counter, or 0 for none. */
	uint16_t inode;	     /* The same, for a file that it writes. */
	bool is_change;	     /* It can change what any later call finds. */
	bool is_miss;	     /* A read that was tried inline, which may have started readahead. */
};

#define NO_CLAIM     ((struct claim){ 0 })
#define CLAIM_CHANGE ((struct claim){ .is_change = true })

uint16_t index_of(uint64_t number);
uint16_t index_of_regular_file(int fd);
struct claim claim_descriptor(int fd);
void claim_hold(struct claim claim);
void claim_release(struct claim claim);

unsigned int calls_in_flight(void);
unsigned int misses_in_flight(void);
unsigned int writes_ended(void);
bool any_change_in_flight(void);
bool any_write_in_flight(void);
bool inode_is_claimed(uint16_t index);
bool descriptor_is_claimed(int fd);

#endif
