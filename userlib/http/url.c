// SPDX-License-Identifier: MIT
/* URLs, and the hosts in them. */
#include <arpa/inet.h>

#include "http/message.h"
#include "util/host.h"

#define SPACES " \t\r\n"

static bool is_digit(char c)
{
	return c >= '0' && c <= '9';
}

/* Returns the length of the name, IPv4 address or bracketed IPv6 address at the start of @text. */
static size_t host_len(const char *text, size_t len)
{
	const char *end = len && text[0] == '[' ? memchr(text, ']', len) : NULL;
	char inside[INET6_ADDRSTRLEN] = "";
	struct in6_addr addr;

	if (!end || (size_t)(end - text) > sizeof(inside))
		return host_name_len(text, len);
	memcpy(inside, text + 1, end - text - 1);
	return inet_pton(AF_INET6, inside, &addr) == 1 ? end - text + 1 : 0;
}

/* Parse what follows a host. Returns the port, 0 if there is none, or -1 if it is invalid. */
static int read_port(const char *text, size_t len)
{
	int port = 0;

	if (len && text[0] != ':')
		return -1;
	for (size_t i = 1; i < len; i++) {
		if (!is_digit(text[i]))
			return -1;
		port = 10 * port + text[i] - '0';
		if (port > UINT16_MAX)
			return -1;
	}
	return port || len < 2 ? port : -1;
}

/* Empty text is valid, because a Host header may be empty. */
bool is_authority(const char *text, size_t len)
{
	size_t host = host_len(text, len);

	return !len || (host && read_port(text + host, len - host) >= 0);
}

/* Returns the length of the "http://" or "https://" at the start of @text, or 0. */
size_t scheme_len(const char *text)
{
	if (!strncasecmp(text, "http://", strlen("http://")))
		return strlen("http://");
	return strncasecmp(text, "https://", strlen("https://")) ? 0 : strlen("https://");
}

static bool read_authority(struct fin_url *url, const char *text, size_t len)
{
	size_t host = host_len(text, len);
	int port = read_port(text + host, len - host), usual = url->tls ? 443 : 80;
	bool bracketed = text[0] == '[';

	if (!host || host >= sizeof(url->host) || text[0] == '.' || port < 0)
		return false;
	url->port = port ?: usual;
	*host_copy(url->target, text, host) = ':';
	*put_number(url->target + host + 1, url->port, 10) = '\0';
	*(char *)mempcpy(url->host, url->target + bracketed, host - 2 * bracketed) = '\0';
	*(char *)mempcpy(url->authority, url->target,
			 url->port == usual ? host : strlen(url->target)) = '\0';
	return true;
}

int fin_url_parse(struct fin_url *url, const char *text)
{
	size_t skip, len, authority_len;

	text += strspn(text, SPACES);
	skip = scheme_len(text);
	if (!skip)
		return -FIN_EURL;
	url->tls = skip == strlen("https://");
	text += skip;
	len = strlen(text);
	while (len && strchr(SPACES, text[len - 1]))
		len--;
	for (size_t i = 0; i < len; i++) {
		if ((unsigned char)text[i] < ' ' || text[i] == 0x7f)
			return -FIN_EURL;
	}
	if (strchr(text, '#'))
		len = strcspn(text, "#");
	authority_len = strcspn(text, "/?");
	if (authority_len > len)
		authority_len = len;
	url->path = text + authority_len;
	url->path_len = len - authority_len;
	return read_authority(url, text, authority_len) ? 0 : -FIN_EURL;
}
