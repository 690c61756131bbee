// SPDX-License-Identifier: MIT
/* Socket addresses to and from text. */
#include <arpa/inet.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <finloop/addr.h>

#include "loop/options.h"

static bool parse_number(const char *text, unsigned long max, uint32_t *number)
{
	unsigned long value = strtoul(text, NULL, 10);

	*number = value;
	return text[0] && !text[strspn(text, "0123456789")] && value <= max;
}

static bool parse_ipv6(struct fin_addr *addr, char *host, uint16_t port)
{
	char *scope = strchr(host, '%');

	addr->in6.sin6_family = AF_INET6;
	addr->in6.sin6_port = htons(port);
	addr->len = sizeof(addr->in6);
	if (scope) {
		*scope++ = '\0';
		if (!parse_number(scope, UINT32_MAX, &addr->in6.sin6_scope_id))
			addr->in6.sin6_scope_id = if_nametoindex(scope);
		if (!addr->in6.sin6_scope_id)
			return false;
	}
	return inet_pton(AF_INET6, host, &addr->in6.sin6_addr) == 1;
}

static bool parse_ipv4(struct fin_addr *addr, const char *host, uint16_t port)
{
	addr->in.sin_family = AF_INET;
	addr->in.sin_port = htons(port);
	addr->len = sizeof(addr->in);
	if (!strcasecmp(host, "localhost"))
		host = "127.0.0.1";
	return inet_pton(AF_INET, host, &addr->in.sin_addr) == 1;
}

int fin_addr_parse(struct fin_addr *addr, const char *text)
{
	char host[FIN_ADDR_TEXT_MAX], *colon, *slash;
	uint32_t port;

	*addr = (struct fin_addr){ 0 };
	if (!options_trim(host, sizeof(host), text))
		return -FIN_EADDRESS;
	slash = strchr(host, '/');
	if (slash && !slash[1])
		*slash = '\0';
	colon = strrchr(host, ':');
	if (!colon || !parse_number(colon + 1, UINT16_MAX, &port))
		return -FIN_EADDRESS;
	*colon = '\0';

	if (host[0] != '[' || colon[-1] != ']')
		return parse_ipv4(addr, host, port) ? 0 : -FIN_EADDRESS;
	colon[-1] = '\0';
	return parse_ipv6(addr, host + 1, port) ? 0 : -FIN_EADDRESS;
}

char *fin_addr_format(const struct fin_addr *addr, char text[FIN_ADDR_TEXT_MAX])
{
	char host[INET6_ADDRSTRLEN], scope[16] = "";

	text[0] = '\0';
	if (addr->sa.sa_family == AF_INET) {
		inet_ntop(AF_INET, &addr->in.sin_addr, host, sizeof(host));
		snprintf(text, FIN_ADDR_TEXT_MAX, "%s:%u", host, fin_addr_port(addr));
	} else if (addr->sa.sa_family == AF_INET6) {
		inet_ntop(AF_INET6, &addr->in6.sin6_addr, host, sizeof(host));
		if (addr->in6.sin6_scope_id)
			snprintf(scope, sizeof(scope), "%%%u", addr->in6.sin6_scope_id);
		snprintf(text, FIN_ADDR_TEXT_MAX, "[%s%s]:%u", host, scope, fin_addr_port(addr));
	}
	return text;
}

uint16_t fin_addr_port(const struct fin_addr *addr)
{
	switch (addr->sa.sa_family) {
	case AF_INET:
		return ntohs(addr->in.sin_port);
	case AF_INET6:
		return ntohs(addr->in6.sin6_port);
	default:
		return 0;
	}
}
