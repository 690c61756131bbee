/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * finwatch: learn when the peer of a TCP socket closes, and have the kernel answer.
 *
 * Open /dev/finwatch, call FINWATCH_SETUP, and map the table: one __u32 for each slot. Then add
 * sockets, and read events. All structs are the same on 32 and 64 bits. Only the address space that
 * opened the device may use it; any other gets EPERM.
 */
#ifndef _UAPI_FINWATCH_H
#define _UAPI_FINWATCH_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define FINWATCH_DEVICE	     "/dev/finwatch"
#define FINWATCH_ABI_VERSION 1
#define FINWATCH_MAX_SLOTS   0x100000U

/*
 * A slot's word. User space owns FINWATCH_IDLE; without it the socket is leased, as it is at first.
 * The kernel only ever sets the other bits. User space changes a word by compare-and-swap, and
 * never one with a bit of FINWATCH_ENDED, so those freeze the state.
 */
#define FINWATCH_IDLE	0x01U
#define FINWATCH_FIN	0x02U /* the peer's FIN has arrived */
#define FINWATCH_ERROR	0x04U /* the connection was reset, timed out or dissolved */
#define FINWATCH_DATA	0x08U /* bytes have arrived; user space may clear this */
#define FINWATCH_REAPED 0x10U /* the kernel has answered the FIN with its own */
#define FINWATCH_ENDED	(FINWATCH_FIN | FINWATCH_ERROR)

/**
 * struct finwatch_setup - Argument of FINWATCH_SETUP, which makes the table.
 * @version: FINWATCH_ABI_VERSION
 * @flags: must be 0
 * @slots: the most watches at once, from 1 to FINWATCH_MAX_SLOTS
 *
 * Errors: EPROTO for another version; EINVAL; EBUSY the second time; EDQUOT if the user's tables
 * would exceed the max_user_slots parameter; ENOMEM. Before it, all else fails with ENXIO.
 */
struct finwatch_setup {
	__u32 version;
	__u32 flags;
	__u32 slots;
};

#define FINWATCH_ADD_REAP 0x01U /* shut the socket down if a FIN finds it idle */

/**
 * struct finwatch_add - Argument of FINWATCH_ADD, which starts a watch.
 * @fd: a connected TCP socket. The watch follows the socket, and does not keep it open.
 * @flags: FINWATCH_ADD_REAP or 0
 * @cookie: comes back in events
 * @slot: receives the index of the watch's word
 * @generation: receives a number that tells this watch from others in the same slot
 *
 * Errors: EBADF; ENOTSOCK; EPROTONOSUPPORT if not TCP; ENOTCONN; EINVAL for an unknown flag or if
 * SO_RCVLOWAT is above 1; EEXIST if anyone watches the socket; ENOSPC if no slot is free; ENOMEM.
 */
struct finwatch_add {
	__s32 fd;
	__u32 flags;
	__aligned_u64 cookie;
	__u32 slot;
	__u32 generation;
};

/**
 * struct finwatch_remove - Argument of FINWATCH_REMOVE, which ends a watch.
 * @slot: from FINWATCH_ADD
 * @generation: from FINWATCH_ADD
 *
 * On return the module has let go of the socket, and dropped its unread event. A watch whose socket
 * was closed first goes by itself within seconds.
 *
 * Errors: ENOENT.
 */
struct finwatch_remove {
	__u32 slot;
	__u32 generation;
};

/**
 * struct finwatch_event - What read() returns, one or more at a time.
 * @cookie: from FINWATCH_ADD
 * @time_ns: CLOCK_MONOTONIC when the connection ended or, if it has not, when bytes arrived
 * @slot: from FINWATCH_ADD
 * @generation: from FINWATCH_ADD
 * @flags: all that has happened since the watch's last event. FINWATCH_DATA only if it was idle.
 * @error: with FINWATCH_ERROR, a positive errno
 *
 * A watch has at most one unread event, so none is ever lost.
 */
struct finwatch_event {
	__aligned_u64 cookie;
	__aligned_u64 time_ns;
	__u32 slot;
	__u32 generation;
	__u32 flags;
	__s32 error;
};

#define FINWATCH_IOCTL	0xf7
#define FINWATCH_SETUP	_IOW(FINWATCH_IOCTL, 1, struct finwatch_setup)
#define FINWATCH_ADD	_IOWR(FINWATCH_IOCTL, 2, struct finwatch_add)
#define FINWATCH_REMOVE _IOW(FINWATCH_IOCTL, 3, struct finwatch_remove)

#endif
