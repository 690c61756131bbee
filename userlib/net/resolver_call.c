// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "net/resolver_call.h"

/*
 * A resolver that can open neither its files nor a socket says that the name does not exist, and
 * does not always leave errno set. Returns the shortage, or 0 if there is none.
 */
static int descriptor_shortage(void)
{
	if (errno != EMFILE && errno != ENFILE) {
		int fd = eventfd(0, EFD_CLOEXEC);

		if (fd >= 0)
			close(fd);
	}
	return errno == EMFILE || errno == ENFILE ? -errno : 0;
}

static int translate_gai_error(int error)
{
	int cause = errno, shortage = descriptor_shortage();

	if (shortage)
		return shortage;
	switch (error) {
	case EAI_NONAME:
	case EAI_NODATA:
	case EAI_ADDRFAMILY:
		return -FIN_ENONAME;
	case EAI_SERVICE:
	case EAI_FAMILY:
		return -FIN_EADDRESS;
	case EAI_MEMORY:
		return -ENOMEM;
	case EAI_SYSTEM:
		return cause ? -cause : -FIN_ERESOLVER;
	default:
		return -FIN_ERESOLVER;
	}
}

/* Returns the number of addresses or an error. The caller passes *@addrs to free(). */
int resolver_find_addrs(const struct target *target, int family, struct fin_addr **addrs)
{
	const struct addrinfo hints = { .ai_family = family, .ai_socktype = SOCK_STREAM };
	struct addrinfo *found;
	int count = 0, err;

	errno = 0;
	err = getaddrinfo(target->host, target->service, &hints, &found);
	if (err)
		return translate_gai_error(err);
	for (const struct addrinfo *info = found; info; info = info->ai_next)
		count++;
	*addrs = count ? calloc(count, sizeof(**addrs)) : NULL;
	count = 0;
	for (const struct addrinfo *info = found; info && *addrs; info = info->ai_next) {
		memcpy(&(*addrs)[count].storage, info->ai_addr, info->ai_addrlen);
		(*addrs)[count++].len = info->ai_addrlen;
	}
	freeaddrinfo(found);
	return count ?: -ENOMEM;
}

/* Returns the length of the name, or an error. */
int resolver_find_name(const struct fin_addr *addr, char name[NI_MAXHOST])
{
	int err;

	errno = 0;
	err = getnameinfo(&addr->sa, addr->len, name, NI_MAXHOST, NULL, 0, NI_NAMEREQD);
	return err ? translate_gai_error(err) : (int)strlen(name);
}
