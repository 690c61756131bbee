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
static bool is_stalled;
static int lookups;

void set_test_name(const char *addresses)
{
	pthread_mutex_lock(&lock);
	snprintf(test_addresses, sizeof(test_addresses), "%s", addresses);
	pthread_mutex_unlock(&lock);
}

void stall_resolver(bool stalled)
{
	pthread_mutex_lock(&lock);
	is_stalled = stalled;
	pthread_cond_broadcast(&released);
	pthread_mutex_unlock(&lock);
}

int test_lookups(void)
{
	return __atomic_load_n(&lookups, __ATOMIC_RELAXED);
}

int __wrap_getaddrinfo(const char *host, const char *service, const struct addrinfo *hints,
		       struct addrinfo **found)
{
	char addresses[sizeof(test_addresses)], *rest;
	struct addrinfo **end = found;

	if (!strstr(host, ".test")) {
		CHECK(!strcmp(host, "localhost"));
		return __real_getaddrinfo(host, service, hints, found);
	}
	__atomic_add_fetch(&lookups, 1, __ATOMIC_RELAXED);
	pthread_mutex_lock(&lock);
	while (is_stalled)
		pthread_cond_wait(&released, &lock);
	memcpy(addresses, test_addresses, sizeof(addresses));
	pthread_mutex_unlock(&lock);

	/* glibc frees a list one node at a time, so lists can be joined. */
	for (char *one = strtok_r(addresses, " ", &rest); one; one = strtok_r(NULL, " ", &rest)) {
		CHECK(!__real_getaddrinfo(one, service, hints, end));
		end = &(*end)->ai_next;
	}
	return end == found ? EAI_NONAME : 0;
}
