// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "uv/order.h"

#define NR_COUNTERS 4093 /* A prime. */
#define NR_LOW_FDS  4096 /* Each of these descriptors has a counter to itself. */

/* How many claims are held. All loops share libuv's queue, and so they share these. */
static atomic_int changes, writes, inodes[1 + NR_COUNTERS];
static atomic_int descriptors[1 + NR_LOW_FDS + NR_COUNTERS];

/* The inode's index for a low descriptor with a write in flight. It saves the next write a statx(). */
static _Atomic uint16_t written_inodes[1 + NR_LOW_FDS];

static uint16_t index_of(uint64_t number)
{
	return 1 + number % NR_COUNTERS;
}

static uint16_t index_of_descriptor(int fd)
{
	return fd >= 0 && fd < NR_LOW_FDS ? 1 + fd : NR_LOW_FDS + index_of(fd);
}

static void set_written_inode(uint16_t descriptor, uint16_t inode)
{
	if (descriptor <= NR_LOW_FDS)
		atomic_store_explicit(&written_inodes[descriptor], inode, memory_order_relaxed);
}

/* @fd is being closed, and its number may soon belong to another file. */
void forget_descriptor(int fd)
{
	set_written_inode(index_of_descriptor(fd), 0);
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
	return (struct claim){ .descriptor = index_of_descriptor(fd) };
}

/* A write holds up only the calls on its own file. Otherwise a server's log would hold up all. */
struct claim claim_write(int fd)
{
	struct claim claim = claim_descriptor(fd);
	uint64_t inode;

	if (claim.descriptor <= NR_LOW_FDS)
		claim.inode = written_inodes[claim.descriptor];
	if (!claim.inode && find_regular_inode(fd, &inode))
		claim.inode = index_of(inode);
	return claim;
}

static void add(struct claim claim, int count)
{
	if (claim.is_change)
		changes += count;
	if (claim.descriptor && atomic_fetch_add(&descriptors[claim.descriptor], count) == -count)
		set_written_inode(claim.descriptor, 0);
	if (claim.inode) {
		inodes[claim.inode] += count;
		writes += count;
	}
}

void claim_hold(struct claim claim)
{
	add(claim, 1);
	if (claim.inode)
		set_written_inode(claim.descriptor, claim.inode);
}

void claim_release(struct claim claim)
{
	add(claim, -1);
}

bool any_change_in_flight(void)
{
	return changes;
}

bool any_write_in_flight(void)
{
	return writes;
}

bool inode_is_claimed(uint64_t inode)
{
	return inodes[index_of(inode)];
}

bool descriptor_is_claimed(int fd)
{
	return descriptors[index_of_descriptor(fd)];
}
