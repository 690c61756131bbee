// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "uv/order.h"

#define NR_COUNTERS 4093 /* A prime. */

/* How many claims are held. All loops share libuv's queue, and so they share these. */
static atomic_uint calls, changes, misses, writes;
static atomic_uint descriptors[1 + NR_COUNTERS], inodes[1 + NR_COUNTERS];
static atomic_uint ended_writes;

uint16_t index_of(uint64_t number)
{
	return 1 + number % NR_COUNTERS;
}

/* That of its inode, or 0 for any other file. Unlike fstat(), this asks no FUSE or NFS server. */
uint16_t index_of_regular_file(int fd)
{
	struct statx st;
	int err = statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &st);

	return !err && S_ISREG(st.stx_mode) ? index_of(st.stx_ino) : 0;
}

/* A close has to follow such a call, and so does a read at the descriptor's position. */
struct claim claim_descriptor(int fd)
{
	return (struct claim){ .descriptor = fd < 0 ? 0 : index_of(fd) };
}

static void add(struct claim claim, int count)
{
	calls += count;
	if (claim.is_change)
		changes += count;
	if (claim.is_miss)
		misses += count;
	if (claim.descriptor)
		descriptors[claim.descriptor] += count;
	if (claim.inode) {
		inodes[claim.inode] += count;
		writes += count;
	}
}

void claim_hold(struct claim claim)
{
	add(claim, 1);
}

/* Whoever sees that a write's claim is gone sees that it has been counted as ended. */
void claim_release(struct claim claim)
{
	if (claim.inode)
		ended_writes++;
	add(claim, -1);
}

unsigned int calls_in_flight(void)
{
	return calls;
}

unsigned int misses_in_flight(void)
{
	return misses;
}

unsigned int writes_ended(void)
{
	return ended_writes;
}

bool any_change_in_flight(void)
{
	return changes;
}

bool any_write_in_flight(void)
{
	return writes;
}

bool inode_is_claimed(uint16_t index)
{
	return inodes[index];
}

bool descriptor_is_claimed(int fd)
{
	return descriptors[index_of(fd)];
}
