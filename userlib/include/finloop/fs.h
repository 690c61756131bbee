/* SPDX-License-Identifier: MIT */
/*
 * The contents of files; dir.h has their names, and attr.h their attributes.
 *
 * Each call starts an operation, whose result is that of the system call of the same name.
 * Paths are copied; buffers are lent until the callback. Operations in flight together run in any
 * order. A bad argument, such as a descriptor that is not open, may be reported by refusal instead
 * of by callback.
 */
#ifndef FINLOOP_FS_H
#define FINLOOP_FS_H

#include <fcntl.h>
#include <sys/uio.h>

#include <finloop/loop.h>

#ifdef __cplusplus
extern "C" {
#endif

/* As an offset: use and advance the descriptor's own position. Have only one in flight. */
#define FIN_POSITION ((int64_t)-1)

/**
 * fin_fs_open() - Open a file.
 * @loop: the loop
 * @path: its path
 * @flags: as for open(2). O_CLOEXEC is always added.
 * @mode: permissions of a file that is created
 * @cb: gets the descriptor, which is then the caller's, even after a cancel that came too late
 * @ctx: its argument
 *
 * Opening a FIFO does not wait for the other end: a read waits for the first writer instead, and
 * opening for writing fails with -ENXIO if there is no reader, or with O_CREAT or O_TRUNC may
 * wait.
 *
 * Return: the operation.
 */
fin_op fin_fs_open(struct fin_loop *loop, const char *path, int flags, mode_t mode,
		   fin_result_cb cb, void *ctx);

/**
 * fin_fs_close() - Close a descriptor, once every operation that names it has ended.
 * @loop: the loop
 * @fd: the descriptor, which must not be used again
 * @cb: gets 0 or an error. Either way the descriptor is gone.
 * @ctx: its argument
 *
 * Those operations are not cancelled, except a fin_fs_lock() that waits. This one cannot be.
 *
 * Return: the operation. If it is refused, the descriptor stays open.
 */
fin_op fin_fs_close(struct fin_loop *loop, int fd, fin_result_cb cb, void *ctx);

/**
 * fin_fs_read() - Read from a file.
 * @loop: the loop
 * @fd: the file
 * @buf: where to
 * @len: at most this many bytes
 * @offset: where from, or FIN_POSITION
 * @cb: gets the bytes read, 0 at the end of the file
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_read(struct fin_loop *loop, int fd, void *buf, size_t len, int64_t offset,
		   fin_result_cb cb, void *ctx);

/**
 * fin_fs_write() - Write to a file, going on after a short write. Never raises SIGPIPE.
 * @loop: the loop
 * @fd: the file
 * @buf: the bytes
 * @len: how many
 * @offset: where to, or FIN_POSITION
 * @cb: gets the bytes written, fewer than @len only if an error or a cancel came after the first
 * @ctx: its argument
 *
 * In the callback, fin_fs_write_error() tells why a write stopped short.
 *
 * Return: the operation.
 */
fin_op fin_fs_write(struct fin_loop *loop, int fd, const void *buf, size_t len, int64_t offset,
		    fin_result_cb cb, void *ctx);

/**
 * fin_fs_fsync() - Flush a file's finished writes and its metadata to storage.
 * @loop: the loop
 * @fd: the file
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_fsync(struct fin_loop *loop, int fd, fin_result_cb cb, void *ctx);

/**
 * typedef fin_contents_cb - The end of an operation that yields bytes or text.
 * @ctx: the pointer that was given with it
 * @data: the bytes and then a NUL, valid until the callback returns; NULL on failure
 * @len: how many, without the NUL, or a negative error
 */
typedef void (*fin_contents_cb)(void *ctx, const char *data, ssize_t len);

/**
 * fin_fs_read_file() - Open a file, read it to its end and close it.
 * @loop: the loop
 * @path: its path. Pipes, and files in /proc that claim to be empty, work too.
 * @max_len: a longer file fails with -EFBIG. 0 means 1 GiB.
 * @cb: gets the contents
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_read_file(struct fin_loop *loop, const char *path, size_t max_len, fin_contents_cb cb,
			void *ctx);

/**
 * fin_fs_open_beneath() - Open a file without leaving a directory, whatever the path or its links
 *	say.
 * @loop: the loop
 * @dirfd: the directory, or AT_FDCWD for the current one
 * @path: relative to it
 * @flags: as for fin_fs_open()
 * @mode: permissions of a file that is created
 * @cb: gets the descriptor; -EXDEV if the path is absolute or leads outside
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_open_beneath(struct fin_loop *loop, int dirfd, const char *path, int flags,
			   mode_t mode, fin_result_cb cb, void *ctx);

struct statx;

/**
 * typedef fin_file_cb - The end of an operation that yields a file's status and its contents.
 * @ctx: the pointer that was given with it
 * @stat: as for fin_stat_cb, from just before the read; NULL on failure
 * @data: the bytes and then a NUL, valid until the callback returns; NULL on failure
 * @len: how many, without the NUL, or a negative error
 */
typedef void (*fin_file_cb)(void *ctx, const struct statx *stat, const char *data, ssize_t len);

/**
 * fin_fs_read_beneath() - Read a whole regular file, and its status, without leaving a directory.
 * @loop: the loop
 * @dirfd: the directory, or AT_FDCWD for the current one
 * @path: relative to it, as for fin_fs_open_beneath()
 * @max_len: a longer file fails with -EFBIG. 0 means 1 GiB.
 * @cb: gets both; -EISDIR for a directory, and -ENXIO for anything else that is not a regular file
 * @ctx: its argument
 *
 * It is all that a file server needs for a small file, in half the system calls of separate
 * operations.
 *
 * Return: the operation.
 */
fin_op fin_fs_read_beneath(struct fin_loop *loop, int dirfd, const char *path, size_t max_len,
			   fin_file_cb cb, void *ctx);

/**
 * fin_fs_readv() - As fin_fs_read(), into several buffers.
 * @loop: the loop
 * @fd: the descriptor
 * @iov: the buffers; the array is copied
 * @count: how many, at most IOV_MAX
 * @offset: where from, or FIN_POSITION
 * @cb: gets the bytes read
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_readv(struct fin_loop *loop, int fd, const struct iovec *iov, size_t count,
		    int64_t offset, fin_result_cb cb, void *ctx);

/**
 * fin_fs_writev() - As fin_fs_write(), from several buffers.
 * @loop: the loop
 * @fd: the descriptor
 * @iov: the buffers; the array is copied
 * @count: how many, at most IOV_MAX
 * @offset: where to, or FIN_POSITION
 * @cb: gets the bytes written
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_writev(struct fin_loop *loop, int fd, const struct iovec *iov, size_t count,
		     int64_t offset, fin_result_cb cb, void *ctx);

/**
 * fin_fs_fdatasync() - As fin_fs_fsync(), but of the metadata only what reading needs.
 * @loop: the loop
 * @fd: the descriptor
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_fdatasync(struct fin_loop *loop, int fd, fin_result_cb cb, void *ctx);

/**
 * fin_fs_ftruncate() - Set the length of an open file.
 * @loop: the loop
 * @fd: the descriptor
 * @len: the length
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_ftruncate(struct fin_loop *loop, int fd, int64_t len, fin_result_cb cb, void *ctx);

/**
 * fin_fs_truncate() - Set the length of a file.
 * @loop: the loop
 * @path: the path
 * @len: the length
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_truncate(struct fin_loop *loop, const char *path, int64_t len, fin_result_cb cb,
		       void *ctx);

/**
 * fin_fs_fallocate() - Allocate or free space in a file.
 * @loop: the loop
 * @fd: the descriptor
 * @mode: 0, or flags of fallocate(2)
 * @offset: where
 * @len: how much
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_fallocate(struct fin_loop *loop, int fd, int mode, int64_t offset, int64_t len,
			fin_result_cb cb, void *ctx);

/**
 * fin_fs_write_file() - Replace a file atomically and durably.
 * @loop: the loop
 * @path: the file. A symbolic link is itself replaced, unless it leads to a node or into /proc.
 * @data: the contents, lent until the callback
 * @len: how many bytes
 * @mode: permissions of the new file, less the umask
 * @cb: gets 0 once the contents and the name are on storage
 * @ctx: its argument
 *
 * It writes a hidden file in the same directory, syncs it, renames it and syncs the directory.
 * Readers see the old contents or the new, even after a crash. A failure or a cancel leaves the
 * old, and no other file; only if the last sync fails are the new in place despite an error. A file
 * that is a mount point cannot be replaced, and gives -EBUSY.
 *
 * The new file keeps the owner, group, ACL and extended attributes of the old one where the process
 * may set them. Group and others get no access that they lacked, whatever @mode says.
 *
 * A FIFO, a device, or an open file named through /proc, as by /dev/stdout, is written in place, as
 * by a shell's ">". A socket, or a FIFO with no reader, gives -ENXIO.
 *
 * Return: the operation.
 */
fin_op fin_fs_write_file(struct fin_loop *loop, const char *path, const void *data, size_t len,
			 mode_t mode, fin_result_cb cb, void *ctx);

#define FIN_COPY_EXCL	    0x1U /* fail with -EEXIST if the destination exists */
#define FIN_COPY_CLONE_ONLY 0x2U /* fail unless the two can share their blocks */

/**
 * fin_fs_copy() - Copy a regular file, with its permissions and its holes.
 * @loop: the loop
 * @from: the source; anything else gives -EISDIR or -EINVAL
 * @to: the destination; -EINVAL if it is the source. A symbolic link is followed, and gives -ENOENT
 *      if it leads nowhere.
 * @flags: FIN_COPY_EXCL, FIN_COPY_CLONE_ONLY or 0
 * @cb: gets the length copied
 * @ctx: its argument
 *
 * Blocks are shared where the file system can. A cancel takes effect within 8 MiB. The copy is made
 * under a hidden name and then renamed, so a failure or a cancel leaves the destination as it was.
 * An existing one must be writable, and keeps its owner, group, ACL and extended attributes.
 *
 * A destination that cannot be replaced is written in place, as by cp(1), and a failure can then
 * leave part of the copy in it. That is a file whose directory, owner or group is not ours, a mount
 * point, a file with several hard links, a FIFO or a device.
 *
 * Return: the operation.
 */
fin_op fin_fs_copy(struct fin_loop *loop, const char *from, const char *to, unsigned int flags,
		   fin_result_cb cb, void *ctx);

/**
 * fin_fs_copy_range() - Copy bytes between open files. For a socket, see fin_stream_send_file().
 * @loop: the loop
 * @from: the source
 * @from_offset: where from, or FIN_POSITION
 * @to: the destination
 * @to_offset: where to, or FIN_POSITION
 * @len: how many bytes
 * @cb: gets the bytes copied: fewer at the end of the source, or after an error or a cancel
 * @ctx: its argument
 *
 * It reads and writes where copy_file_range(2) is refused, so it takes any two descriptors that can
 * be read and written. The offset of a pipe is ignored, and with O_APPEND so is @to_offset. Ranges
 * that overlap in one file give -EINVAL. In the callback, fin_fs_write_error() tells why a copy
 * stopped short.
 *
 * Bytes that were not written stay in a pipe or a socket, of which this must be the only reader. A
 * message that exceeds 64 KiB or the rest of @len stays too, and gives -EMSGSIZE.
 *
 * Return: the operation.
 */
fin_op fin_fs_copy_range(struct fin_loop *loop, int from, int64_t from_offset, int to,
			 int64_t to_offset, size_t len, fin_result_cb cb, void *ctx);

/**
 * fin_fs_openat() - As fin_fs_open(), relative to a directory.
 * @loop: the loop
 * @dirfd: the directory, or AT_FDCWD
 * @path: relative to it
 * @flags: as for fin_fs_open()
 * @mode: permissions of a file that is created
 * @cb: gets the descriptor
 * @ctx: its argument
 *
 * The path can lead out of the directory. For one that a client chose, use fin_fs_open_beneath().
 *
 * Return: the operation.
 */
fin_op fin_fs_openat(struct fin_loop *loop, int dirfd, const char *path, int flags, mode_t mode,
		     fin_result_cb cb, void *ctx);

/**
 * fin_fs_write_error() - Tell why the write whose callback is running stopped short.
 *
 * Call it from the callback of fin_fs_write(), fin_fs_writev() or fin_fs_copy_range(). As with
 * errno, the value belongs to the calling thread, and means nothing at any other time.
 *
 * Return: the error that ended the operation, such as -ENOSPC, -EFBIG, -ECANCELED or -ETIME,
 * whether or not it wrote some bytes first; 0 if it wrote all, or reached the end of its source.
 */
int fin_fs_write_error(void);

/**
 * fin_fs_fadvise() - Tell the kernel how a range of a file will be used.
 * @loop: the loop
 * @fd: the file
 * @offset: where the range starts
 * @len: its length; 0 means to the end of the file, however far that grows
 * @advice: as for posix_fadvise(2), such as POSIX_FADV_DONTNEED
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_fadvise(struct fin_loop *loop, int fd, int64_t offset, int64_t len, int advice,
		      fin_result_cb cb, void *ctx);

/**
 * fin_fs_direct_alignment() - Find the alignment that O_DIRECT needs for a file.
 * @loop: the loop
 * @fd: the file, which need not have O_DIRECT yet
 * @cb: gets a number of bytes, of which addresses, lengths and offsets should be multiples;
 *	-EINVAL if the file takes no direct I/O; -EOPNOTSUPP if its file system does not tell
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_direct_alignment(struct fin_loop *loop, int fd, fin_result_cb cb, void *ctx);

/* These have the values of LOCK_SH, LOCK_EX and LOCK_NB. */
#define FIN_LOCK_SHARED	   0x1U /* exclude only exclusive locks */
#define FIN_LOCK_EXCLUSIVE 0x2U /* exclude all others, which is the default */
#define FIN_LOCK_TRY	   0x4U /* fail with -EAGAIN instead of waiting */

/**
 * fin_fs_lock() - Take an advisory lock on a range of a file, waiting for it if need be.
 * @loop: the loop
 * @fd: the file, open for writing, or for reading if the lock is shared
 * @offset: where the range starts
 * @len: its length; 0 means to the end of the file, however far that grows
 * @flags: FIN_LOCK_SHARED or FIN_LOCK_EXCLUSIVE, and FIN_LOCK_TRY; or 0
 * @cb: gets 0 if the lock is held, even after a cancel that came too late
 * @ctx: its argument
 *
 * The lock belongs to the open file description, as with F_OFD_SETLK. It excludes every other open
 * of the file, in this process too. It lasts until fin_fs_unlock(), or until the last copy of @fd
 * is closed.
 *
 * A wait holds no thread: the lock is tried again at most 32 ms apart. Waiters are served in no
 * order, and deadlocks are not detected. Closing @fd ends the wait with -ECANCELED.
 *
 * Return: the operation.
 */
fin_op fin_fs_lock(struct fin_loop *loop, int fd, int64_t offset, int64_t len, unsigned int flags,
		   fin_result_cb cb, void *ctx);

/**
 * fin_fs_unlock() - Release the locks on a range of a file. It cannot be cancelled.
 * @loop: the loop
 * @fd: the file
 * @offset: where the range starts
 * @len: its length; 0 means to the end of the file, however far that grows
 * @cb: gets 0
 * @ctx: its argument
 *
 * Return: the operation.
 */
fin_op fin_fs_unlock(struct fin_loop *loop, int fd, int64_t offset, int64_t len, fin_result_cb cb,
		     void *ctx);

#ifdef __cplusplus
}
#endif

#endif
