// SPDX-License-Identifier: GPL-2.0
/*
 * reserve_port - print a free port of 127.0.0.1, and keep it from other programs until killed.
 *
 * The socket is bound and does not listen. So the kernel picks its port for nobody else and refuses
 * connections to it, and yet a server that names the port and sets SO_REUSEADDR can listen there.
 */
#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <unistd.h>

int main(void)
{
	struct sockaddr_in addr = { .sin_family = AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
	int fd = socket(AF_INET, SOCK_STREAM, 0), on = 1;
	socklen_t len = sizeof(addr);

	if (fd < 0 || bind(fd, (struct sockaddr *)&addr, len) ||
	    getsockname(fd, (struct sockaddr *)&addr, &len) ||
	    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)))
		err(1, "cannot reserve a port");
	dprintf(STDOUT_FILENO, "%d\n", ntohs(addr.sin_port));
	pause();
	return 0;
}
