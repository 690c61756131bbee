// SPDX-License-Identifier: GPL-2.0
/*
 * reserve_port - print a free port of 127.0.0.1, and keep it from other programs until killed.
 *
 * The socket is bound and does not listen. So the kernel picks its port for nobody else and refuses
 * connections to it, and yet a server that names the port and sets SO_REUSEADDR can listen there.
 */
#include <stdio.h>
#include <unistd.h>

#include "support.h"

int main(void)
{
	int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;
	struct fin_addr addr;

	CHECK(!fin_addr_parse(&addr, "127.0.0.1:0"));
	CHECK(fd >= 0 && !setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)));
	CHECK(!bind(fd, &addr.sa, addr.len) && !getsockname(fd, &addr.sa, &addr.len));
	dprintf(STDOUT_FILENO, "%d\n", fin_addr_port(&addr));
	pause();
	return 0;
}
