// SPDX-License-Identifier: MIT
/* The text of errors. */
#include <limits.h>
#include <string.h>

#include <finloop/http.h>

#define ROW(error, text) [(error)-FIN_ECLOSED] = { #error, text }

static const struct {
	const char *name;
	const char *text;
} errors[] = {
	ROW(FIN_ECLOSED, "The handle or its loop is closing"),
	ROW(FIN_EFORKED, "The loop belongs to the parent process: create a new one after fork()"),
	ROW(FIN_ETHREAD, "The loop belongs to the thread that first ran it"),
	ROW(FIN_ENOTSENT, "The peer gave up the pooled connection before anything was sent"),
	ROW(FIN_EADDRESS,
	    "Not an address such as 127.0.0.1:8080, [::1]:8080 or unix:/run/app.sock"),
	ROW(FIN_ESECCOMP, "io_uring is refused by a seccomp filter, such as a container's default"),
	ROW(FIN_ESYSCTL, "io_uring is turned off by the kernel.io_uring_disabled sysctl"),
	ROW(FIN_EKERNEL, "The kernel is older than Linux 6.1, or was built without io_uring"),
	ROW(FIN_EMEMLOCK,
	    "No io_uring fits under the locked-memory limit (RLIMIT_MEMLOCK, ulimit -l)"),
	ROW(FIN_EENGINE, "FINLOOP_ENGINE must be auto, uring or epoll"),
	ROW(FIN_EWATCHER, "FINLOOP_WATCHER must be auto, finwatch or poll"),
	ROW(FIN_EPOOLSIZE, "FINLOOP_THREADPOOL_SIZE must be a number from 1 to 1024"),
	ROW(FIN_ENONAME, "No such host name"),
	ROW(FIN_ENOPORTS,
	    "No local port or address to connect from: see net.ipv4.ip_local_port_range"),
	ROW(FIN_ERESOLVER, "The name servers failed, or did not answer"),
	ROW(FIN_ENOMODULE, "The finwatch module is not loaded: there is no /dev/finwatch"),
	ROW(FIN_ETLS, "The peer does not speak TLS, or broke its rules"),
	ROW(FIN_EALERT,
	    "The peer refused with a TLS alert: it may want a client certificate, or distrust ours"),
	ROW(FIN_ETRUNCATED, "The TLS connection ended without close_notify"),
	ROW(FIN_EUNTRUSTED, "The peer's certificate is missing, or not from a trusted authority"),
	ROW(FIN_EEXPIRED, "The peer's certificate has expired, or is not yet valid"),
	ROW(FIN_EWRONGNAME, "The peer's certificate is for another name"),
	ROW(FIN_ECAFILE, "The CA file cannot be read, or has no certificate in PEM"),
	ROW(FIN_ECERTFILE,
	    "The certificate file cannot be read, or has no usable certificate in PEM"),
	ROW(FIN_EKEYFILE, "The key cannot be read, is encrypted, or is not the certificate's"),
	ROW(FIN_EURL, "Not a URL such as http://example.com:8080/path, without a user name"),
	ROW(FIN_EHEADER,
	    "A method, target or header has a forbidden character, or the header is the library's to write"),
	ROW(FIN_EHTTP, "The peer sent malformed or ambiguous HTTP"),
	ROW(FIN_EHANGUP, "The peer closed the connection too soon"),
	ROW(FIN_EALPN, "The peer offers no application protocol (ALPN) that is spoken here"),
	ROW(FIN_EREFUSED, "The server refused the request without processing it"),
};

static uint64_t number_of(int64_t error)
{
	return error < 0 ? 0 - (uint64_t)error : (uint64_t)error;
}

static bool is_ours(uint64_t number)
{
	return number - FIN_ECLOSED < sizeof(errors) / sizeof(errors[0]);
}

const char *fin_strerror(int64_t error)
{
	uint64_t number = number_of(error);

	if (is_ours(number))
		return errors[number - FIN_ECLOSED].text;
	if (error == FIN_HTTP_FULL)
		return "Not an error: the bytes were taken, but wait for on_writable before writing more";
	return (number <= INT_MAX ? strerrordesc_np((int)number) : NULL) ?: "Unknown error";
}

const char *fin_error_name(int64_t error)
{
	uint64_t number = number_of(error);

	if (is_ours(number))
		return errors[number - FIN_ECLOSED].name;
	if (error == FIN_HTTP_FULL)
		return "FIN_HTTP_FULL";
	if (!error)
		return "OK";
	return (number <= INT_MAX ? strerrorname_np((int)number) : NULL) ?: "UNKNOWN";
}
