// SPDX-License-Identifier: MIT
/*
 * Passing descriptors over a Unix stream. The kernel attaches them to the first byte of a send, and
 * hands them over with the receive that takes that byte.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <finloop/fs.h>
#include <finloop/unix.h>

#include "net/stream.h"
#include "util/socket.h"

#define MAX_UNTAKEN  1024
#define RECEIVE_SIZE (16 << 10)

/* There is room for the credentials and the security label that socket options can add. */
#define CONTROL_SIZE (CMSG_SPACE(FIN_MAX_FDS * sizeof(int)) + 1024)

/* With SO_PASSPIDFD, which a listener can pass on, each receive opens a pidfd of the peer. */
#ifndef SCM_PIDFD
#define SCM_PIDFD 4
#endif

/* The descriptors that have arrived, as a ring. An entry may be -EMFILE instead. */
struct fd_queue {
	uint32_t first;
	uint32_t count;
	int fds[MAX_UNTAKEN];
};

/* The block of a WRITE_FDS. Its control message follows, and then its bytes. */
struct fd_write {
	struct msghdr msg;
	size_t nr_held;
	struct cmsghdr control[];
};

static bool is_unix(const struct fin_stream *stream)
{
	return socket_get(stream->fd, SO_DOMAIN) == AF_UNIX;
}

static int *fds_in(struct cmsghdr *control)
{
	return (int *)CMSG_DATA(control);
}

/* The message that sends the write's first bytes with its descriptors. */
struct msghdr *fds_message(const struct write_op *write)
{
	return &((struct fd_write *)write->op.block)->msg;
}

/* The write has ended. */
void fds_release(struct write_op *write)
{
	struct fd_write *block = write->op.block;

	while (block->nr_held)
		fd_put(&write->op.loop->fds, fds_in(block->control)[--block->nr_held]);
}

/* One that is not open would fail the whole stream when it is sent. */
static int hold_all(struct write_op *write, const int *fds, size_t count)
{
	struct fd_write *block = write->op.block;

	for (block->nr_held = 0; block->nr_held < count; block->nr_held++) {
		int fd = fds[block->nr_held];
		int err = fcntl(fd, F_GETFD) < 0 ? -EBADF : fd_hold(&write->op.loop->fds, fd);

		if (err)
			return err;
		fds_in(block->control)[block->nr_held] = fd;
	}
	return 0;
}

fin_op fin_stream_write_fds(struct fin_stream *stream, const void *data, size_t len, const int *fds,
			    size_t count, fin_result_cb cb, void *ctx)
{
	size_t control_size = CMSG_SPACE(count * sizeof(int));
	struct fd_write *block;
	struct write_op *write;
	int err;

	if (!len || len > PTRDIFF_MAX || !count || count > FIN_MAX_FDS)
		return -EINVAL;
	if (!stream_is_ending(stream) && (stream->filter || !is_unix(stream)))
		return -EOPNOTSUPP;
	write = write_new(stream, sizeof(*block) + control_size + len, cb, ctx, &err);
	if (!write)
		return err;
	block = write->op.block;
	memset(block->control, 0, control_size);
	err = hold_all(write, fds, count);
	if (err) {
		fds_release(write);
		op_free(&write->op);
		return err;
	}
	block->control->cmsg_len = CMSG_LEN(count * sizeof(int));
	block->control->cmsg_level = SOL_SOCKET;
	block->control->cmsg_type = SCM_RIGHTS;
	block->msg = (struct msghdr){ .msg_iov = write->iov,
				      .msg_iovlen = 1,
				      .msg_control = block->control,
				      .msg_controllen = control_size };
	write->single_iov =
		(struct iovec){ memcpy((char *)block->control + control_size, data, len), len };
	write->kind = WRITE_FDS;
	write->op.name = __func__;
	return write_enqueue(write, len);
}

/* It may be any kind of file, and closing that can wait for storage. */
static void discard(struct fin_stream *stream, int fd)
{
	if (fd >= 0 && fin_fs_close(stream_loop(stream), fd, NULL, NULL) < 0)
		close(fd);
}

static void keep(struct fin_stream *stream, int fd)
{
	struct fd_queue *queue = stream->received_fds;

	if (queue->count < MAX_UNTAKEN) {
		queue->fds[(queue->first + queue->count++) % MAX_UNTAKEN] = fd;
		return;
	}
	discard(stream, fd);
	stream_fail(stream, -ETOOMANYREFS);
}

static void keep_all(struct fin_stream *stream, struct msghdr *msg)
{
	for (struct cmsghdr *each = CMSG_FIRSTHDR(msg); each; each = CMSG_NXTHDR(msg, each)) {
		size_t count = (each->cmsg_len - CMSG_LEN(0)) / sizeof(int);

		if (each->cmsg_level != SOL_SOCKET)
			continue;
		if (each->cmsg_type == SCM_PIDFD && count)
			discard(stream, *fds_in(each));
		for (size_t i = 0; each->cmsg_type == SCM_RIGHTS && i < count; i++)
			keep(stream, fds_in(each)[i]);
	}
	if (msg->msg_flags & MSG_CTRUNC)
		keep(stream, -EMFILE);
}

/*
 * The socket has polled as readable. Receive up to @max_len bytes into a new block, which is left in
 * recv.buf if there are any. Returns as the receive of any stream does.
 */
int fds_receive(struct fin_stream *stream, size_t max_len)
{
	struct block_cache *blocks = &stream_loop(stream)->blocks;
	_Alignas(struct cmsghdr) char control[CONTROL_SIZE];
	struct iovec iov = { block_get(blocks, RECEIVE_SIZE), min_size(max_len, RECEIVE_SIZE) };
	struct msghdr msg = { .msg_iov = &iov,
			      .msg_iovlen = 1,
			      .msg_control = control,
			      .msg_controllen = sizeof(control) };
	int len;

	if (!iov.iov_base)
		return -ENOMEM;
	len = io_result_of(recvmsg(stream->fd, &msg, MSG_DONTWAIT | MSG_CMSG_CLOEXEC));
	if (len <= 0) {
		block_put(blocks, iov.iov_base);
		return len == -EAGAIN ? -ECANCELED : len;
	}
	keep_all(stream, &msg);
	stream->recv.buf = iov.iov_base;
	return len;
}

int fin_stream_accept_fds(struct fin_stream *stream)
{
	if (stream_is_ending(stream))
		return -FIN_ECLOSED;
	if (stream->received_fds)
		return 0;
	if (!is_unix(stream))
		return -EOPNOTSUPP;
	if (io_is_busy(&stream->recv))
		return -EBUSY;
	stream->received_fds = calloc(1, sizeof(*stream->received_fds));
	return stream->received_fds ? 0 : -ENOMEM;
}

int fin_stream_take_fd(struct fin_stream *stream)
{
	struct fd_queue *queue = stream->received_fds;

	if (!queue || !queue->count)
		return -ENOENT;
	queue->count--;
	return queue->fds[queue->first++ % MAX_UNTAKEN];
}

/* The stream is closing. */
void fds_discard(struct fin_stream *stream)
{
	for (int fd; (fd = fin_stream_take_fd(stream)) != -ENOENT;)
		discard(stream, fd);
	free(stream->received_fds);
	stream->received_fds = NULL;
}

int fin_stream_peer_credentials(const struct fin_stream *stream,
				struct fin_credentials *credentials)
{
	struct ucred peer;

	if (!is_unix(stream) ||
	    getsockopt(stream->fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }))
		return -EOPNOTSUPP;
	*credentials = (struct fin_credentials){ peer.pid, peer.uid, peer.gid };
	return 0;
}
