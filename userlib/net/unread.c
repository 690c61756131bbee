// SPDX-License-Identifier: MIT
/*
 * A FIN acknowledges all that its sender has received. So if a FIN leaves the whole of a request
 * unacknowledged, the peer had stopped sending before the request arrived. If a reset follows, the
 * request met a closed socket. A reset alone shows nothing, because it acknowledges nothing, even
 * if the peer has read the request.
 */
#include <errno.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/ioctl.h>

#include <finloop/base.h>

#include "net/unread.h"

/* Only <netinet/tcp.h> names this state, and its struct tcp_info lacks the counts of bytes. */
#define STATE_CLOSE 7

static int read_info(int fd, struct tcp_info *info)
{
	return getsockopt(fd, IPPROTO_TCP, TCP_INFO, info, &(socklen_t){ sizeof(*info) }) ? -errno :
											    0;
}

/*
 * Whether a socket that has been reset had received a FIN first. Its error would tell, but any send
 * or receive may have taken that, and afterwards both cases read as the end of the input. However,
 * TCP_INQ counts a FIN as one more byte to read, and SIOCINQ does not.
 */
static bool has_received_fin(int fd)
{
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(sizeof(int))];
	} control;
	char byte;
	struct msghdr msg = {
		.msg_iov = &(struct iovec){ &byte, 1 },
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};
	int with_fin, without_fin;

	if (setsockopt(fd, IPPROTO_TCP, TCP_INQ, &(int){ 1 }, sizeof(int)) ||
	    recvmsg(fd, &msg, MSG_PEEK | MSG_DONTWAIT) < 0 || !CMSG_FIRSTHDR(&msg) ||
	    control.header.cmsg_level != IPPROTO_TCP || control.header.cmsg_type != TCP_CM_INQ ||
	    ioctl(fd, SIOCINQ, &without_fin))
		return false;
	memcpy(&with_fin, CMSG_DATA(&control.header), sizeof(with_fin));
	return with_fin > without_fin;
}

/*
 * @fd is the side that connected, and @offset is how many bytes it had written before the request.
 * *round_trip_ns is set if the evidence is pending. This may take the socket's pending error.
 */
enum unread_evidence socket_unread_evidence(int fd, uint64_t offset, uint64_t *round_trip_ns)
{
	struct tcp_info info;
	uint64_t acknowledged;
	int unacknowledged;

	if (read_info(fd, &info) || ioctl(fd, SIOCOUTQ, &unacknowledged))
		return UNREAD_NOT_SHOWN;
	/* The kernel counts the SYN as an acknowledged byte. */
	acknowledged = info.tcpi_bytes_acked - 1;
	if (acknowledged > offset || acknowledged + unacknowledged <= offset)
		return UNREAD_NOT_SHOWN;
	*round_trip_ns = (uint64_t)info.tcpi_rtt * 1000;
	if (info.tcpi_state != STATE_CLOSE)
		return UNREAD_PENDING;
	/* After retransmissions, the socket may have been closed by a timeout and not by a reset. */
	return !info.tcpi_retransmits && has_received_fin(fd) ? UNREAD_SHOWN : UNREAD_NOT_SHOWN;
}

/* Returns how many bytes have been written to a TCP socket, or an error. */
int64_t socket_bytes_written(int fd)
{
	struct tcp_info info;
	int err = read_info(fd, &info);

	if (err)
		return err;
	return (int64_t)(info.tcpi_bytes_sent - info.tcpi_bytes_retrans + info.tcpi_notsent_bytes);
}
