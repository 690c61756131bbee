// SPDX-License-Identifier: MIT
/* Blocks of addresses in CIDR notation. An IPv4 address is kept in its IPv6-mapped form. */
#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "http/handlers/cidr.h"

#define MAPPED_PREFIX_LEN 96

/* Returns how many of the address's bits the text left out, or -1. */
static int parse_address(struct in6_addr *addr, const char *text)
{
	*addr = (struct in6_addr){ .s6_addr = { [10] = 0xff, [11] = 0xff } };
	if (inet_pton(AF_INET, text, &addr->s6_addr[12]) == 1)
		return MAPPED_PREFIX_LEN;
	return inet_pton(AF_INET6, text, addr) == 1 ? 0 : -1;
}

/* Reads "10.0.0.0/8", "[::1]" or "unix" from @len bytes. An address alone is a block of one. */
bool network_parse(struct network *network, const char *text, size_t len)
{
	char copy[INET6_ADDRSTRLEN + 8], *address = copy, *bits;
	int implied;

	*network = (struct network){ .prefix_len = 128 };
	if (len >= sizeof(copy))
		return false;
	*(char *)mempcpy(copy, text, len) = '\0';
	network->is_unix = !strcasecmp(copy, "unix");
	bits = strchrnul(copy, '/');
	if (copy[0] == '[' && bits[-1] == ']') {
		address++;
		bits[-1] = '\0';
	}
	if (*bits)
		*bits++ = '\0';
	implied = parse_address(&network->addr, address);
	if (implied < 0)
		return network->is_unix;
	if (strlen(bits) > 3 || bits[strspn(bits, "0123456789")])
		return false;
	if (*bits)
		network->prefix_len = implied + strtoul(bits, NULL, 10);
	return network->prefix_len <= 128;
}

/* @peer is as from fin_exchange_peer(). */
bool network_contains(const struct network *network, const char *peer)
{
	unsigned int whole = network->prefix_len / 8, rest = network->prefix_len % 8;
	struct in6_addr addr;

	if (network->is_unix)
		return !strcmp(peer, "unix");
	if (parse_address(&addr, peer) < 0 || memcmp(&addr, &network->addr, whole) != 0)
		return false;
	return !rest || !((addr.s6_addr[whole] ^ network->addr.s6_addr[whole]) >> (8 - rest));
}

/* Read a list with commas or spaces between its blocks. The caller frees networks->at in any case. */
int networks_parse(struct networks *networks, const char *text)
{
	static const char separators[] = ", \t\r\n";

	while (text && *(text += strspn(text, separators))) {
		struct network *grown = reallocarray(networks->at, networks->count + 1,
						     sizeof(*grown));
		size_t len = strcspn(text, separators);

		if (!grown)
			return -ENOMEM;
		networks->at = grown;
		if (!network_parse(&grown[networks->count++], text, len))
			return -FIN_EADDRESS;
		text += len;
	}
	return 0;
}

bool networks_contain(const struct networks *networks, const char *peer)
{
	for (size_t i = 0; i < networks->count; i++) {
		if (network_contains(&networks->at[i], peer))
			return true;
	}
	return false;
}
