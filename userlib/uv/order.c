// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "uv/order.h"

#define NR_COUNTERS 4093 /* A prime. */

/* How many claims are held. All loops share libuv's queue, and so they share these. */
static atomic_int changes, writes, descriptors[1 + NR_COUNTERS], inodes[1 + NR_COUNTERS];

/*
 * Finding its inode would cost a write as much as all the rest. So the overlapping writes on one
 * descriptor leave that to the calls that need to know. This is the descriptor, shifted left by 32,
 * plus the number of those writes.
 */
static _Atomic uint64_t burst;

static uint16_t index_of(uint64_t number)
{
	return 1 + number % NR_COUNTERS;
}

/* Returns false unless @fd is a regular file. Unlike fstat(), this asks no FUSE or NFS server. */
bool find_regular_inode(int fd, uint64_t *inode)
{
	struct statx st;

	if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &st))
		return false;
	*inode = st.stx_ino;
	return S_ISREG(st.stx_mode);
}

/* A close has to follow such a call, and so does a read at the descriptor's position. */
struct claim claim_descriptor(int fd)
{
	return (struct claim){ .descriptor = index_of(fd) };
}

static bool join_burst(uint32_t fd)
{
	uint64_t seen = burst;

	while (!(uint32_t)seen || seen >> 32 == fd) {
		if (atomic_compare_exchange_weak(&burst, &seen,
						 ((uint64_t)fd << 32) + (uint32_t)seen + 1))
			return true;
	}
	return false;
}

static bool find_burst_inode(uint64_t *inode)
{
	uint64_t seen = burst;

	return (uint32_t)seen && find_regular_inode((int)(seen >> 32), inode);
}

/* A write holds up only the calls on its own file. Otherwise a server's log would hold up all. */
struct claim claim_write(int fd)
{
	struct claim claim = claim_descriptor(fd);
	uint64_t inode;

	claim.is_in_burst = descriptor_is_claimed(fd) && join_burst(fd);
	if (!claim.is_in_burst && find_regular_inode(fd, &inode))
		claim.inode = index_of(inode);
	return claim;
}

static void add(struct claim claim, int count)
{
	if (claim.is_change)
		changes += count;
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

void claim_release(struct claim claim)
{
	add(claim, -1);
	if (claim.is_in_burst)
		burst--;
}

bool any_change_in_flight(void)
{
	return changes;
}

bool any_write_in_flight(void)
{
	uint64_t inode;

	return writes || find_burst_inode(&inode);
}

bool inode_is_claimed(uint64_t inode)
{
	uint64_t written;

	return inodes[index_of(inode)] || (find_burst_inode(&written) && written == inode);
}

bool descriptor_is_claimed(int fd)
{
	return descriptors[index_of(fd)];
}
