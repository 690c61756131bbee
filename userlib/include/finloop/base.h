/* SPDX-License-Identifier: MIT */
/* What every area shares: time, errors, callbacks and option structs. */
#ifndef FINLOOP_BASE_H
#define FINLOOP_BASE_H

/* This comes first, so that it is seen even where the target's C library is not installed. */
#if __SIZEOF_POINTER__ == 4
#error "finloop needs a 64-bit target"
#endif

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Of these headers; fin_version() has the library's. */
#define FIN_VERSION "0.2.0"

/* Times are nanoseconds, on CLOCK_MONOTONIC. FIN_NEVER turns a timeout off. */
#define FIN_US(n)  ((uint64_t)(n)*UINT64_C(1000))
#define FIN_MS(n)  ((uint64_t)(n)*UINT64_C(1000000))
#define FIN_SEC(n) ((uint64_t)(n)*UINT64_C(1000000000))
#define FIN_NEVER  UINT64_MAX

/**
 * FIN_OPTS() - Make a pointer to an option struct, with its size filled in. For C, not C++.
 * @type: the struct's tag, such as fin_loop_opts
 * @...: designated initializers
 *
 * Option structs start with their size, so that they can grow. A field left at zero takes its
 * default, and so does every field if the pointer is NULL. A size of zero is -EINVAL, and a field
 * that is set but unknown to this version of the library is -E2BIG.
 */
#define FIN_OPTS(type, ...) (&(struct type){ .size = sizeof(struct type), __VA_ARGS__ })

/**
 * enum fin_error - Failures that no errno names. Like errno values, they are returned negated.
 * @FIN_ECLOSED: the handle or the loop is closing
 * @FIN_EFORKED: the loop was made before a fork(), and this is the child
 * @FIN_ETHREAD: the loop belongs to another thread
 * @FIN_ENOTSENT: the peer gave up a pooled connection before the first write; nothing was sent
 * @FIN_EADDRESS: the text is not an address
 * @FIN_ESECCOMP: a seccomp filter refuses io_uring
 * @FIN_ESYSCTL: the kernel.io_uring_disabled sysctl refuses io_uring
 * @FIN_EKERNEL: the kernel is older than 6.1, or built without io_uring
 * @FIN_EMEMLOCK: not even the smallest ring fits under RLIMIT_MEMLOCK
 * @FIN_EENGINE: FINLOOP_ENGINE has an unknown value
 * @FIN_EWATCHER: FINLOOP_WATCHER has an unknown value
 * @FIN_ENOMODULE: finwatch was asked for, and /dev/finwatch does not exist
 * @FIN_EPOOLSIZE: FINLOOP_THREADPOOL_SIZE is not a number from 1 to 1024
 * @FIN_ENONAME: the name has no address, or the address no name
 * @FIN_ENOPORTS: a pool found no local port, or no local address, to connect from
 * @FIN_ERESOLVER: the name servers failed or did not answer; another try may succeed
 * @FIN_ETLS: the peer does not speak TLS, or broke its rules
 * @FIN_EALERT: the peer refused with a TLS alert
 * @FIN_ETRUNCATED: a TLS connection ended without close_notify
 * @FIN_EUNTRUSTED: the peer's certificate is missing, or no trusted authority vouches for it
 * @FIN_EEXPIRED: the peer's certificate has expired, or is not yet valid
 * @FIN_EWRONGNAME: the peer's certificate is for another name
 * @FIN_ECAFILE: the CA file cannot be loaded
 * @FIN_ECERTFILE: the certificate file cannot be loaded
 * @FIN_EKEYFILE: the key cannot be loaded, or is not the certificate's
 * @FIN_EURL: the text is not an http or https URL
 * @FIN_EHEADER: a method, target or header cannot be sent
 * @FIN_EHTTP: the peer sent malformed or ambiguous HTTP
 * @FIN_EHANGUP: the peer closed the connection before the exchange was complete
 * @FIN_EALPN: a TLS client offered only application protocols that the server does not have
 * @FIN_EREFUSED: an HTTP/2 server has said that it did not process the request
 */
enum fin_error {
	FIN_ECLOSED = 4000,
	FIN_EFORKED,
	FIN_ETHREAD,
	FIN_ENOTSENT,
	FIN_EADDRESS,
	FIN_ESECCOMP,
	FIN_ESYSCTL,
	FIN_EKERNEL,
	FIN_EMEMLOCK,
	FIN_EENGINE,
	FIN_EWATCHER,
	FIN_ENOMODULE,
	FIN_EPOOLSIZE,
	FIN_ENONAME,
	FIN_ENOPORTS,
	FIN_ERESOLVER,
	FIN_ETLS,
	FIN_EALERT,
	FIN_ETRUNCATED,
	FIN_EUNTRUSTED,
	FIN_EEXPIRED,
	FIN_EWRONGNAME,
	FIN_ECAFILE,
	FIN_ECERTFILE,
	FIN_EKEYFILE,
	FIN_EURL,
	FIN_EHEADER,
	FIN_EHTTP,
	FIN_EHANGUP,
	FIN_EALPN,
	FIN_EREFUSED,
};

/**
 * typedef fin_op - The number of an operation, or a negative error if it was refused.
 *
 * An operation that was accepted gets exactly one callback: on the loop's thread, and never from
 * inside the call that started it. One that was refused gets none. Any call that starts one can be
 * refused with -ENOMEM, -FIN_ECLOSED or -FIN_EFORKED. Numbers are above zero, and one that has
 * ended names nothing, so it is safe to keep.
 *
 * Any callback may be NULL. The result or event is then dropped, and a descriptor or stream that
 * it would have handed over is closed.
 */
typedef int64_t fin_op;

/**
 * typedef fin_cb - A callback with nothing to report.
 * @ctx: the pointer that was given with it
 */
typedef void (*fin_cb)(void *ctx);

/**
 * typedef fin_result_cb - The end of an operation. May be NULL, to ignore the result.
 * @ctx: the pointer that was given with it
 * @result: zero or more on success, as the operation describes, or a negative error
 */
typedef void (*fin_result_cb)(void *ctx, ssize_t result);

/**
 * fin_now() - Read the clock that timers use.
 *
 * Return: nanoseconds on CLOCK_MONOTONIC.
 */
uint64_t fin_now(void);

/**
 * fin_strerror() - Describe an error. Safe from any thread.
 * @error: a negative errno or &enum fin_error, as calls return them; or FIN_HTTP_FULL
 *
 * Return: a constant string.
 */
const char *fin_strerror(int64_t error);

/**
 * fin_error_name() - Get an error's symbolic name. Safe from any thread.
 * @error: as for fin_strerror()
 *
 * Return: a constant string, such as "ECONNRESET" or "FIN_ENONAME"; "OK" for 0; or "UNKNOWN".
 */
const char *fin_error_name(int64_t error);

/**
 * fin_version() - Get the version of the library that is running.
 *
 * Return: a constant string, such as "0.2.0".
 */
const char *fin_version(void);

#ifdef __cplusplus
}
#endif

#endif
