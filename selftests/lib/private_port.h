/* SPDX-License-Identifier: GPL-2.0 */
/* A TCP port that is the test's own on every address, whether it listens there or not. */
#ifndef SELFTESTS_PRIVATE_PORT_H
#define SELFTESTS_PRIVATE_PORT_H

#include <stdio.h>

#include "rig.h"

/*
 * The kernel gives nobody a port that a socket is bound to. As this socket never listens, connects
 * are refused until the test binds a listener of its own, which SO_REUSEADDR allows.
 */
static inline uint16_t private_port(void)
{
	int fd = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct fin_addr any;

	MUST(fin_addr_parse(&any, fd < 0 ? "0.0.0.0:0" : "[::]:0"));
	if (fd < 0)
		fd = MUST(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
	else
		set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
	MUST(bind(own(fd), &any.sa, any.len));
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	MUST(getsockname(fd, &any.sa, &any.len));
	return fin_addr_port(&any);
}

/* The text of an address on @host with a new private port. It is valid until the next call. */
static inline const char *private_address(const char *host)
{
	static char text[FIN_ADDR_TEXT_MAX];

	snprintf(text, sizeof(text), "%s:%u", host, private_port());
	return text;
}

#endif
