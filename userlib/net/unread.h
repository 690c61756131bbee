/* SPDX-License-Identifier: MIT */
/* What TCP can show of a request that was sent while the peer was closing. */
#ifndef NET_UNREAD_H
#define NET_UNREAD_H

#include <stdint.h>

enum unread_evidence {
	UNREAD_NOT_SHOWN, /* The peer may have read the request. */
	UNREAD_SHOWN,	  /* A FIN came, then a reset, and none of the request was acknowledged. */
	UNREAD_PENDING,	  /* None of it is acknowledged so far, and no reset has come. */
};

enum unread_evidence socket_unread_evidence(int fd, uint64_t offset, uint64_t *round_trip_ns);
int64_t socket_bytes_written(int fd);

#endif
