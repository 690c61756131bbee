// SPDX-License-Identifier: MIT
/* The text of errors. */
#include <string.h>

#include <finloop/base.h>

static const char *describe(enum fin_error error)
{
	switch (error) {
	case FIN_ECLOSED:
		return "The handle or its loop is closing";
	case FIN_EFORKED:
		return "The loop belongs to the parent process: create a new one after fork()";
	case FIN_ETHREAD:
		return "The loop belongs to the thread that first ran it";
	case FIN_ENOTSENT:
		return "The peer gave up the pooled connection before anything was sent";
	case FIN_EADDRESS:
		return "Not an address such as 127.0.0.1:8080, [::1]:8080 or unix:/run/app.sock";
	case FIN_ESECCOMP:
		return "io_uring is refused by a seccomp filter, such as a container's default";
	case FIN_ESYSCTL:
		return "io_uring is turned off by the kernel.io_uring_disabled sysctl";
	case FIN_EKERNEL:
		return "The kernel is older than Linux 6.1, or was built without io_uring";
	case FIN_EMEMLOCK:
		return "No io_uring fits under the locked-memory limit (RLIMIT_MEMLOCK, ulimit -l)";
	case FIN_EENGINE:
		return "FINLOOP_ENGINE must be auto, uring or epoll";
	case FIN_EWATCHER:
		return "FINLOOP_WATCHER must be auto, finwatch or poll";
	case FIN_EPOOLSIZE:
		return "FINLOOP_THREADPOOL_SIZE must be a number from 1 to 1024";
	case FIN_ENONAME:
		return "No such host name";
	case FIN_ENOPORTS:
		return "No local port or address to connect from: see net.ipv4.ip_local_port_range";
	case FIN_ERESOLVER:
		return "The name servers failed, or did not answer";
	case FIN_ENOMODULE:
		return "The finwatch module is not loaded: there is no /dev/finwatch";
	case FIN_ETLS:
		return "The peer does not speak TLS, or broke its rules";
	case FIN_EALERT:
		return "The peer refused with a TLS alert: it may want a client certificate, or distrust ours";
	case FIN_ETRUNCATED:
		return "The TLS connection ended without close_notify";
	case FIN_EUNTRUSTED:
		return "The peer's certificate is missing, or not from a trusted authority";
	case FIN_EEXPIRED:
		return "The peer's certificate has expired, or is not yet valid";
	case FIN_EWRONGNAME:
		return "The peer's certificate is for another name";
	case FIN_ECAFILE:
		return "The CA file cannot be read, or has no certificate in PEM";
	case FIN_ECERTFILE:
		return "The certificate file cannot be read, or has no usable certificate in PEM";
	case FIN_EKEYFILE:
		return "The key cannot be read, is encrypted, or is not the certificate's";
	case FIN_EURL:
		return "Not a URL such as http://example.com:8080/path, without a user name";
	case FIN_EHEADER:
		return "A method, target or header has a forbidden character, or the header is the library's to write";
	case FIN_EHTTP:
		return "The peer sent malformed or ambiguous HTTP";
	case FIN_EHANGUP:
		return "The peer closed the connection too soon";
	}
	return strerrordesc_np((int)error) ?: "Unknown error";
}

const char *fin_strerror(int64_t error)
{
	return describe((enum fin_error)(error < 0 ? 0 - (uint64_t)error : (uint64_t)error));
}
