// SPDX-License-Identifier: MIT
/*
 * Request headers that a backend trusts its gateway to set, such as who the client is and what it
 * asked for. CGI, WSGI and PHP turn every character of a name except letters and digits into an
 * underscore, so they cannot tell X_Real_IP from X-Real-IP. Names are compared here in the same
 * way.
 */
#include <ctype.h>
#include <string.h>

#include "http/handlers/proxy.h"

struct known_name {
	const char *name;
	size_t len;
	enum claim claim;
};

#define NAME(text, claim)                     \
	{                                     \
		text, sizeof(text) - 1, claim \
	}

static const struct known_name known_names[] = {
	NAME("x-forwarded-for", CLAIM_FOR),
	NAME("x-forwarded-host", CLAIM_HOST),
	NAME("x-forwarded-proto", CLAIM_PROTO),
	NAME("forwarded", CLAIM_OTHER),
	NAME("forwarded-for", CLAIM_OTHER),
	NAME("x-forwarded", CLAIM_OTHER),
	NAME("x-real-ip", CLAIM_OTHER),
	NAME("client-ip", CLAIM_OTHER),
	NAME("x-client-ip", CLAIM_OTHER),
	NAME("true-client-ip", CLAIM_OTHER),
	NAME("x-cluster-client-ip", CLAIM_OTHER),
	NAME("cf-connecting-ip", CLAIM_OTHER),
	NAME("fastly-client-ip", CLAIM_OTHER),
	NAME("proxy-client-ip", CLAIM_OTHER),
	NAME("x-originating-ip", CLAIM_OTHER),
	NAME("x-remote-addr", CLAIM_OTHER),
	NAME("x-remote-ip", CLAIM_OTHER),
	NAME("x-envoy-external-address", CLAIM_OTHER),
	NAME("remote-user", CLAIM_OTHER),
	NAME("x-remote-user", CLAIM_OTHER),
	NAME("client-cert", CLAIM_OTHER),
	NAME("client-cert-chain", CLAIM_OTHER),
	NAME("x-client-cert", CLAIM_OTHER),
	NAME("x-host", CLAIM_OTHER),
	NAME("x-original-forwarded-for", CLAIM_OTHER),
	NAME("x-original-host", CLAIM_OTHER),
	NAME("x-original-url", CLAIM_OTHER),
	NAME("x-rewrite-url", CLAIM_OTHER),
	NAME("x-scheme", CLAIM_OTHER),
	NAME("x-url-scheme", CLAIM_OTHER),
	NAME("front-end-https", CLAIM_OTHER),
	/* It becomes HTTP_PROXY, which many programs take for the proxy that they are to use. */
	NAME("proxy", CLAIM_FORBIDDEN),
	/*
	 * Only variants of these names get here, since the standard names are dropped as hop-by-hop
	 * headers.
	 */
	NAME("content-length", CLAIM_FORBIDDEN),
	NAME("transfer-encoding", CLAIM_FORBIDDEN),
};

/* Whether @name starts with @plain, which is in lower case. Sets *odd for another separator. */
static bool starts_with(const char *name, const char *plain, bool *odd)
{
	*odd = false;
	for (; *plain; name++, plain++) {
		unsigned char c = *name;

		if (*plain == '-' ? !c || isalnum(c) : tolower(c) != *plain)
			return false;
		*odd |= *plain == '-' && c != '-';
	}
	return true;
}

/* A trusted proxy checks only the standard form of a name, so a variant is never trusted. */
enum claim claim_of(const struct field *field)
{
	const char *name = field->name;
	size_t len = field->name_len;
	bool odd;

	if (field->token && (name[0] | 0x20) != 'x')
		return CLAIM_NONE;
	for (size_t i = 0; i < sizeof(known_names) / sizeof(known_names[0]); i++) {
		if (len == known_names[i].len && starts_with(name, known_names[i].name, &odd))
			return odd ? CLAIM_FORBIDDEN : known_names[i].claim;
	}
	if (!starts_with(name, "x-forwarded-", &odd) && !starts_with(name, "x-ssl-", &odd))
		return CLAIM_NONE;
	while (isalnum((unsigned char)*name) || *name == '-')
		name++;
	return *name ? CLAIM_FORBIDDEN : CLAIM_OTHER;
}
