// SPDX-License-Identifier: MIT
/*
 * Recognising the schemes of authentication that sign in a connection and not a request (RFC 4559).
 *
 * To miss one would give a user's identity away, while a false match costs only a connection. So
 * the start of a name is enough, as it is for some servers, and a comma counts even within quotes.
 */
#include "http/message.h"

#define STARTS_WITH(text, start) (!strncasecmp(text, start, sizeof(start) - 1))

/* Returns what follows the name of the first such scheme in @list, or NULL if there is none. */
static const char *after_scheme(const char *list)
{
	for (; *(list += strspn(list, ", \t")); list += strcspn(list, ",")) {
		/* "Nego" stands for Negotiate and Nego2. */
		if (STARTS_WITH(list, "NTLM") || STARTS_WITH(list, "Nego") ||
		    STARTS_WITH(list, "Kerberos"))
			return list + strcspn(list, ", \t");
	}
	return NULL;
}

/* @credentials is the value of an Authorization or a Proxy-Authorization header. */
bool auth_signs_in(const char *credentials)
{
	return after_scheme(credentials);
}

/* Unlike a parameter such as realm="a", a token has nothing after its "=" (RFC 9110, 11.2). */
static bool starts_with_token(const char *text)
{
	size_t len;

	text += strspn(text, " \t");
	len = strcspn(text, "=, \t");
	text += len + strspn(text + len, "= \t");
	return len && (!*text || *text == ',');
}

static bool is_challenge(const struct fin_http_header *header)
{
	return !strcasecmp(header->name, "WWW-Authenticate") ||
	       !strcasecmp(header->name, "Proxy-Authenticate");
}

/* Whether the headers of a response name such a scheme, with a token or without. */
bool auth_is_offered(const struct fin_http_header *headers)
{
	for (; headers->name; headers++) {
		if (is_challenge(headers) && after_scheme(headers->value))
			return true;
	}
	return false;
}

/*
 * Whether a response is a step of a handshake, which the next request on its connection must
 * continue. A challenge without a token only offers its scheme, and binds nothing.
 */
bool auth_continues(int status, const struct fin_http_header *headers)
{
	if (status != 401 && status != 407)
		return false;
	for (; headers && headers->name; headers++) {
		const char *rest = headers->value;

		while (is_challenge(headers) && (rest = after_scheme(rest))) {
			if (starts_with_token(rest))
				return true;
		}
	}
	return false;
}
