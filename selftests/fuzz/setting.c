// SPDX-License-Identifier: GPL-2.0
/* The values of flags, and the names and URLs that the proxy compares. */
#include <arpa/inet.h>
#include <ctype.h>

#include "fuzz.h"

static void check_network(const char *text)
{
	char own[INET6_ADDRSTRLEN];
	struct network network;

	if (!network_parse(&network, text, strlen(text)))
		return;
	assert(network.prefix_len <= 128);
	inet_ntop(AF_INET6, &network.addr, own, sizeof(own));
	assert(network_contains(&network, network.is_unix ? "unix" : own));
	assert(!network_contains(&network, "unknown"));
}

static enum claim claim_named(const char *name)
{
	size_t len = strlen(name);

	return claim_of(
		&(struct field){ .name = name, .name_len = len, .token = token_of(name, len) });
}

/* A name that a WSGI backend cannot tell from a claim is one too. */
static void check_claim(char *name)
{
	enum claim typed = claim_named(name);

	for (char *c = name; *c; c++)
		*c = isalnum((unsigned char)*c) ? (char)toupper((unsigned char)*c) : '-';
	assert(!typed == !claim_named(name));
}

static void check_location(const char *text)
{
	struct fin_url backend;
	const char *path;

	fin_url_parse(&backend, "http://localhost:90");
	path = location_path(text, &backend, true);
	assert(!path || (strchr("/?#", *path) && memmem(text, path - text, "90", 2)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = as_text(data, size);

	assert(parse_number(text) < 0 || (parse_bytes(text) >= 0 && parse_nanoseconds(text) >= 0));
	parse_bytes(text);
	parse_nanoseconds(text);
	check_network(text);
	check_location(text);
	assert(is_copy_name(text, text));
	is_copy_name(text, "log");
	check_claim(text);
	free(text);
	return 0;
}
