/* SPDX-License-Identifier: MIT */
/* Arrays of struct iovec. */
#ifndef UTIL_IOV_H
#define UTIL_IOV_H

#include <errno.h>
#include <limits.h>
#include <sys/uio.h>

static inline ssize_t iov_total(const struct iovec *iov, size_t count)
{
	size_t total = 0;

	for (size_t i = 0; i < count; i++) {
		if (iov[i].iov_len > SSIZE_MAX - total)
			return -EINVAL;
		total += iov[i].iov_len;
	}
	return (ssize_t)total;
}

/* Cut @len bytes off the front, where more than that are left. Returns the new first element. */
static inline struct iovec *iov_skip(struct iovec *iov, size_t len)
{
	for (; len >= iov->iov_len; iov++)
		len -= iov->iov_len;
	iov->iov_base = (char *)iov->iov_base + len;
	iov->iov_len -= len;
	return iov;
}

#endif
