/* SPDX-License-Identifier: MIT */
/* The syntax of host names, in a URL and in the target of a connect. No locale changes it. */
#ifndef UTIL_HOST_H
#define UTIL_HOST_H

#include <stdbool.h>
#include <stddef.h>

static inline char ascii_lower(char c)
{
	return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

/* These are the unreserved characters of RFC 3986. */
static inline bool is_host_char(char c)
{
	return (c >= '0' && c <= '9') || (ascii_lower(c) >= 'a' && ascii_lower(c) <= 'z') ||
	       c == '-' || c == '.' || c == '_' || c == '~';
}

/* How many of @len bytes, from the start of @text, can be a host name or an IPv4 address. */
static inline size_t host_name_len(const char *text, size_t len)
{
	size_t n = 0;

	while (n < len && is_host_char(text[n]))
		n++;
	return n;
}

/* Copy @len bytes in lower case, and return the end of the copy. */
static inline char *host_copy(char *out, const char *text, size_t len)
{
	while (len--)
		*out++ = ascii_lower(*text++);
	return out;
}

#endif
