/* SPDX-License-Identifier: MIT */
/* Socket addresses, and their text. */
#ifndef FINLOOP_ADDR_H
#define FINLOOP_ADDR_H

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <finloop/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Room for the text of any address, with its NUL. */
#define FIN_ADDR_TEXT_MAX 128

/* For binding a listener or a UDP socket. */
#define FIN_BIND_IPV6_ONLY  0x1U /* without it, "[::]" takes IPv4 too */
#define FIN_BIND_REUSE_PORT 0x2U /* share the port, and its traffic, with others that say so */
#define FIN_BIND_BROADCAST  0x4U /* allow sending to a broadcast address */

/**
 * struct fin_addr - A socket address with its length.
 * @sa: for system calls, and for the family
 * @in: if that is AF_INET
 * @in6: if that is AF_INET6
 * @un: if that is AF_UNIX
 * @storage: sets the size
 * @len: bytes in use
 */
struct fin_addr {
	union {
		struct sockaddr sa;
		struct sockaddr_in in;
		struct sockaddr_in6 in6;
		struct sockaddr_un un;
		struct sockaddr_storage storage;
	};
	socklen_t len;
};

/**
 * fin_addr_parse() - Read an address. No name is looked up.
 * @addr: receives it
 * @text: "192.0.2.1:80", "[2001:db8::1]:80", "[fe80::1%eth0]:80", or "localhost:80" for 127.0.0.1.
 *	Letter case, spaces around it and a trailing slash make no difference. Or a Unix socket:
 *	"unix:/run/app.sock", or "unix:@app" for an abstract one.
 *
 * Return: 0 or -FIN_EADDRESS.
 */
int fin_addr_parse(struct fin_addr *addr, const char *text);

/**
 * fin_addr_format() - Write an address as fin_addr_parse() reads it.
 * @addr: the address
 * @text: receives it; empty if the family is unknown
 *
 * Return: @text.
 */
char *fin_addr_format(const struct fin_addr *addr, char text[FIN_ADDR_TEXT_MAX]);

/**
 * fin_addr_port() - Get an address's port.
 * @addr: the address
 *
 * Return: the port in host byte order, or 0 if it has none.
 */
uint16_t fin_addr_port(const struct fin_addr *addr);

#ifdef __cplusplus
}
#endif

#endif
