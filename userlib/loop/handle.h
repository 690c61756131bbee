/* SPDX-License-Identifier: MIT */
/*
 * Handles: what all long-lived things share. Each kind is a struct that starts with a struct
 * handle. Its memory goes only in a close phase, so it outlasts any task that is running.
 */
#ifndef LOOP_HANDLE_H
#define LOOP_HANDLE_H

#include <assert.h>

#include <finloop/handle.h>

#include "loop/loop.h"

struct handle;

struct handle_type {
	const char *name;
	/* Stop events and cancel all that holds the handle, without calling the user. */
	void (*stop)(struct handle *handle);
	/* The descriptor that release() closes, if the user can name it in operations. May be NULL. */
	int (*fd)(const struct handle *handle);
	/*
	 * Nothing holds it any more: close its descriptor. If that takes an io, submit it with
	 * handle_submit(), and the close callback waits for it. May be NULL.
	 */
	void (*release)(struct handle *handle);
	/* After the close callback, to call any other last one. May be NULL. */
	void (*closed)(struct handle *handle);
	/* Free what it owns that its user could still reach until now. May be NULL. */
	void (*destroy)(struct handle *handle);
	/* Pass fin_ref() or fin_unref() on to the handles that it is made of. May be NULL. */
	void (*set_referenced)(struct handle *handle, bool referenced);
	/* In a shutdown it stays open for the callbacks of everything else. */
	bool closes_last;
};

struct handle {
	struct task task; /* on loop->handles, then closing, then closed */
	struct fin_loop *loop;
	const struct handle_type *type;
	fin_cb on_close;
	void *close_ctx;
	uint32_t holds; /* one for being open, and one for each io or operation that points here */
	uint8_t magic;
	bool active;
	bool referenced;
	bool closing;
};

/* Return zeroed memory of @size with its struct handle ready, or NULL with *err set. */
void *handle_new(struct fin_loop *loop, const struct handle_type *type, size_t size, int *err);
/* Undo handle_new(), for a handle that nobody has seen. */
void handle_abandon(struct handle *handle);
/* One that is at rest leaves its loop if @loop is NULL. Another thread then gives it its own. */
void handle_move(struct handle *handle, struct fin_loop *loop);
void handle_set_active(struct handle *handle, bool active);

void handles_close_all(struct fin_loop *loop, bool last_too);
void handles_free_remains(struct fin_loop *loop);

static inline bool keeps_loop_alive(const struct handle *handle)
{
	return handle->closing || (handle->active && handle->referenced);
}

/* Whether it is open, and no io or operation points to it. */
static inline bool handle_is_at_rest(const struct handle *handle)
{
	return handle->holds == 1 && !handle->closing && !handle->active;
}

/* Whether it should go on calling its user, whose last callback may have stopped it or forked. */
static inline bool handle_is_live(const struct handle *handle)
{
	return handle->active && !loop_is_forked(handle->loop);
}

static inline void handle_hold(struct handle *handle)
{
	assert(handle->holds);
	handle->holds++;
}

static inline void handle_put(struct handle *handle)
{
	if (--handle->holds)
		return;
	task_unqueue(&handle->task);
	loop_queue(handle->loop, &handle->loop->closed, &handle->task);
}

/* For an io that lives inside a handle, and so holds it until handle_take(). */
static inline void handle_submit(struct handle *handle, struct io *io)
{
	handle_hold(handle);
	io_submit(&handle->loop->io, io);
}

static inline int handle_take(struct handle *handle, struct io *io)
{
	handle_put(handle);
	return io_take(io);
}

#endif
