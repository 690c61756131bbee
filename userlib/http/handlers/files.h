/* SPDX-License-Identifier: MIT */
/*
 * The internals of the handler for files.
 *
 *   files.c           which file answers a request
 *   file_response.c   the response, and the check that its file has not changed
 *   open_file.c       opening a file beneath the root, once for all that want it
 *   file_cache.c      keeping what has been opened, until changes.c tells of a change
 *   snapshot.c        a copy of such a file that cannot change
 *   root.c            following a deploy
 *   private_files.c   what is never served
 */
#ifndef HTTP_HANDLERS_FILES_H
#define HTTP_HANDLERS_FILES_H

#include <limits.h>
#include <sys/stat.h>

#include "http/handlers/changes.h"
#include "http/handlers/path.h"
#include "http/handlers/router.h"

#define JOINABLE      64
#define RECENT_MISSES 16384

/* How long the result of an open is used again, if no change is reported. */
#define KEPT_NS FIN_SEC(1)

#define ETAG_SIZE sizeof("\"0123456789abcdef\"")

/* Something that waits for the root, or for a file. */
struct file_waiter {
	struct file_waiter *next;
	void (*wake)(struct file_waiter *waiter);
};

struct root {
	char *path;
	int fd; /* The descriptor, or the error from opening the directory. */
	struct statx status;
	uint64_t generation;	  /* It changes whenever the path is found to lead elsewhere. */
	uint64_t expires_ns;	  /* Until then fd is right if the watch is intact. */
	struct path_watch *watch; /* It is a worker's while is_being_watched. May be NULL. */
	uint64_t next_watch_ns;	  /* After a failure to watch, when to try again. */
	bool is_being_watched;
	bool is_looking;
	int opening;		     /* The descriptor that is about to replace fd. */
	struct file_waiter *waiting; /* These wait for the look that is in flight, */
	struct file_waiter *later;   /* and these for the next. */
};

struct file_cache {
	struct hash_table entries;
	struct fin_timer *sweep;  /* It is NULL if there is no cache, or the router has closed. */
	unsigned int nr_watching; /* The watches that workers are setting. */
	unsigned int nr_begun;	  /* Those that have been begun since the last sweep. */
	/* Requests since the last sweep for paths that have no entry, by their hashes. */
	struct recent_miss {
		uint8_t tag;
		uint8_t count;
	} misses[RECENT_MISSES];
};

/* What something has taken from the limits of the process's caches. */
struct cache_charge {
	size_t bytes;
	size_t descriptors;
};

/* One route to a directory. */
struct files {
	struct router *router;
	struct fin_loop *loop;
	char *name; /* The root as it was given, for messages. */
	uint64_t name_hash;
	char *fallback;
	bool serves_hidden;
	struct root root;
	struct watcher watcher;
	/* The opens that have begun since the loop last polled, by a hash of their paths. */
	struct open_file *joinable[JOINABLE];
	struct fin_hook *before_poll; /* It is NULL once the router has closed. */

	struct fin_http_private_files *private_files;
	uint64_t private_due_ns; /* When its paths have to be looked up again. */
	time_t private_time;	 /* When they last were. */

	time_t date_time; /* The files of a site tend to share their time, and formatting it is not cheap. */
	char date[FIN_HTTP_DATE_MAX];

	struct file_cache cache;
};

/* The properties of a file that conditional requests are compared with. */
struct validators {
	const char *etag;
	time_t modified;	/* It is -1 if there is no date. */
	bool is_date_ambiguous; /* Other contents have been sent with the same date. */
	uint64_t size;
};

/* The outcome of opening one path. All that asked for it in one iteration share it, and the cache may. */
struct open_file {
	struct files *files; /* It may be gone once the last of the exchanges has been ended. */
	struct fin_loop *loop;
	struct file_waiter *waiters;
	unsigned int refs;
	bool is_done;
	int error;
	uint64_t hash;		  /* That of its path. */
	struct open_file **place; /* Where the cache has a reference to it, or NULL. */
	uint64_t expires_ns;
	struct cache_charge charge;
	uint64_t generation;	  /* That of the root beneath which it was opened. */
	struct timespec began_at; /* By the clock that gives files their times. */
	struct statx status;
	char *contents;	 /* Those of a small file, or NULL. */
	int fd;		 /* That of a large one, or -1. */
	int snapshot_fd; /* That of a sealed copy of it, or -1. */
	unsigned int uses;

	/* What its responses' heads say of it. */
	const struct media *media;
	struct validators validators;
	char etag[ETAG_SIZE];
	char date[FIN_HTTP_DATE_MAX];

	char path[];
};

enum coding {
	CODING_NONE,
	CODING_BROTLI,
	CODING_ZSTD,
	CODING_GZIP,
	NR_CODINGS,
};

struct coding_names {
	const char *name;
	const char *suffix;
};

struct media {
	char extension[12];
	bool is_compressed; /* Nobody keeps a smaller copy beside such a file. */
	const char *type;
};

/* What the response says of the file that is sent, which may be a compressed copy or the fallback. */
struct representation {
	const struct media *media;
	enum coding coding;
	bool is_fallback;
};

/* file_response.c */
void describe_file(struct open_file *file);
void respond_with_file(struct fin_exchange *exchange, struct open_file *file,
		       const struct representation *representation);

/* open_file.c */
int open_file(struct files *files, const char *path, struct file_waiter *waiter,
	      struct open_file **result);
void open_file_put(struct open_file *file);
void open_file_uncache(struct open_file *file);
bool open_file_was_written(const struct open_file *file);
void open_files_close_to_joiners(void *files);

/* file_cache.c */
int cache_open(struct files *files);
struct open_file **cache_place_of(struct files *files, const char *path, uint64_t hash);
bool cache_charge(struct cache_charge *charge, size_t bytes, bool has_descriptor);
bool cache_is_half_empty(void);
void cache_uncharge(struct cache_charge charge);
void cache_stop(struct files *files);
void cache_free(struct file_cache *cache);

/* snapshot.c */
void snapshot_note_use(struct open_file *file);

/* root.c */
int root_open(struct root *root, const char *name);
void root_refresh(struct files *files, struct file_waiter *waiter);
void root_close(struct files *files);

/* private_files.c */
struct fin_http_private_files *private_files_hold(struct fin_http_private_files *files);
bool private_files_still_allow(const struct open_file *file);
void private_files_check(struct open_file *file, void (*done)(struct open_file *file, int error));

/* conditional.c */
int select_response(const struct message *request, const struct validators *file,
		    struct fin_http_range *range);

/* negotiation.c */
extern const struct coding_names coding_names[NR_CODINGS];
void rank_codings(const struct fields *request, uint8_t order[NR_CODINGS]);
bool is_navigation(const struct fields *request, const char *path);

/* media_type.c */
const struct media *media_of(const char *path);
bool media_is_known(const struct media *media);

static inline bool is_same_inode(const struct statx *a, const struct statx *b)
{
	return a->stx_ino == b->stx_ino && a->stx_dev_major == b->stx_dev_major &&
	       a->stx_dev_minor == b->stx_dev_minor;
}

static inline int64_t timestamp_ns(struct statx_timestamp time)
{
	return (int64_t)(FIN_SEC(time.tv_sec) + time.tv_nsec);
}

#endif
