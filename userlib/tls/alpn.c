// SPDX-License-Identifier: MIT
/*
 * Lists of application protocols (RFC 7301). They are kept as TLS sends them, with each name after a
 * byte that holds its length, and end with a NUL.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "tls/tls.h"

/* The list shares the 64 KiB of a ClientHello's extensions with much else. */
#define MAX_LIST 4096

/* Convert a list such as "h2, http/1.1". The caller frees *result, even after an error. */
int alpn_encode(char **result, const char *text)
{
	char *out;

	if (strlen(text) > MAX_LIST)
		return -EINVAL;
	out = *result = calloc(1, strlen(text) + 2);
	if (!out)
		return -ENOMEM;
	do {
		size_t len;

		text += strspn(text, " ");
		len = strcspn(text, ", ");
		if (!len || len > ALPN_MAX_NAME)
			return -EINVAL;
		*out++ = (char)len;
		out = mempcpy(out, text, len);
		text += len + strspn(text + len, " ");
	} while (*text++ == ',');
	return text[-1] ? -EINVAL : 0;
}

/*
 * Returns the first entry of @ours that the peer has offered, or NULL. OpenSSL has checked the form
 * of @offer.
 */
const unsigned char *alpn_choose(const char *ours, const unsigned char *offer, size_t offer_len)
{
	for (const unsigned char *entry = (const void *)ours; *entry; entry += 1 + *entry) {
		for (size_t at = 0; at < offer_len; at += 1 + offer[at]) {
			if (offer[at] == *entry && !memcmp(offer + at + 1, entry + 1, *entry))
				return entry;
		}
	}
	return NULL;
}
