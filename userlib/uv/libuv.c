// SPDX-License-Identifier: MIT
/*
 * Finding libuv. This happens at the first call, so the library is inert in a process that has none.
 *
 * Usually libuv is next in the global scope, and every caller would have reached it. But a module
 * that dlopen() loaded can have a libuv that only it sees, and another module a different one.
 */
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "uv/libuv.h"

/* The major and minor versions whose structs and behaviour have been checked. */
#define OLDEST_KNOWN 0x012c /* 1.44 */
#define NEWEST_KNOWN 0x0134 /* 1.52 */

#define NR_CALL_SITES	 61
#define EXIT_LINK_FAILED 127

static struct libuv *_Atomic global;

/* The libuvs that have been found, which are never freed. Entries are added by compare-and-swap. */
static struct libuv *_Atomic all;

static _Thread_local struct call_site {
	const void *address;
	struct libuv *libuv;
} call_sites[NR_CALL_SITES];

static __attribute__((noreturn)) void give_up(const char *reason)
{
	fprintf(stderr, "%s: libfinloop-uv: %s\n", program_invocation_name, reason);
	_exit(EXIT_LINK_FAILED);
}

static struct libuv *libuv_new(void *handle)
{
	struct libuv *uv = calloc(1, sizeof(*uv));
	unsigned int version;

	if (!uv)
		give_up("out of memory");
#define LOOK_UP(name) uv->name = dlsym(handle, "uv_" #name);
	LIBUV_FUNCTIONS(LOOK_UP)
#undef LOOK_UP
	uv->malloc = malloc;
	uv->free = free;
	version = uv->version ? uv->version() : 0;
	uv->is_known = version >> 8 >= OLDEST_KNOWN && version >> 8 <= NEWEST_KNOWN;
	if (version && !uv->is_known)
		count_unknown_version(version);
	return uv;
}

/*
 * The libuv that a lookup in @handle finds, or NULL. A copy that is linked into a module may lack
 * uv_version(), which has a file to itself in libuv's archive. Every copy has uv_unref().
 */
static struct libuv *libuv_in(void *handle)
{
	void *unref = handle ? dlsym(handle, "uv_unref") : NULL;
	void *version = unref ? dlsym(handle, "uv_version") : NULL;
	struct libuv *first = all;

	while (unref) {
		struct libuv *uv = first;

		while (uv && ((void *)uv->unref != unref || (void *)uv->version != version))
			uv = uv->next;
		if (uv)
			return uv;
		uv = libuv_new(handle);
		uv->next = first;
		if (atomic_compare_exchange_strong(&all, &first, uv))
			return uv;
		free(uv);
	}
	return NULL;
}

/* The handle is never closed, so what has been remembered of the module stays true. */
static void *loaded_module(const char *name)
{
	return dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
}

/* After a tail call @caller is in some other module, and the usual library is the best guess. */
static struct libuv *find_private(const void *caller)
{
	Dl_info info;
	struct libuv *uv = dladdr(caller, &info) ? libuv_in(loaded_module(info.dli_fname)) : NULL;

	uv = uv ?: libuv_in(loaded_module("libuv.so.1")) ?: all;
	if (!uv)
		give_up("a function of libuv was called, and no libuv is loaded");
	return uv;
}

struct libuv *libuv_for(const void *caller)
{
	struct libuv *uv = global;
	struct call_site *site;

	if (uv)
		return uv;
	site = &call_sites[(uintptr_t)caller % NR_CALL_SITES];
	if (site->address == caller)
		return site->libuv;
	uv = libuv_in(RTLD_NEXT);
	if (uv) {
		global = uv;
		return uv;
	}
	*site = (struct call_site){ caller, find_private(caller) };
	return site->libuv;
}

int uv_replace_allocator(uv_malloc_func malloc_func, uv_realloc_func realloc_func,
			 uv_calloc_func calloc_func, uv_free_func free_func)
{
	struct libuv *uv = CALLERS_LIBUV();
	int err = uv->replace_allocator(malloc_func, realloc_func, calloc_func, free_func);

	if (!err) {
		uv->malloc = malloc_func;
		uv->free = free_func;
	}
	return err;
}
