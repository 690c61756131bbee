/* SPDX-License-Identifier: MIT */
/* Passing a call to libuv, with a claim on what it affects. */
#ifndef UV_PASSED_H
#define UV_PASSED_H

#include "uv/host.h"

/* Whether this library takes any note of a call. A synchronous one has ended before the next begins. */
static inline bool is_tracked(const struct libuv *uv, const uv_fs_t *req, uv_fs_cb cb)
{
	return cb && req && uv->is_known;
}

/* Returns @cb. */
static inline uv_fs_cb count_untracked(uv_fs_cb cb)
{
	if (cb)
		count_call(WAY_LIBUV);
	return cb;
}

struct claim prepare_to_pass(const struct libuv *uv, uv_loop_t *loop, struct claim claim);

/*
 * In an exported function with the parameters loop, req and cb, call libuv's function @name with the
 * arguments that come between them.
 */
#define PASS(name, wanted, ...)                                                              \
	({                                                                                   \
		const struct libuv *uv = CALLERS_LIBUV();                                    \
		int err;                                                                     \
                                                                                             \
		if (is_tracked(uv, req, cb)) {                                               \
			struct claim held = prepare_to_pass(uv, loop, wanted);               \
                                                                                             \
			err = uv->name(loop, req, __VA_ARGS__, release_claim_and_call_back); \
			track_request(req, cb, held, err);                                   \
		} else {                                                                     \
			err = uv->name(loop, req, __VA_ARGS__, count_untracked(cb));         \
		}                                                                            \
		err;                                                                         \
	})

#endif
