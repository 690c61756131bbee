// SPDX-License-Identifier: MIT
/* The life of a handle, from its creation to its close callback. */
#include <stdlib.h>

#include "loop/handle.h"

/* The public calls take a void pointer, so catch a wrong one that handle_check.h could not. */
#define HANDLE_MAGIC 0xf1

static struct handle *to_handle(const void *pointer)
{
	struct handle *handle = (struct handle *)pointer;

	assert(handle->magic == HANDLE_MAGIC);
	return handle;
}

static void set_flag(struct handle *handle, bool *flag, bool value)
{
	struct fin_loop *loop = handle->loop;
	bool was_busy = keeps_loop_alive(handle);

	loop->busy_handles -= was_busy;
	*flag = value;
	loop->busy_handles += keeps_loop_alive(handle);
	if (was_busy && !loop->busy_handles)
		loop_notify(loop);
}

static void destroy(struct handle *handle)
{
	if (handle->type->destroy)
		handle->type->destroy(handle);
	free(handle);
}

static void descriptor_unused(void *handle)
{
	handle_put(handle);
}

/*
 * The user's own operations may name a handle's descriptor. Returns true if the close has to wait
 * for some, and then it comes back here when they have ended.
 */
static bool wait_for_descriptor(struct handle *handle)
{
	struct fin_loop *loop = handle->loop;
	int fd = handle->type->fd(handle);

	if (fd_begin_close(&loop->fds, fd, descriptor_unused, handle) != -EINPROGRESS)
		return false;
	handle->holds = 1;
	list_append(&loop->closing, &handle->task.link);
	fd_cancel_waiters(&loop->fds, fd);
	return true;
}

static void report_close(struct task *task)
{
	struct handle *handle = container_of(task, struct handle, task);
	struct fin_loop *loop = handle->loop;

	if (handle->on_close)
		handle->on_close(handle->close_ctx);
	if (handle->type->closed)
		handle->type->closed(handle);
	loop->busy_handles--;

	/* Users cannot know in which order a shutdown closes handles, so it frees none early. */
	if (loop->shutting_down)
		list_append(&loop->remains, &task->link);
	else
		destroy(handle);
}

static void finish_close(struct task *task)
{
	struct handle *handle = container_of(task, struct handle, task);

	if (handle->type->fd && wait_for_descriptor(handle))
		return;
	handle->holds = 1;
	if (handle->type->release)
		handle->type->release(handle);
	if (!--handle->holds) {
		report_close(task);
		return;
	}
	task_init(task, report_close);
	list_append(&handle->loop->closing, &task->link);
}

void *handle_new(struct fin_loop *loop, const struct handle_type *type, size_t size, int *err)
{
	struct handle *handle;

	*err = loop_refusal(loop);
	if (*err)
		return NULL;
	handle = calloc(1, size);
	if (!handle) {
		*err = -ENOMEM;
		return NULL;
	}
	handle->loop = loop;
	handle->type = type;
	handle->holds = 1;
	handle->magic = HANDLE_MAGIC;
	handle->referenced = true;
	task_init(&handle->task, finish_close);
	task_queue(&loop->handles, &handle->task);
	return handle;
}

void handle_abandon(struct handle *handle)
{
	assert(handle->holds == 1 && !keeps_loop_alive(handle));
	task_unqueue(&handle->task);
	free(handle);
}

void handle_move(struct handle *handle, struct fin_loop *loop)
{
	assert(handle_is_at_rest(handle) && !handle->loop != !loop);
	handle->loop = loop;
	if (loop)
		task_queue(&loop->handles, &handle->task);
	else
		task_unqueue(&handle->task);
}

void handle_set_active(struct handle *handle, bool active)
{
	if (handle->active != active)
		set_flag(handle, &handle->active, active);
}

void(fin_close)(void *pointer)
{
	struct handle *handle = pointer ? to_handle(pointer) : NULL;

	if (!handle || handle->closing || loop_is_forked(handle->loop))
		return;
	set_flag(handle, &handle->closing, true);
	list_move_to_end(&handle->loop->closing, &handle->task.link);
	handle->type->stop(handle);
	if (handle->type->fd)
		fd_cancel_waiters(&handle->loop->fds, handle->type->fd(handle));
	handle_put(handle);
}

void(fin_on_close)(void *handle, fin_cb cb, void *ctx)
{
	to_handle(handle)->on_close = cb;
	to_handle(handle)->close_ctx = ctx;
}

bool(fin_is_closing)(const void *handle)
{
	return to_handle(handle)->closing;
}

static void set_referenced(struct handle *handle, bool referenced)
{
	set_flag(handle, &handle->referenced, referenced);
	if (handle->type->set_referenced)
		handle->type->set_referenced(handle, referenced);
}

void(fin_ref)(void *handle)
{
	set_referenced(to_handle(handle), true);
}

void(fin_unref)(void *handle)
{
	set_referenced(to_handle(handle), false);
}

void handles_close_all(struct fin_loop *loop, bool last_too)
{
	struct list spared;

	list_init(&spared);
	while (!list_empty(&loop->handles)) {
		struct handle *handle = container_of(loop->handles.next, struct handle, task.link);

		if (handle->type->closes_last && !last_too)
			list_move_to_end(&spared, &handle->task.link);
		else
			fin_close(handle);
	}
	list_prepend_all(&loop->handles, &spared);
}

void handles_free_remains(struct fin_loop *loop)
{
	while (!list_empty(&loop->remains))
		destroy(container_of(list_pop(&loop->remains), struct handle, task.link));
}
