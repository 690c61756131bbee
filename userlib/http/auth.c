// SPDX-License-Identifier: MIT
/*
 * Recognising the schemes of authentication that sign in a connection and not a request (RFC 4559).
 *
 * To miss one would give a user's identity away, while a false match costs only a connection. So
 * the start of a name is enough, as it is for some servers, and a comma counts even within quotes.
 */
#include "http/fields.h"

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

static bool names_scheme(const struct fields *fields, enum token token)
{
	for_each_field_named(field, fields, token)
	{
		if (after_scheme(field->value))
			return true;
	}
	return false;
}

/* Whether a request has credentials of such a scheme. */
bool auth_signs_in(const struct fields *request)
{
	return names_scheme(request, TOKEN_AUTHORIZATION) ||
	       names_scheme(request, TOKEN_PROXY_AUTHORIZATION);
}

/* Whether a response names such a scheme, with a token or without. */
bool auth_is_offered(const struct fields *response)
{
	return names_scheme(response, TOKEN_WWW_AUTHENTICATE) ||
	       names_scheme(response, TOKEN_PROXY_AUTHENTICATE);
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

static bool has_challenge_with_token(const struct fields *fields, enum token token)
{
	for_each_field_named(field, fields, token)
	{
		for (const char *rest = field->value; (rest = after_scheme(rest));) {
			if (starts_with_token(rest))
				return true;
		}
	}
	return false;
}

/*
 * Whether a response is a step of a handshake, which the next request on its connection must
 * continue. A challenge without a token only offers its scheme, and binds nothing.
 */
bool auth_continues(int status, const struct fields *response)
{
	return (status == 401 || status == 407) &&
	       (has_challenge_with_token(response, TOKEN_WWW_AUTHENTICATE) ||
		has_challenge_with_token(response, TOKEN_PROXY_AUTHENTICATE));
}
