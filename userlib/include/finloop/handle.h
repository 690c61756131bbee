/* SPDX-License-Identifier: MIT */
/* Calls for any handle: a timer, hook, signal, log, stream, listener, pool, and so on. */
#ifndef FINLOOP_HANDLE_H
#define FINLOOP_HANDLE_H

#include <finloop/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * fin_close() - Close a handle.
 * @handle: the handle, or NULL
 *
 * Safe from any callback, the handle's own too, and harmless if it is closing already. Its events
 * stop at once. Its operations are cancelled, and get their callbacks. After those, in a close
 * phase, its descriptor is closed, its close callback runs, and it is freed.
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

#ifdef __cplusplus
}
#endif

#endif
