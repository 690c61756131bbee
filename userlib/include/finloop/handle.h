/* SPDX-License-Identifier: MIT */
/* Calls for any handle: a timer, hook, signal, log, stream, listener, pool, and so on. */
#ifndef FINLOOP_HANDLE_H
#define FINLOOP_HANDLE_H

#include <finloop/base.h>
#include <finloop/handle_check.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * fin_close() - Close a handle.
 * @handle: the handle, or NULL
 *
 * Safe from any callback, the handle's own too, and harmless if it is closing already. Its events
 * stop at once. Its operations are cancelled, and so is any fin_poll() on its descriptor. After
 * their callbacks, and those of any file operations that name the descriptor, that is closed in a
 * close phase. Then the handle's close callback runs, and it is freed.
 */
void fin_close(void *handle);

/**
 * fin_on_close() - Set a handle's last callback, in which to free what its other callbacks use.
 * @handle: the handle
 * @cb: runs whoever closes the handle, fin_loop_close() included. NULL removes it.
 * @ctx: its argument
 */
void fin_on_close(void *handle, fin_cb cb, void *ctx);

/**
 * fin_is_closing() - Tell whether a handle has been closed.
 * @handle: the handle, which must not have been freed
 *
 * Return: true from fin_close() on.
 */
bool fin_is_closing(const void *handle);

/**
 * fin_unref() - Let the loop end although this handle is active.
 * @handle: the handle
 *
 * It works as before while the loop runs. Its operations, such as writes, still keep the loop
 * alive. This sets a flag, not a count.
 */
void fin_unref(void *handle);

/**
 * fin_ref() - Undo fin_unref(). Handles start out referenced.
 * @handle: the handle
 */
void fin_ref(void *handle);

/* These make it a compile error to pass a loop, a route or anything else known to be no handle. */
#define fin_close(...)		  fin_close(FINLOOP_HANDLE(void, __VA_ARGS__))
#define fin_on_close(handle, ...) fin_on_close(FINLOOP_HANDLE(void, handle), __VA_ARGS__)
#define fin_is_closing(...)	  fin_is_closing(FINLOOP_HANDLE(const void, __VA_ARGS__))
#define fin_unref(...)		  fin_unref(FINLOOP_HANDLE(void, __VA_ARGS__))
#define fin_ref(...)		  fin_ref(FINLOOP_HANDLE(void, __VA_ARGS__))

#ifdef __cplusplus
}
#endif

#endif
