// SPDX-License-Identifier: MIT
/*
 * The cache of open files. A path that is asked for often gets an entry, whose watch a worker sets. An
 * open that begins after that is kept, whether it has found a file or none, for as long as the watch is
 * intact. Nothing reports a write through a mapping, so it is kept for a second at most.
 *
 * No entry ever makes room for another: it goes when it is no longer asked for. So a scan, which does not
 * earn entries either, leaves the cache as it is.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include <finloop/thread.h>

#include "http/handlers/files.h"
#include "http/output.h"

/* Setting a watch costs about as much as this many requests that are not cached. */
#define MISSES_TO_WATCH 4

/* No request waits for a watch, so these bound the descriptors and the work that clients can ask for. */
#define MAX_WATCHING	  8
#define WATCHES_PER_SWEEP 512

/* An entry saves nothing unless it is used this often while its file is kept. */
#define USES_TO_STAY 2

/* The process's limits for all its caches, and their largest shares of its memory and descriptors. */
#define MAX_BYTES	 (64 << 20)
#define MEMORY_SHARE	 64
#define MAX_DESCRIPTORS	 1024
#define DESCRIPTOR_SHARE 32

/* What an entry takes besides its path and its contents, with its watch in the kernel. */
#define ENTRY_BYTES 2048

struct cache_entry {
	struct hash_node node;
	struct files *files;
	struct open_file *file;	  /* It may still be opening. May be NULL. */
	struct path_watch *watch; /* It is the worker's while root_fd is open. */
	uint64_t generation;	  /* That of the root beneath which it is watched. */
	unsigned int uses;	  /* Since the last sweep. */
	unsigned int misses;	  /* Since its watch was found broken. */
	int root_fd;		  /* The worker's copy of the root, or -1. */
	char path[];
};

static atomic_size_t bytes_used, descriptors_used;
static size_t max_bytes;

static void find_limit(void)
{
	max_bytes = min_size(memory_limit() / MEMORY_SHARE, MAX_BYTES);
}

/* Returns false, and takes nothing, if either is more than the process's caches have left. */
bool cache_charge(struct cache_charge *charge, size_t bytes, bool has_descriptor)
{
	const struct cache_charge more = { bytes, has_descriptor };
	bool fits = atomic_fetch_add(&bytes_used, bytes) + bytes <= max_bytes;

	if (has_descriptor)
		fits &= ++descriptors_used <=
			min_size(getdtablesize() / DESCRIPTOR_SHARE, MAX_DESCRIPTORS);
	if (!fits) {
		cache_uncharge(more);
		return false;
	}
	charge->bytes += more.bytes;
	charge->descriptors += more.descriptors;
	return true;
}

bool cache_is_half_empty(void)
{
	return bytes_used < max_bytes / 2;
}

void cache_uncharge(struct cache_charge charge)
{
	if (charge.bytes)
		bytes_used -= charge.bytes;
	if (charge.descriptors)
		descriptors_used -= charge.descriptors;
}

/* Entries. */

static size_t entry_bytes(const char *path)
{
	return ENTRY_BYTES + 2 * strlen(path);
}

/* The caller has seen to its watch. */
static void entry_free(struct cache_entry *entry)
{
	hash_table_remove(&entry->files->cache.entries, &entry->node);
	cache_uncharge((struct cache_charge){ .bytes = entry_bytes(entry->path) });
	open_file_uncache(entry->file);
	free(entry);
}

static struct cache_entry *entry_new(struct files *files, const char *path, uint64_t hash)
{
	struct cache_charge charge = { 0 };
	struct cache_entry *entry;

	if (!cache_charge(&charge, entry_bytes(path), false))
		return NULL;
	entry = calloc(1, sizeof(*entry) + strlen(path) + 1);
	if (!entry || hash_table_add(&files->cache.entries, &entry->node, hash)) {
		cache_uncharge(charge);
		free(entry);
		return NULL;
	}
	entry->files = files;
	entry->uses = USES_TO_STAY;
	entry->root_fd = -1;
	stpcpy(entry->path, path);
	return entry;
}

static struct cache_entry *entry_find(const struct file_cache *cache, const char *path,
				      uint64_t hash)
{
	struct hash_node *node;

	hash_for_each_possible(&cache->entries, node, hash) {
		struct cache_entry *entry = container_of(node, struct cache_entry, node);

		if (node->hash == hash && !strcmp(entry->path, path))
			return entry;
	}
	return NULL;
}

/* The new watch comes first, so that the kernel keeps those that the two have in common. */
static ssize_t set_watch(void *ctx)
{
	struct cache_entry *entry = ctx;
	struct path_watch *old = entry->watch;

	entry->watch = path_watch_new(&entry->files->watcher, entry->root_fd, entry->path);
	path_watch_free(old);
	return 0;
}

static void watch_was_set(void *ctx, ssize_t result)
{
	struct cache_entry *entry = ctx;
	struct router *router = entry->files->router;

	close_file(router->loop, entry->root_fd);
	entry->root_fd = -1;
	entry->files->cache.nr_watching--;
	if (result < 0) {
		path_watch_free(entry->watch);
		entry->watch = NULL;
	}
	/* A path that cannot be watched is tried again only after a sweep. */
	entry->misses = entry->watch ? 0 : MISSES_TO_WATCH;
	router_put(router);
}

static bool may_begin_watch(const struct file_cache *cache)
{
	return cache->nr_watching < MAX_WATCHING && cache->nr_begun < WATCHES_PER_SWEEP;
}

static void begin_watch(struct cache_entry *entry)
{
	struct files *files = entry->files;
	fin_op op;

	entry->root_fd = fcntl(files->root.fd, F_DUPFD_CLOEXEC, 0);
	if (entry->root_fd < 0)
		return;
	entry->generation = files->root.generation;
	files->cache.nr_watching++;
	files->cache.nr_begun++;
	files->router->refs++;
	op = fin_work(files->loop, set_watch, watch_was_set, entry);
	if (op < 0)
		watch_was_set(entry, op);
}

/* The sweep. */

/* A worker does this, since there may be thousands. */
static ssize_t free_watches(void *watches)
{
	while (!list_empty(watches))
		path_watch_free(container_of(list_pop(watches), struct path_watch, link));
	return 0;
}

static void watches_were_freed(void *watches, ssize_t result)
{
	free_watches(watches);
	free(watches);
}

static void sweep_entry(struct hash_node *node, void *watches)
{
	struct cache_entry *entry = container_of(node, struct cache_entry, node);
	bool stays = entry->uses >= USES_TO_STAY || entry->root_fd >= 0;

	entry->uses = entry->misses = 0;
	if (entry->file && fin_loop_now(entry->files->loop) >= entry->file->expires_ns)
		open_file_uncache(entry->file);
	if (stays)
		return;
	if (entry->watch)
		list_append(watches, &entry->watch->link);
	entry_free(entry);
}

static void sweep(void *ctx)
{
	struct files *files = ctx;
	struct file_cache *cache = &files->cache;
	struct list *watches = malloc(sizeof(*watches));

	if (!watches)
		return;
	list_init(watches);
	hash_table_for_each(&cache->entries, sweep_entry, watches);
	if (list_empty(watches) ||
	    fin_work(files->loop, free_watches, watches_were_freed, watches) < 0)
		watches_were_freed(watches, 0);
	memset(cache->misses, 0, sizeof(cache->misses));
	cache->nr_begun = 0;
	if (!cache->entries.count)
		fin_timer_stop(cache->sweep);
}

/* Requests. */

/* Count a request for a path that has no entry. Returns whether that has earned one. */
static bool count_miss(struct file_cache *cache, uint64_t hash)
{
	struct recent_miss *miss = &cache->misses[hash_index(hash, RECENT_MISSES)];
	uint8_t tag = hash >> 56;

	if (fin_timer_due(cache->sweep) == FIN_NEVER)
		fin_timer_start(cache->sweep, KEPT_NS, KEPT_NS);
	if (miss->tag != tag)
		*miss = (struct recent_miss){ .tag = tag };
	miss->count += miss->count < MISSES_TO_WATCH;
	return miss->count == MISSES_TO_WATCH && may_begin_watch(cache);
}

/*
 * Returns where an open of @path is kept, or NULL if it cannot be. That place is empty, or has a reference
 * to one that no change has touched. The caller has had root_refresh() since its request arrived.
 */
struct open_file **cache_place_of(struct files *files, const char *path, uint64_t hash)
{
	struct cache_entry *entry;

	if (!files->cache.sweep || files->root.fd < 0)
		return NULL;
	entry = entry_find(&files->cache, path, hash);
	if (!entry) {
		entry = count_miss(&files->cache, hash) ? entry_new(files, path, hash) : NULL;
		if (entry)
			begin_watch(entry);
		return NULL;
	}
	entry->uses++;
	if (entry->root_fd >= 0)
		return NULL;
	if (entry->generation == files->root.generation && path_watch_is_intact(entry->watch))
		return &entry->file;
	open_file_uncache(entry->file);
	if (may_begin_watch(&files->cache) && ++entry->misses == MISSES_TO_WATCH)
		begin_watch(entry);
	return NULL;
}

/* The route. */

int cache_open(struct files *files)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int err;

	if (!files->watcher.changes)
		return 0;
	pthread_once(&once, find_limit);
	err = fin_timer_new(files->loop, &files->cache.sweep, sweep, files);
	if (!err)
		fin_unref(files->cache.sweep);
	return err;
}

static void stop_entry(struct hash_node *node, void *unused)
{
	struct cache_entry *entry = container_of(node, struct cache_entry, node);

	open_file_uncache(entry->file);
	entry->uses = 0;
}

/* A last sweep takes all the entries but those that a worker has. */
void cache_stop(struct files *files)
{
	struct file_cache *cache = &files->cache;

	if (!cache->sweep)
		return;
	hash_table_for_each(&cache->entries, stop_entry, NULL);
	sweep(files);
	fin_close(cache->sweep);
	cache->sweep = NULL;
}

static void free_entry(struct hash_node *node, void *unused)
{
	struct cache_entry *entry = container_of(node, struct cache_entry, node);

	path_watch_free(entry->watch);
	entry_free(entry);
}

/* It has been stopped, and no worker has an entry. */
void cache_free(struct file_cache *cache)
{
	hash_table_for_each(&cache->entries, free_entry, NULL);
	hash_table_free(&cache->entries);
}
