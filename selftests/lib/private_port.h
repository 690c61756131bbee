/* SPDX-License-Identifier: GPL-2.0 */
/* A TCP port that is the test's own on every address, whether it listens there or not. */
#ifndef SELFTESTS_PRIVATE_PORT_H
#define SELFTESTS_PRIVATE_PORT_H

#include <stdio.h>

#include "rig.h"

static inline uint16_t private_port(void)
{
	struct fin_addr addr;

	own(reserve_tcp_port(&addr));
	return fin_addr_port(&addr);
}

/* The text of an address on @host with a new private port. It is valid until the next call. */
static inline const char *private_address(const char *host)
{
	static char text[FIN_ADDR_TEXT_MAX];

	snprintf(text, sizeof(text), "%s:%u", host, private_port());
	return text;
}

#endif
