// SPDX-License-Identifier: MIT
/* The text of errors. */
#include <limits.h>
#include <string.h>

#include <finloop/http.h>

#define AT(error) [(error)-FIN_ECLOSED]

static const char *const descriptions[] = {
	AT(FIN_ECLOSED) = "The handle or its loop is closing",
	AT(FIN_EFORKED) = "The loop belongs to the parent process: create a new one after fork()",
	AT(FIN_ETHREAD) = "The loop belongs to the thread that first ran it",
	AT(FIN_ENOTSENT) = "The peer gave up the pooled connection before anything was sent",
	AT(FIN_EADDRESS) =
		"Not an address such as 127.0.0.1:8080, [::1]:8080 or unix:/run/app.sock",
	AT(FIN_ESECCOMP) = "io_uring is refused by a seccomp filter, such as a container's default",
	AT(FIN_ESYSCTL) = "io_uring is turned off by the kernel.io_uring_disabled sysctl",
	AT(FIN_EKERNEL) = "The kernel is older than Linux 6.1, or was built without io_uring",
	AT(FIN_EMEMLOCK) =
		"No io_uring fits under the locked-memory limit (RLIMIT_MEMLOCK, ulimit -l)",
	AT(FIN_EENGINE) = "FINLOOP_ENGINE must be auto, uring or epoll",
	AT(FIN_EWATCHER) = "FINLOOP_WATCHER must be auto, finwatch or poll",
	AT(FIN_EPOOLSIZE) = "FINLOOP_THREADPOOL_SIZE must be a number from 1 to 1024",
	AT(FIN_ENONAME) = "No such host name",
	AT(FIN_ENOPORTS) =
		"No local port or address to connect from: see net.ipv4.ip_local_port_range",
	AT(FIN_ERESOLVER) = "The name servers failed, or did not answer",
	AT(FIN_ENOMODULE) = "The finwatch module is not loaded: there is no /dev/finwatch",
	AT(FIN_ETLS) = "The peer does not speak TLS, or broke its rules",
	AT(FIN_EALERT) =
		"The peer refused with a TLS alert: it may want a client certificate, or distrust ours",
	AT(FIN_ETRUNCATED) = "The TLS connection ended without close_notify",
	AT(FIN_EUNTRUSTED) = "The peer's certificate is missing, or not from a trusted authority",
	AT(FIN_EEXPIRED) = "The peer's certificate has expired, or is not yet valid",
	AT(FIN_EWRONGNAME) = "The peer's certificate is for another name",
	AT(FIN_ECAFILE) = "The CA file cannot be read, or has no certificate in PEM",
	AT(FIN_ECERTFILE) =
		"The certificate file cannot be read, or has no usable certificate in PEM",
	AT(FIN_EKEYFILE) = "The key cannot be read, is encrypted, or is not the certificate's",
	AT(FIN_EURL) = "Not a URL such as http://example.com:8080/path, without a user name",
	AT(FIN_EHEADER) =
		"A method, target or header has a forbidden character, or the header is the library's to write",
	AT(FIN_EHTTP) = "The peer sent malformed or ambiguous HTTP",
	AT(FIN_EHANGUP) = "The peer closed the connection too soon",
};

const char *fin_strerror(int64_t error)
{
	uint64_t number = error < 0 ? 0 - (uint64_t)error : (uint64_t)error;

	if (number - FIN_ECLOSED < sizeof(descriptions) / sizeof(descriptions[0]))
		return descriptions[number - FIN_ECLOSED];
	if (error == FIN_HTTP_FULL)
		return "Not an error: the bytes were taken, but wait for on_writable before writing more";
	return (number <= INT_MAX ? strerrordesc_np((int)number) : NULL) ?: "Unknown error";
}
