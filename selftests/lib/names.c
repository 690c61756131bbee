// SPDX-License-Identifier: GPL-2.0
/* A resolver for names under ".test", so that no test sends a query anywhere. */
#include <netdb.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "support.h"

int __real_getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
		       struct addrinfo **found);
int __wrap_getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
		       struct addrinfo **found);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t released = PTHREAD_COND_INITIALIZER;
static char test_addresses[256];
static const char *stalled_prefix;
static int stalled_family;
static bool is_failing, is_real;
static int lookups, family_lookups;

void set_test_name(const char *addresses)
{
	pthread_mutex_lock(&lock);
	snprintf(test_addresses, sizeof(test_addresses), "%s", addresses);
	pthread_mutex_unlock(&lock);
}

void stall_lookups(const char *prefix, int family)
{
	pthread_mutex_lock(&lock);
	stalled_prefix = prefix;
	stalled_family = family;
	pthread_cond_broadcast(&released);
	pthread_mutex_unlock(&lock);
}

void stall_resolver(bool stalled)
{
	stall_lookups(stalled ? "" : NULL, EVERY_FAMILY);
}

void fail_lookups(bool failing)
{
	pthread_mutex_lock(&lock);
	is_failing = failing;
	pthread_mutex_unlock(&lock);
}

void use_real_resolver(void)
{
	is_real = true;
}

int test_lookups(void)
{
	return __atomic_load_n(&lookups, __ATOMIC_RELAXED);
}

int test_family_lookups(void)
{
	return __atomic_load_n(&family_lookups, __ATOMIC_RELAXED);
}

static bool is_stalled(const char *host, int family)
{
	return stalled_prefix && !strncmp(host, stalled_prefix, strlen(stalled_prefix)) &&
	       (stalled_family == EVERY_FAMILY || family == AF_UNSPEC || family == stalled_family);
}

int __wrap_getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
		       struct addrinfo **found)
{
	char addresses[sizeof(test_addresses)], *rest;
	int family = hints ? hints->ai_family : AF_UNSPEC;
	struct addrinfo **end = found;
	bool fails;

	if (!strstr(host, ".test")) {
		CHECK(!strcmp(host, "localhost"));
		/* If /etc/hosts lacks the family, the query would go to a name server. */
		if (family != AF_UNSPEC)
			return EAI_AGAIN;
		return __real_getaddrinfo(host, service, hints, found);
	}
	__atomic_add_fetch(family == AF_UNSPEC ? &lookups : &family_lookups, 1, __ATOMIC_RELAXED);
	if (is_real)
		return __real_getaddrinfo(host, service, hints, found);
	pthread_mutex_lock(&lock);
	while (is_stalled(host, family))
		pthread_cond_wait(&released, &lock);
	memcpy(addresses, test_addresses, sizeof(addresses));
	fails = is_failing;
	pthread_mutex_unlock(&lock);
	if (fails)
		return EAI_AGAIN;

	/* glibc frees a list one node at a time, so lists can be joined. */
	for (char *one = strtok_r(addresses, " ", &rest); one; one = strtok_r(NULL, " ", &rest)) {
		if (family == (strchr(one, ':') ? AF_INET : AF_INET6))
			continue;
		CHECK(!__real_getaddrinfo(one, service, hints, end));
		end = &(*end)->ai_next;
	}
	return end == found ? EAI_NONAME : 0;
}
