/* SPDX-License-Identifier: MIT */
/* What only a Unix stream can do: pass descriptors, and tell who its peer is. */
#ifndef FINLOOP_UNIX_H
#define FINLOOP_UNIX_H

#include <sys/types.h>

#include <finloop/stream.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The most descriptors in one write. This is the kernel's limit. */
#define FIN_MAX_FDS 253

/**
 * fin_stream_write_fds() - As fin_stream_write_copy(), with descriptors attached to the bytes.
 * @stream: a Unix stream with no filter
 * @data: the bytes
 * @len: how many, and not 0
 * @fds: the descriptors, of which the peer gets copies. The array is copied. Each must stay open
 *	until the callback; fin_fs_close(), and closing a handle that owns one, wait for that.
 * @count: how many, from 1 to FIN_MAX_FDS
 * @cb: gets @len once the kernel has taken the last byte
 * @ctx: its argument
 *
 * Return: as fin_stream_write(); -EOPNOTSUPP for any other kind of stream; -EINVAL or -EBADF.
 */
fin_op fin_stream_write_fds(struct fin_stream *stream, const void *data, size_t len, const int *fds,
			    size_t count, fin_result_cb cb, void *ctx);

/**
 * fin_stream_accept_fds() - Keep the descriptors that arrive on a stream. Call it before reading.
 * @stream: a Unix stream. Without this call, the kernel closes them.
 *
 * Return: 0; -EOPNOTSUPP for any other kind of stream; -EBUSY if it is reading; -ENOMEM or
 * -FIN_ECLOSED.
 */
int fin_stream_accept_fds(struct fin_stream *stream);

/**
 * fin_stream_take_fd() - Take the oldest descriptor that has arrived and has not been taken.
 * @stream: the stream
 *
 * A write's descriptors can be taken from the callback that gets its first byte, or at any later
 * time. Those that are left are closed with the stream. If more than 1024 are left at once, the stream
 * fails with -ETOOMANYREFS.
 *
 * Return: the descriptor, which is now the caller's and is closed by an exec; -ENOENT if there is
 * none; or -EMFILE, once, in the place of those of a write that the process had no room for.
 */
int fin_stream_take_fd(struct fin_stream *stream);

/**
 * struct fin_credentials - Who a process was when it connected, listened or made a pair of sockets.
 * @pid: its process id, or 0 if that is in a namespace that we cannot see
 * @uid: its effective user
 * @gid: its effective group
 */
struct fin_credentials {
	pid_t pid;
	uid_t uid;
	gid_t gid;
};

/**
 * fin_stream_peer_credentials() - Ask the kernel who is at the other end of a Unix stream.
 * @stream: the stream
 * @credentials: receives the answer
 *
 * Return: 0, or -EOPNOTSUPP for any other kind of stream.
 */
int fin_stream_peer_credentials(const struct fin_stream *stream,
				struct fin_credentials *credentials);

#ifdef __cplusplus
}
#endif

#endif
