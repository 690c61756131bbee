// SPDX-License-Identifier: MIT
/* The uv_fs_ functions. A call that does not bypass libuv is passed to it, and holds a claim there. */
#include "uv/host.h"

/* Without @cb the call is synchronous, and any thread may make it. */
int call_libuv(const struct libuv *uv, uv_loop_t *loop, uv_fs_t *req, const struct file_call *call,
	       uv_fs_cb cb)
{
	switch (call->type) {
	case UV_FS_OPEN:
		return uv->fs_open(loop, req, call->path, call->flags, call->mode, cb);
	case UV_FS_CLOSE:
		return uv->fs_close(loop, req, call->fd, cb);
	case UV_FS_READ:
		return uv->fs_read(loop, req, call->fd, call->bufs, call->nbufs, call->offset, cb);
	case UV_FS_WRITE:
		return uv->fs_write(loop, req, call->fd, call->bufs, call->nbufs, call->offset, cb);
	case UV_FS_STAT:
		return uv->fs_stat(loop, req, call->path, cb);
	case UV_FS_LSTAT:
		return uv->fs_lstat(loop, req, call->path, cb);
	case UV_FS_FSTAT:
		return uv->fs_fstat(loop, req, call->fd, cb);
	case UV_FS_ACCESS:
		return uv->fs_access(loop, req, call->path, call->flags, cb);
	default:
		assert(call->type == UV_FS_READLINK);
		return uv->fs_readlink(loop, req, call->path, cb);
	}
}

/* Whether this library takes any note of a call. A synchronous one has ended before the next begins. */
static bool is_tracked(const struct libuv *uv, const uv_fs_t *req, uv_fs_cb cb)
{
	return cb && req && uv->is_known;
}

static void release_claim_and_call_back(uv_fs_t *req)
{
	jobs_put_returned_offers();
	claim_release(state_of(req)->claim);
	req->cb = state_of(req)->cb;
	req->cb(req);
}

/* Returns the callback to give libuv. */
static uv_fs_cb begin_passing(const struct libuv *uv, uv_fs_t *req, uv_fs_cb cb)
{
	if (cb)
		count_call(WAY_LIBUV);
	if (!is_tracked(uv, req, cb))
		return cb;
	jobs_offer_to_libuv(uv);
	return release_claim_and_call_back;
}

/* Hold @claim until the request's callback, unless libuv has refused it. Returns @err. */
static int end_passing(const struct libuv *uv, uv_fs_t *req, uv_fs_cb cb, struct claim claim,
		       int err)
{
	if (!is_tracked(uv, req, cb))
		return err;
	if (err) {
		req->cb = cb;
		return err;
	}
	claim_hold(claim);
	state_of(req)->cb = cb;
	state_of(req)->claim = claim;
	return 0;
}

/*
 * In an exported function with the parameters loop, req and cb, call libuv's function @name with the
 * arguments that come between them.
 */
#define PASS(name, claim, ...)                                                            \
	({                                                                                \
		const struct libuv *uv = CALLERS_LIBUV();                                 \
		uv_fs_cb given = begin_passing(uv, req, cb);                              \
                                                                                          \
		end_passing(uv, req, cb, claim, uv->name(loop, req, __VA_ARGS__, given)); \
	})

static bool has_valid_arguments(const struct file_call *call)
{
	if (call->type == UV_FS_READ || call->type == UV_FS_WRITE)
		return call->fd >= 0 && call->bufs && call->nbufs;
	return call->fd >= 0 || call->path;
}

static int start(const struct libuv *uv, uv_loop_t *loop, uv_fs_t *req, struct file_call *call,
		 uv_fs_cb cb)
{
	uv_fs_cb given;

	if (is_tracked(uv, req, cb) && has_valid_arguments(call)) {
		call->claim = claim_descriptor(call->fd);
		if (bypass(uv, loop, req, call, cb))
			return 0;
		if (call->type == UV_FS_WRITE)
			call->claim.inode = index_of_regular_file(call->fd);
	}
	given = begin_passing(uv, req, cb);
	return end_passing(uv, req, cb, call->claim, call_libuv(uv, loop, req, call, given));
}

#define START(...)	 start(CALLERS_LIBUV(), loop, req, &(struct file_call){ __VA_ARGS__ }, cb)
#define ON_PATH(kind)	 .type = (kind), .fd = -1, .path = path
#define ON_BUFFERS(kind) .type = (kind), .fd = file, .bufs = bufs, .nbufs = nbufs, .offset = offset

int uv_fs_open(uv_loop_t *loop, uv_fs_t *req, const char *path, int flags, int mode, uv_fs_cb cb)
{
	if (flags & (O_CREAT | O_TRUNC))
		return PASS(fs_open, CLAIM_CHANGE, path, flags, mode);
	if (flags & O_ACCMODE)
		return PASS(fs_open, NO_CLAIM, path, flags, mode);
	return START(ON_PATH(UV_FS_OPEN), .flags = flags, .mode = mode);
}

int uv_fs_close(uv_loop_t *loop, uv_fs_t *req, uv_file file, uv_fs_cb cb)
{
	return START(.type = UV_FS_CLOSE, .fd = file);
}

int uv_fs_read(uv_loop_t *loop, uv_fs_t *req, uv_file file, const uv_buf_t bufs[],
	       unsigned int nbufs, int64_t offset, uv_fs_cb cb)
{
	return START(ON_BUFFERS(UV_FS_READ));
}

int uv_fs_write(uv_loop_t *loop, uv_fs_t *req, uv_file file, const uv_buf_t bufs[],
		unsigned int nbufs, int64_t offset, uv_fs_cb cb)
{
	return START(ON_BUFFERS(UV_FS_WRITE));
}

int uv_fs_stat(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_fs_cb cb)
{
	return START(ON_PATH(UV_FS_STAT));
}

int uv_fs_lstat(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_fs_cb cb)
{
	return START(ON_PATH(UV_FS_LSTAT));
}

int uv_fs_fstat(uv_loop_t *loop, uv_fs_t *req, uv_file file, uv_fs_cb cb)
{
	return START(.type = UV_FS_FSTAT, .fd = file);
}

int uv_fs_access(uv_loop_t *loop, uv_fs_t *req, const char *path, int mode, uv_fs_cb cb)
{
	return START(ON_PATH(UV_FS_ACCESS), .flags = mode);
}

int uv_fs_readlink(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_fs_cb cb)
{
	return START(ON_PATH(UV_FS_READLINK));
}

int uv_fs_fsync(uv_loop_t *loop, uv_fs_t *req, uv_file file, uv_fs_cb cb)
{
	return PASS(fs_fsync, claim_descriptor(file), file);
}

int uv_fs_fdatasync(uv_loop_t *loop, uv_fs_t *req, uv_file file, uv_fs_cb cb)
{
	return PASS(fs_fdatasync, claim_descriptor(file), file);
}

int uv_fs_ftruncate(uv_loop_t *loop, uv_fs_t *req, uv_file file, int64_t offset, uv_fs_cb cb)
{
	return PASS(fs_ftruncate, CLAIM_CHANGE, file, offset);
}

int uv_fs_sendfile(uv_loop_t *loop, uv_fs_t *req, uv_file out_fd, uv_file in_fd, int64_t in_offset,
		   size_t length, uv_fs_cb cb)
{
	return PASS(fs_sendfile, CLAIM_CHANGE, out_fd, in_fd, in_offset, length);
}

int uv_fs_unlink(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_fs_cb cb)
{
	return PASS(fs_unlink, CLAIM_CHANGE, path);
}

int uv_fs_copyfile(uv_loop_t *loop, uv_fs_t *req, const char *path, const char *new_path, int flags,
		   uv_fs_cb cb)
{
	return PASS(fs_copyfile, CLAIM_CHANGE, path, new_path, flags);
}

int uv_fs_mkdir(uv_loop_t *loop, uv_fs_t *req, const char *path, int mode, uv_fs_cb cb)
{
	return PASS(fs_mkdir, CLAIM_CHANGE, path, mode);
}

int uv_fs_mkdtemp(uv_loop_t *loop, uv_fs_t *req, const char *tpl, uv_fs_cb cb)
{
	return PASS(fs_mkdtemp, CLAIM_CHANGE, tpl);
}

int uv_fs_mkstemp(uv_loop_t *loop, uv_fs_t *req, const char *tpl, uv_fs_cb cb)
{
	return PASS(fs_mkstemp, CLAIM_CHANGE, tpl);
}

int uv_fs_rmdir(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_fs_cb cb)
{
	return PASS(fs_rmdir, CLAIM_CHANGE, path);
}

int uv_fs_rename(uv_loop_t *loop, uv_fs_t *req, const char *path, const char *new_path, uv_fs_cb cb)
{
	return PASS(fs_rename, CLAIM_CHANGE, path, new_path);
}

int uv_fs_link(uv_loop_t *loop, uv_fs_t *req, const char *path, const char *new_path, uv_fs_cb cb)
{
	return PASS(fs_link, CLAIM_CHANGE, path, new_path);
}

int uv_fs_symlink(uv_loop_t *loop, uv_fs_t *req, const char *path, const char *new_path, int flags,
		  uv_fs_cb cb)
{
	return PASS(fs_symlink, CLAIM_CHANGE, path, new_path, flags);
}

int uv_fs_chmod(uv_loop_t *loop, uv_fs_t *req, const char *path, int mode, uv_fs_cb cb)
{
	return PASS(fs_chmod, CLAIM_CHANGE, path, mode);
}

int uv_fs_fchmod(uv_loop_t *loop, uv_fs_t *req, uv_file file, int mode, uv_fs_cb cb)
{
	return PASS(fs_fchmod, CLAIM_CHANGE, file, mode);
}

int uv_fs_chown(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_uid_t uid, uv_gid_t gid,
		uv_fs_cb cb)
{
	return PASS(fs_chown, CLAIM_CHANGE, path, uid, gid);
}

int uv_fs_fchown(uv_loop_t *loop, uv_fs_t *req, uv_file file, uv_uid_t uid, uv_gid_t gid,
		 uv_fs_cb cb)
{
	return PASS(fs_fchown, CLAIM_CHANGE, file, uid, gid);
}

int uv_fs_lchown(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_uid_t uid, uv_gid_t gid,
		 uv_fs_cb cb)
{
	return PASS(fs_lchown, CLAIM_CHANGE, path, uid, gid);
}

int uv_fs_utime(uv_loop_t *loop, uv_fs_t *req, const char *path, double atime, double mtime,
		uv_fs_cb cb)
{
	return PASS(fs_utime, CLAIM_CHANGE, path, atime, mtime);
}

int uv_fs_futime(uv_loop_t *loop, uv_fs_t *req, uv_file file, double atime, double mtime,
		 uv_fs_cb cb)
{
	return PASS(fs_futime, CLAIM_CHANGE, file, atime, mtime);
}

int uv_fs_lutime(uv_loop_t *loop, uv_fs_t *req, const char *path, double atime, double mtime,
		 uv_fs_cb cb)
{
	return PASS(fs_lutime, CLAIM_CHANGE, path, atime, mtime);
}

int uv_fs_scandir(uv_loop_t *loop, uv_fs_t *req, const char *path, int flags, uv_fs_cb cb)
{
	return PASS(fs_scandir, NO_CLAIM, path, flags);
}

int uv_fs_opendir(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_fs_cb cb)
{
	return PASS(fs_opendir, NO_CLAIM, path);
}

int uv_fs_readdir(uv_loop_t *loop, uv_fs_t *req, uv_dir_t *dir, uv_fs_cb cb)
{
	return PASS(fs_readdir, NO_CLAIM, dir);
}

int uv_fs_closedir(uv_loop_t *loop, uv_fs_t *req, uv_dir_t *dir, uv_fs_cb cb)
{
	return PASS(fs_closedir, NO_CLAIM, dir);
}

int uv_fs_realpath(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_fs_cb cb)
{
	return PASS(fs_realpath, NO_CLAIM, path);
}

int uv_fs_statfs(uv_loop_t *loop, uv_fs_t *req, const char *path, uv_fs_cb cb)
{
	return PASS(fs_statfs, NO_CLAIM, path);
}
