/* SPDX-License-Identifier: MIT */
/* libcurl's transfers as operations on a loop. Link with -lcurl. */
#ifndef FINLOOP_ADAPTERS_CURL_H
#define FINLOOP_ADAPTERS_CURL_H

#include <strings.h>

#include <curl/curl.h>

#include <finloop/adapters/driver.h>

struct fin_curl;

/**
 * typedef fin_curl_cb - The end of a transfer.
 * @ctx: the pointer that was given with it
 * @easy: the transfer's easy handle, which may now be freed or started again
 * @result: 0; a positive CURLcode; or a negative error, such as -ECANCELED, -ETIME or -ENOMEM
 */
typedef void (*fin_curl_cb)(void *ctx, CURL *easy, int result);

/**
 * fin_curl_new() - Create a handle that owns and runs a multi handle. Call curl_global_init() first.
 * @loop: the loop, which only transfers keep alive, and not the connections kept for reuse
 * @curl: receives it
 *
 * fin_close() is safe from any callback, libcurl's too. It cancels the transfers, and frees the
 * multi handle after their callbacks, which closes its connections.
 *
 * Return: 0, -ENOMEM, -FIN_ECLOSED or -FIN_EFORKED.
 */
static inline int fin_curl_new(struct fin_loop *loop, struct fin_curl **curl);

/**
 * fin_curl_multi() - Get the multi handle, to set options such as CURLMOPT_MAX_HOST_CONNECTIONS.
 * @curl: its owner
 *
 * Leave its socket, timer and push callbacks alone, and do not add or remove easy handles.
 *
 * Return: the multi handle.
 */
static inline CURLM *fin_curl_multi(const struct fin_curl *curl);

/**
 * fin_curl_start() - Start a transfer.
 * @curl: the handle
 * @easy: what to transfer. It stays yours, and must be valid until @cb, as must all that it uses.
 * @cb: called once, at the end. May be NULL.
 * @ctx: its argument
 *
 * fin_op_cancel() removes the transfer, and is safe from libcurl's callbacks too. If a socket cannot
 * be watched, as when memory runs out, all transfers in flight end with that error.
 *
 * This sets CURLOPT_QUICK_EXIT on @easy, so that nothing waits for the lookup of a transfer that has
 * ended. libcurl's thread frees that lookup when the resolver returns.
 *
 * With CURLOPT_CONNECT_ONLY, a result of 0 leaves @easy connected, for use on the loop's thread.
 * curl_easy_cleanup() closes the connection; call it on that thread, and not from one of libcurl's
 * own callbacks. Starting @easy again on @curl closes it too, and so does closing @curl.
 *
 * Return: the operation; -EALREADY if @easy is in a transfer; -EBUSY from one of libcurl's own
 * callbacks, which @cb is not; -EINVAL if @easy is no easy handle.
 */
static inline fin_op fin_curl_start(struct fin_curl *curl, CURL *easy, fin_curl_cb cb, void *ctx);

/* The rest of this file is not for programs to name. */

/* CURLMOPT_QUICK_EXIT, since a program may run with a newer libcurl than it was built with. */
#define FINLOOP_CURLMOPT_QUICK_EXIT ((CURLMoption)(CURLOPTTYPE_LONG + 21))

struct finloop_transfer {
	struct finloop_transfer *next, **link;
	struct finloop_curl *curl;
	CURL *easy;
	fin_op op;
	fin_curl_cb cb;
	void *ctx;
};

struct finloop_curl {
	struct finloop_driver driver;
	CURLM *multi;
	int error; /* It tells fin_curl_start() of a failure before the transfer is listed. */
	bool has_connected_handles; /* It has had some, from CURLOPT_CONNECT_ONLY. */
	/* The oldest is first, since it is the likeliest to end next. */
	struct finloop_transfer *transfers, **end;
};

static inline int finloop_curl_error(CURLMcode code)
{
	switch (code) {
	case CURLM_OUT_OF_MEMORY:
		return -ENOMEM;
	case CURLM_ADDED_ALREADY:
		return -EALREADY;
	case CURLM_RECURSIVE_API_CALL:
		return -EBUSY;
	case CURLM_BAD_EASY_HANDLE:
		return -EINVAL;
	default:
		return -EIO;
	}
}

static inline void finloop_curl_fail_all(struct finloop_curl *curl, int err)
{
	curl->error = err;
	for (struct finloop_transfer *each = curl->transfers; each; each = each->next)
		fin_op_finish(curl->driver.loop, each->op, err);
}

static inline struct finloop_transfer *finloop_curl_find(const struct finloop_curl *curl,
							 const CURL *easy)
{
	struct finloop_transfer *transfer = curl->transfers;

	while (transfer && transfer->easy != easy)
		transfer = transfer->next;
	return transfer;
}

/*
 * Otherwise libcurl joins the thread that is in getaddrinfo() when the transfer ends. Despite the
 * option's name nothing leaks: the thread is detached, and frees what it has.
 */
static inline void finloop_curl_detach_lookups(CURL *easy)
{
#if LIBCURL_VERSION_NUM >= 0x075700
	curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
#else
	(void)easy;
#endif
}

static inline void finloop_curl_act(struct finloop_curl *curl, curl_socket_t fd, int mask)
{
	int count;
	CURLMcode code = curl_multi_socket_action(curl->multi, fd, mask, &count);
	const CURLMsg *message;

	while ((message = curl_multi_info_read(curl->multi, &count))) {
		struct finloop_transfer *transfer = finloop_curl_find(curl, message->easy_handle);

		if (transfer && message->msg == CURLMSG_DONE)
			fin_op_finish(curl->driver.loop, transfer->op, message->data.result);
	}
	if (code != CURLM_OK)
		finloop_curl_fail_all(curl, finloop_curl_error(code));
}

static inline void finloop_curl_ready(struct finloop_driver *driver, int fd, int events)
{
	struct finloop_curl *curl = (struct finloop_curl *)driver;

	/* An error counts as input, so that libcurl reads what came before it, and then its cause. */
	if (events < 0)
		finloop_curl_fail_all(curl, events);
	else
		finloop_curl_act(curl, fd,
				 (events & (POLLIN | POLLERR | POLLHUP) ? CURL_CSELECT_IN : 0) |
					 (events & POLLOUT ? CURL_CSELECT_OUT : 0));
}

static inline void finloop_curl_expired(void *data)
{
	finloop_curl_act((struct finloop_curl *)data, CURL_SOCKET_TIMEOUT, 0);
}

/* A failure is not returned to libcurl, which would give up its transfers without reporting them. */
static inline int finloop_curl_changed(CURL *easy, curl_socket_t fd, int what, void *data,
				       void *assigned)
{
	struct finloop_curl *curl = (struct finloop_curl *)data;
	int err = finloop_driver_watch(&curl->driver, fd,
				       (what & CURL_POLL_IN ? POLLIN : 0) |
					       (what & CURL_POLL_OUT ? POLLOUT : 0));

	(void)assigned;
	/* The transfers that libcurl makes for DoH do not inherit this, and are seen only here. */
	if (what == CURL_POLL_IN)
		finloop_curl_detach_lookups(easy);
	if (err)
		finloop_curl_fail_all(curl, err);
	return 0;
}

static inline int finloop_curl_set_timer(CURLM *multi, long timeout_ms, void *data)
{
	struct finloop_curl *curl = (struct finloop_curl *)data;

	(void)multi;
	fin_timer_start(curl->driver.timer, timeout_ms < 0 ? FIN_NEVER : FIN_MS(timeout_ms), 0);
	return 0;
}

static inline void finloop_curl_stop(void *data)
{
	finloop_curl_fail_all((struct finloop_curl *)data, -ECANCELED);
	finloop_driver_stop(data);
}

/* Only libcurl knows which of the connected easy handles the program has cleaned up. */
#if LIBCURL_VERSION_NUM >= 0x080400

static inline void finloop_curl_disconnect_all(CURLM *multi)
{
	CURL **left = curl_multi_get_handles(multi);

	for (size_t i = 0; left && left[i]; i++)
		curl_multi_remove_handle(multi, left[i]);
	curl_free(left);
}

#else

static inline int finloop_curl_refuse_timer(CURLM *multi, long timeout_ms, void *data)
{
	(void)multi;
	(void)timeout_ms;
	(void)data;
	return -1;
}

/*
 * These versions cannot list their handles, but they report each as aborted once the timer's callback
 * has failed. With no timeout left to run, adding and removing a handle makes them call it.
 */
static inline void finloop_curl_disconnect_all(CURLM *multi)
{
	CURL *easy = curl_easy_init();
	const CURLMsg *message;
	int count;

	curl_multi_perform(multi, &count);
	curl_multi_add_handle(multi, easy);
	curl_multi_setopt(multi, CURLMOPT_TIMERFUNCTION, finloop_curl_refuse_timer);
	curl_multi_remove_handle(multi, easy);
	curl_easy_cleanup(easy);
	curl_multi_perform(multi, &count);
	while ((message = curl_multi_info_read(multi, &count)))
		curl_multi_remove_handle(multi, message->easy_handle);
}

#endif

static inline void finloop_curl_release(struct finloop_driver *driver)
{
	struct finloop_curl *curl = (struct finloop_curl *)driver;

	/* curl_multi_cleanup() would leak their connections. */
	if (curl->has_connected_handles)
		finloop_curl_disconnect_all(curl->multi);
	if (curl->multi)
		curl_multi_cleanup(curl->multi);
}

static inline void finloop_transfer_abort(void *data, ssize_t err)
{
	struct finloop_transfer *transfer = (struct finloop_transfer *)data;

	fin_op_finish(transfer->curl->driver.loop, transfer->op, err);
}

/*
 * Whether a transfer that has succeeded had CURLOPT_CONNECT_ONLY. An option cannot be read back, but
 * curl_easy_send() refuses any other handle. A send of nothing also marks the connection as in use,
 * so that libcurl does not evict it.
 */
static inline bool finloop_curl_claim_connection(CURL *easy)
{
	const char *scheme = NULL;
	curl_off_t down = 0, up = 0;
	long status = 0;
	size_t sent;

	curl_easy_getinfo(easy, CURLINFO_SCHEME, &scheme);
	curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
	curl_easy_getinfo(easy, CURLINFO_SIZE_DOWNLOAD_T, &down);
	curl_easy_getinfo(easy, CURLINFO_SIZE_UPLOAD_T, &up);
	/* A refusal goes into the error buffer, so do not ask after what was plainly a transfer. */
	if (!scheme || down || up || (status && !strncasecmp(scheme, "http", 4)))
		return false;
	/* Over SSH a send needs an open file. */
	if (!strcasecmp(scheme, "scp") || !strcasecmp(scheme, "sftp"))
		return false;
	return curl_easy_send(easy, "", 0, &sent) != CURLE_UNSUPPORTED_PROTOCOL;
}

/* This runs from the loop, since libcurl refuses to remove a handle from inside its callbacks. */
static inline void finloop_transfer_done(void *data, ssize_t result)
{
	struct finloop_transfer *transfer = (struct finloop_transfer *)data;
	struct finloop_curl *curl = transfer->curl;

	/* Removing a connected handle would close its connection. curl_easy_cleanup() removes it. */
	if (!result && finloop_curl_claim_connection(transfer->easy))
		curl->has_connected_handles = true;
	else
		curl_multi_remove_handle(curl->multi, transfer->easy);
	*transfer->link = transfer->next;
	if (transfer->next)
		transfer->next->link = transfer->link;
	else
		curl->end = transfer->link;
	if (transfer->cb)
		transfer->cb(transfer->ctx, transfer->easy, (int)result);
	free(transfer);
	fin_handle_put(curl->driver.timer);
}

static inline CURLMcode finloop_curl_add(struct finloop_curl *curl, CURL *easy)
{
	CURLMcode code = curl_multi_add_handle(curl->multi, easy);

	/* It may still be connected. If it is in another multi handle, the removal fails. */
	if (code == CURLM_ADDED_ALREADY && !finloop_curl_find(curl, easy) &&
	    curl_multi_remove_handle(curl->multi, easy) == CURLM_OK)
		code = curl_multi_add_handle(curl->multi, easy);
	if (code == CURLM_OK)
		finloop_curl_detach_lookups(easy);
	return code;
}

static inline int fin_curl_new(struct fin_loop *loop, struct fin_curl **curl)
{
	static const struct finloop_driver_type type = {
		{ sizeof(struct fin_handle_type), "curl", sizeof(struct finloop_curl),
		  finloop_curl_stop, NULL, NULL },
		finloop_curl_ready,
		finloop_curl_expired,
		finloop_curl_release,
	};
	struct finloop_driver *driver;
	struct finloop_curl *self;
	int err = finloop_driver_new(loop, &driver, &type);

	if (err)
		return err;
	fin_unref(driver->timer);
	self = (struct finloop_curl *)driver;
	self->end = &self->transfers;
	self->multi = curl_multi_init();
	if (!self->multi) {
		fin_close(driver->handle);
		return -ENOMEM;
	}
	curl_multi_setopt(self->multi, CURLMOPT_SOCKETFUNCTION, finloop_curl_changed);
	curl_multi_setopt(self->multi, CURLMOPT_SOCKETDATA, self);
	curl_multi_setopt(self->multi, CURLMOPT_TIMERFUNCTION, finloop_curl_set_timer);
	curl_multi_setopt(self->multi, CURLMOPT_TIMERDATA, self);
	/* From libcurl 8.20, the threads for lookups belong to the multi handle. */
	curl_multi_setopt(self->multi, FINLOOP_CURLMOPT_QUICK_EXIT, 1L);
	*curl = (struct fin_curl *)driver->handle;
	return 0;
}

static inline CURLM *fin_curl_multi(const struct fin_curl *curl)
{
	return ((struct finloop_curl *)fin_handle_data(curl))->multi;
}

static inline fin_op fin_curl_start(struct fin_curl *curl, CURL *easy, fin_curl_cb cb, void *ctx)
{
	static const struct fin_op_type type = { sizeof(type), "fin_curl_start",
						 finloop_transfer_abort, finloop_transfer_done };
	struct finloop_curl *self = (struct finloop_curl *)fin_handle_data(curl);
	struct finloop_transfer *transfer;
	CURLMcode code;
	fin_op op;

	if (fin_is_closing(curl))
		return -FIN_ECLOSED;
	transfer = (struct finloop_transfer *)calloc(1, sizeof(*transfer));
	if (!transfer)
		return -ENOMEM;
	self->error = 0;
	code = finloop_curl_add(self, easy);
	op = code == CURLM_OK ? self->error : finloop_curl_error(code);
	if (!op)
		op = fin_op_new(self->driver.loop, &type, transfer);
	if (op < 0) {
		if (code == CURLM_OK)
			curl_multi_remove_handle(self->multi, easy);
		free(transfer);
		return op;
	}
	transfer->curl = self;
	transfer->easy = easy;
	transfer->op = op;
	transfer->cb = cb;
	transfer->ctx = ctx;
	transfer->link = self->end;
	*self->end = transfer;
	self->end = &transfer->next;
	/* This keeps the multi handle until the transfer has left it. */
	fin_handle_hold(self->driver.timer);
	return op;
}

#endif
