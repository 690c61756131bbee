// SPDX-License-Identifier: MIT
/* Socket addresses to and from text. */
#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "util/options.h"
#include "util/target.h"

int fin_addr_parse(struct fin_addr *addr, const char *text)
{
	struct target target;
	uint32_t port;
	int err = target_parse(&target, text);

	*addr = target.addr;
	if (err || addr->len)
		return err;
	if (strcmp(target.host, "localhost") != 0 ||
	    !options_number(target.service, UINT16_MAX, &port))
		return -FIN_EADDRESS;
	addr->in.sin_family = AF_INET;
	addr->in.sin_port = htons(port);
	addr->in.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	addr->len = sizeof(addr->in);
	return 0;
}

static void format_unix(const struct fin_addr *addr, char text[FIN_ADDR_TEXT_MAX])
{
	int len = (int)addr->len - (int)offsetof(struct sockaddr_un, sun_path);
	bool abstract = len > 0 && !addr->un.sun_path[0];

	snprintf(text, FIN_ADDR_TEXT_MAX, UNIX_PREFIX "%s%.*s", abstract ? "@" : "",
		 len > 0 ? len - abstract : 0, addr->un.sun_path + abstract);
}

char *fin_addr_format(const struct fin_addr *addr, char text[FIN_ADDR_TEXT_MAX])
{
	char host[INET6_ADDRSTRLEN], scope[16] = "";

	text[0] = '\0';
	if (addr->sa.sa_family == AF_UNIX) {
		format_unix(addr, text);
	} else if (addr->sa.sa_family == AF_INET) {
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
