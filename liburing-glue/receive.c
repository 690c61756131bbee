// SPDX-License-Identifier: MIT
/*
 * Receives for which the kernel picks a buffer once there is data, so that an idle connection holds none.
 *
 * A connection that brings small messages gets a multishot receive, which saves starting one for each. That
 * ends once it has brought half a buffer, and takes no more than half at a time. So whatever a peer sends,
 * all that the receive brings fits in one buffer, into which the results of one poll are joined.
 */
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "ring.h"
#include "util/socket.h"

/*
 * Linux has had the limits since 6.17. But until a fix in 7.0, which stable kernels got too, such a receive
 * never reported a reset that came right behind data. Only the version tells of that.
 */
bool kernel_has_sound_multishot(void)
{
	unsigned long parts[3];
	struct utsname names;
	char *at = names.release;

	if (uname(&names))
		return false;
	for (int i = 0; i < 3; i++)
		parts[i] = strtoul(at + (*at == '.'), &at, 10);
	return parts[0] >= 7 || (parts[0] == 6 && parts[1] == 18 && parts[2] >= 44);
}

static uint32_t multishot_limit(const struct ring *ring)
{
	return ring->engine.buffers->size / 2;
}

/* The io still has the result of the last receive. */
static bool suits_multishot(const struct ring *ring, const struct io *io)
{
	return io->kind == IO_RECV_LENT && io->has_emptied && !io->len && ring->has_multishot &&
	       (uint32_t)io->result <= multishot_limit(ring) / 2;
}

void ring_prep_receive(struct ring *ring, struct io_uring_sqe *sqe, struct io *io)
{
	if (io->kind == IO_RECV_LENT)
		io_uring_prep_recv(sqe, io->fd, NULL, io->len, 0);
	else
		io_uring_prep_read(sqe, io->fd, NULL, 0, IO_POSITION);
	sqe->flags |= IOSQE_BUFFER_SELECT;
	sqe->buf_group = RING_BUFFER_GROUP;
	if (io->kind == IO_RECV_LENT && (io->engine_flags & RING_IO_SOCKET_EMPTY))
		sqe->ioprio |= IORING_RECVSEND_POLL_FIRST;
	io->engine_flags &= ~RING_IO_MULTISHOT;
	if (!suits_multishot(ring, io))
		return;
	io->engine_flags |= RING_IO_MULTISHOT;
	sqe->ioprio |= IORING_RECV_MULTISHOT;
	sqe->len = multishot_limit(ring);
	/* Newer headers call this optlen. It is the limit on the total. */
	sqe->file_index = multishot_limit(ring);
}

/* Other sockets do not say whether their end has come, and a multishot receive could miss it. */
static bool is_tcp(struct io *io)
{
	if (!(io->engine_flags & (RING_IO_TCP | RING_IO_NOT_TCP)))
		io->engine_flags |= socket_is_tcp(io->fd) ? RING_IO_TCP : RING_IO_NOT_TCP;
	return io->engine_flags & RING_IO_TCP;
}

static void note_rest(const struct ring *ring, struct io *io, int len, uint32_t flags)
{
	uint32_t most = io->engine_flags & RING_IO_MULTISHOT ? multishot_limit(ring) :
			io->len				     ?:
							       ring->engine.buffers->size;
	bool is_empty = (flags & IORING_CQE_F_BUFFER) && !(flags & IORING_CQE_F_SOCK_NONEMPTY);

	io->is_multishot = flags & IORING_CQE_F_MORE;
	io->has_filled = len > 0 && (uint32_t)len >= most;
	io->has_emptied = is_empty && len > 0 && !io->has_filled && io->kind == IO_RECV_LENT &&
			  is_tcp(io);
	io->engine_flags &= ~RING_IO_SOCKET_EMPTY;
	if (is_empty)
		io->engine_flags |= RING_IO_SOCKET_EMPTY;
}

/* A multishot receive has another result before its owner has taken the last. An end will be found again. */
static void join(struct ring *ring, struct io *io, int result, uint16_t buffer_id)
{
	const struct buffer_pool *buffers = ring->engine.buffers;

	switch (-result) {
	case ENOBUFS:
		ring_note_shortage(ring);
		return;
	case 0:
	case ECANCELED:
	case EAGAIN:
	case EINTR:
		return;
	default:
		break;
	}
	if (result < 0) {
		io->error_behind = (int16_t)result;
		return;
	}
	assert((uint32_t)io->result + result <= buffers->size);
	memcpy(buffer_pool_address(buffers, io->buffer_id) + io->result,
	       buffer_pool_address(buffers, buffer_id), result);
	io->result += result;
}

/* Returns false if the completion needs nothing more. */
bool ring_take_received(struct ring *ring, struct io *io, int result, uint32_t flags)
{
	uint16_t buffer_id = flags >> IORING_CQE_BUFFER_SHIFT;
	bool joins = io_is_done(io);

	note_rest(ring, io, result, flags);
	if (joins)
		join(ring, io, result, buffer_id);
	else
		io->buffer_id = buffer_id;
	if (flags & IORING_CQE_F_BUFFER) {
		ring->provided.count--;
		if (joins || result <= 0)
			buffer_pool_put(ring->engine.buffers, buffer_id);
	}
	return !joins;
}
