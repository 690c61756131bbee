// SPDX-License-Identifier: MIT
#include <arpa/inet.h>
#include <ctype.h>
#include <net/if.h>
#include <string.h>

#include "util/host.h"
#include "util/options.h"
#include "util/target.h"

static bool parse_ipv6(struct fin_addr *addr, char *host, uint16_t port)
{
	char *scope = strchr(host, '%');

	addr->in6.sin6_family = AF_INET6;
	addr->in6.sin6_port = htons(port);
	addr->len = sizeof(addr->in6);
	if (scope) {
		*scope++ = '\0';
		if (!options_number(scope, UINT32_MAX, &addr->in6.sin6_scope_id))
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
	return inet_pton(AF_INET, host, &addr->in.sin_addr) == 1;
}

/* An "@" stands for the NUL that starts an abstract name. */
static bool parse_unix(struct fin_addr *addr, const char *path)
{
	size_t len = strlen(path);
	bool abstract = path[0] == '@';

	if (len <= abstract || len >= sizeof(addr->un.sun_path))
		return false;
	addr->un.sun_family = AF_UNIX;
	memcpy(addr->un.sun_path + abstract, path + abstract, len - abstract);
	addr->len = offsetof(struct sockaddr_un, sun_path) + len + !abstract;
	return true;
}

/* Copy a host name or a service in lower case. Fails if it has a character that none can have. */
static bool copy_name(char *out, size_t size, const char *name)
{
	size_t len = strlen(name);

	if (!len || len >= size || host_name_len(name, len) != len)
		return false;
	*host_copy(out, name, len) = '\0';
	return true;
}

static bool parse_host_and_port(struct target *target, char *host, const char *service)
{
	size_t len = strlen(host);
	uint32_t port;
	bool has_port_number = options_number(service, UINT16_MAX, &port);

	if (len && host[0] == '[' && host[len - 1] == ']') {
		host[len - 1] = '\0';
		return has_port_number && parse_ipv6(&target->addr, host + 1, port);
	}
	/* The resolver would take "1.2.3" for an address, and port 65536 for 0. */
	if (!host[strspn(host, "0123456789.")])
		return has_port_number && parse_ipv4(&target->addr, host, port);
	return (has_port_number || isalpha((unsigned char)service[0])) &&
	       copy_name(target->host, sizeof(target->host), host) &&
	       copy_name(target->service, sizeof(target->service), service);
}

int target_parse(struct target *target, const char *input)
{
	char text[sizeof(target->host) + sizeof(target->service)], *colon, *slash;

	*target = (struct target){ 0 };
	if (!options_trim(text, sizeof(text), input))
		return -FIN_EADDRESS;
	if (!strncasecmp(text, UNIX_PREFIX, strlen(UNIX_PREFIX)))
		return parse_unix(&target->addr, text + strlen(UNIX_PREFIX)) ? 0 : -FIN_EADDRESS;
	slash = strchr(text, '/');
	if (slash && !slash[1])
		*slash = '\0';
	colon = strrchr(text, ':');
	if (!colon)
		return -FIN_EADDRESS;
	*colon = '\0';
	return parse_host_and_port(target, text, colon + 1) ? 0 : -FIN_EADDRESS;
}

/* A name or an address with no port, which is taken as 0. */
int target_parse_host(struct target *target, const char *input)
{
	char host[sizeof(target->host)];

	*target = (struct target){ 0 };
	return options_trim(host, sizeof(host), input) && parse_host_and_port(target, host, "0") ?
		       0 :
		       -FIN_EADDRESS;
}

bool addr_equal(const struct fin_addr *a, const struct fin_addr *b)
{
	return a->len == b->len && !memcmp(&a->storage, &b->storage, a->len);
}
