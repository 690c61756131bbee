/* SPDX-License-Identifier: MIT */
/*
 * Calls that take any handle have a void pointer for it, to which C converts anything. So each is
 * also a macro that refuses, at compile time, the types that are known not to be handles. Other
 * types pass, since other libraries make handles too. Nothing here is for programs to name.
 */
#ifndef FINLOOP_HANDLE_CHECK_H
#define FINLOOP_HANDLE_CHECK_H

#include <stdint.h>

/* clang-format off */
#define FINLOOP_NOT_HANDLES(X) \
	X(fin_loop, *) X(fin_group, *) X(fin_route, *) X(fin_filter, *) X(fin_metrics, *) \
	X(fin_watchset, *) X(fin_watch, *) X(fin_tls, *) X(fin_exchange, *) X(fin_addr, *) \
	X(fin_http_login, *) X(fin_http_private_files, *) X(fin_http_router, **) X(fin_monitor, **) \
	X(fin_loop, **) X(fin_timer, **) X(fin_hook, **) X(fin_signal, **) X(fin_log, **) \
	X(fin_stream, **) X(fin_listener, **) X(fin_udp, **) X(fin_pool, **) \
	X(fin_process, **) \
	X(fin_http_client, **) X(fin_http_server, **) X(fin_poller, **) \
	X(fin_curl, **) X(fin_cares, **)

#define FINLOOP_DECLARE(tag, stars) struct tag;
FINLOOP_NOT_HANDLES(FINLOOP_DECLARE)

#ifndef __cplusplus

/* A struct does not convert to a pointer, and the compiler's error shows its name. */
struct finloop_not_a_handle {
	char unused;
};

#define FINLOOP_WRONG (*(struct finloop_not_a_handle *)0)
#define FINLOOP_REFUSE(tag, stars) \
	struct tag stars: FINLOOP_WRONG, const struct tag stars: FINLOOP_WRONG,

/* A descriptor is an int and an operation an int64_t, but the constant 0 is a null pointer. */
#define FINLOOP_HANDLE(type, ...) __extension__ _Generic((__VA_ARGS__), \
	FINLOOP_NOT_HANDLES(FINLOOP_REFUSE) \
	int64_t: FINLOOP_WRONG, \
	int: __builtin_choose_expr(__builtin_constant_p((__VA_ARGS__)), (__VA_ARGS__), \
				   FINLOOP_WRONG), \
	default: (__VA_ARGS__))

#else

extern "C++" {

template <typename T> struct finloop_not_a_handle {};

#define FINLOOP_REFUSE(tag, stars) \
	template <> struct finloop_not_a_handle<struct tag stars> { typedef void type; }; \
	template <> struct finloop_not_a_handle<const struct tag stars> { typedef void type; };
FINLOOP_NOT_HANDLES(FINLOOP_REFUSE)

/* The deleted constructor is the better match, for the types that it exists for. */
template <typename Void> struct finloop_handle {
	explicit finloop_handle(Void *handle) : pointer(handle) {}
	template <typename T, typename = typename finloop_not_a_handle<T *>::type>
	explicit finloop_handle(T *not_a_handle) = delete;

	Void *pointer;
};

}

#define FINLOOP_HANDLE(type, ...) finloop_handle<type>(__VA_ARGS__).pointer

#endif
/* clang-format on */

#endif
