// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "dns/resolver_call.h"

static void abandon(struct op *op)
{
	io_abandon(&op->loop->io, &op->io);
}

const struct op_type resolver_call_type = { .name = "fin_resolve", .abort = abandon };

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

static int copy_addrs(const struct addrinfo *found, struct fin_addr **addrs)
{
	int count = 0;

	for (const struct addrinfo *info = found; info; info = info->ai_next)
		count++;
	*addrs = count ? calloc(count, sizeof(**addrs)) : NULL;
	count = 0;
	for (const struct addrinfo *info = found; info && *addrs; info = info->ai_next) {
		memcpy(&(*addrs)[count].storage, info->ai_addr, info->ai_addrlen);
		(*addrs)[count++].len = info->ai_addrlen;
	}
	return count ?: -ENOMEM;
}

/* Returns the number of addresses or an error. The caller passes *@addrs to free(). */
int resolver_find_addrs(const struct target *target, int family, struct fin_addr **addrs)
{
	const struct addrinfo hints = { .ai_family = family, .ai_socktype = SOCK_STREAM };
	const struct target own = *target;
	struct addrinfo *found;
	int err, result;

	if (!job_begin_abandonable())
		return -ECANCELED;
	errno = 0;
	err = getaddrinfo(own.host, own.service, &hints, &found);
	if (!job_end_abandonable())
		result = -ECANCELED;
	else
		result = err ? translate_gai_error(err) : copy_addrs(found, addrs);
	if (!err)
		freeaddrinfo(found);
	return result;
}

/* Returns the length of the name, or an error. */
int resolver_find_name(const struct fin_addr *addr, char name[NI_MAXHOST])
{
	const struct fin_addr own = *addr;
	char found[NI_MAXHOST];
	int err;

	if (!job_begin_abandonable())
		return -ECANCELED;
	errno = 0;
	err = getnameinfo(&own.sa, own.len, found, sizeof(found), NULL, 0, NI_NAMEREQD);
	if (!job_end_abandonable())
		return -ECANCELED;
	return err ? translate_gai_error(err) : (int)(stpcpy(name, found) - name);
}
