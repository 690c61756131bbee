// SPDX-License-Identifier: MIT
/* The response for a file that has been found: its validators, and the check that it has not changed. */
#include <fcntl.h>
#include <stdatomic.h>

#include <finloop/attr.h>

#include "http/handlers/files.h"

#define ETAG_SIZE  sizeof("\"0123456789abcdef\"")
#define MAX_FIELDS 9

#define DATE_SLOTS 16384

/* Validators. */

static uint64_t mix(uint64_t hash, uint64_t number)
{
	hash = (hash ^ number) * UINT64_C(0x9e3779b97f4a7c15);
	return hash ^ hash >> 32;
}

/*
 * A deploy can set a file's time to anything, and keep its size, but it cannot set its ctime. A file that
 * was changed in the clock's present tick can change again and keep even that, so it gets a version that
 * nothing will match. Some file systems have ticks of a second.
 */
static uint64_t version_of(const struct open_file *file)
{
	const struct statx *status = &file->status;
	uint64_t version = mix(mix(status->stx_ino, 0), status->stx_size);

	version = mix(mix(version, timestamp_ns(status->stx_mtime)),
		      timestamp_ns(status->stx_ctime));
	if (status->stx_ctime.tv_sec == file->began_at.tv_sec &&
	    (!status->stx_ctime.tv_nsec || status->stx_ctime.tv_nsec == file->began_at.tv_nsec))
		return mix(version, fin_now());
	return version;
}

static void format_etag(char etag[ETAG_SIZE], uint64_t version)
{
	*etag++ = '"';
	for (int digit = 0; digit < 16; digit++, version >>= 4)
		*etag++ = "0123456789abcdef"[version & 15];
	stpcpy(etag, "\"");
}

/*
 * A date has whole seconds, so two versions of a file can share one. The process remembers which version
 * each date went out with, in the lower half of a slot. That half is 0 once there have been two.
 */
static bool is_date_ambiguous(const struct open_file *file, time_t date, uint64_t version)
{
	static _Atomic uint64_t slots[DATE_SLOTS];
	uint64_t key = mix(hash_add(file->files->name_hash, file->path), date);
	_Atomic uint64_t *slot = &slots[key % DATE_SLOTS];
	uint64_t tag = key & ~(uint64_t)UINT32_MAX, ours = tag | (uint32_t)version | 1,
		 seen = *slot;

	while (seen != ours && seen != tag) {
		uint64_t next = (seen ^ tag) >> 32 ? ours : tag;

		if (atomic_compare_exchange_weak(slot, &seen, next))
			seen = next;
	}
	return seen == tag;
}

/*
 * The date for Last-Modified, or -1 for none. A compressed copy or the fallback gets none, since another
 * file that answers the same URL may have the same date.
 */
static time_t date_of(const struct open_file *file, const struct representation *representation)
{
	time_t changed = file->status.stx_ctime.tv_sec;

	if (representation->coding || representation->is_fallback)
		return -1;
	return changed < 0 ? 0 : (time_t)min_size(changed, time(NULL));
}

static const char *date_text(struct files *files, time_t when)
{
	if (when != files->date_time)
		fin_http_date_format(when, files->date);
	files->date_time = when;
	return files->date;
}

/* The check before a large file's last bytes. */

/* It is in its exchange's memory. */
struct sending {
	struct file_waiter waiter;
	struct files *files;
	struct file_source *source;
	struct statx status;
	uint64_t generation;
	char path[];
};

static void name_checked(void *ctx, const struct statx *status, int error)
{
	struct sending *sending = ctx;

	if (error == -ENOENT || error == -ENOTDIR)
		error = 0;
	else if (!error && is_same_inode(status, &sending->status))
		error = -ESTALE;
	file_source_checked(sending->source, error);
}

static void check_name(struct file_waiter *waiter)
{
	struct sending *sending = container_of(waiter, struct sending, waiter);
	const struct root *root = &sending->files->root;
	fin_op op = -ENOENT;

	if (root->generation == sending->generation)
		op = fin_fs_statat(sending->files->loop, root->fd, sending->path, 0, name_checked,
				   sending);
	if (op < 0)
		name_checked(sending, NULL, (int)op);
}

/*
 * A write changes the mtime, but the writer can set that back, and then only the ctime shows it. So a new
 * ctime is harmless only if something else explains it: new links or rights, a rename, or a deploy.
 */
static void check_status(void *ctx, const struct statx *now, int error)
{
	struct sending *sending = ctx;
	const struct statx *then = &sending->status;

	if (!error && (now->stx_size != then->stx_size ||
		       timestamp_ns(now->stx_mtime) != timestamp_ns(then->stx_mtime)))
		error = -ESTALE;
	if (error || timestamp_ns(now->stx_ctime) == timestamp_ns(then->stx_ctime) ||
	    now->stx_nlink != then->stx_nlink || now->stx_mode != then->stx_mode ||
	    now->stx_uid != then->stx_uid || now->stx_gid != then->stx_gid) {
		file_source_checked(sending->source, error);
		return;
	}
	sending->waiter.wake = check_name;
	root_refresh(sending->files, &sending->waiter);
}

static void check_file(struct file_source *source, void *ctx)
{
	struct sending *sending = ctx;
	fin_op op = fin_fs_fstat(source->loop, source->fd, check_status, sending);

	sending->source = source;
	if (op < 0)
		check_status(sending, NULL, (int)op);
}

/* The last request that shares an open takes its descriptor, and the others get copies. */
static void send_large(struct fin_exchange *exchange, struct open_file *file,
		       const struct response *response, uint64_t start)
{
	size_t size = strlen(file->path) + 1;
	struct sending *sending = exchange_alloc(exchange, sizeof(*sending) + size);
	int fd = !sending ? -1 : file->refs > 1 ? fcntl(file->fd, F_DUPFD_CLOEXEC, 0) : file->fd;

	if (fd < 0) {
		router_report(file->files->router, "cannot send a file under %s: %s",
			      file->files->name, fin_strerror(sending ? -errno : -ENOMEM));
		fin_exchange_reply(exchange, 503, NULL);
		return;
	}
	if (fd == file->fd)
		file->fd = -1;
	sending->files = file->files;
	sending->status = file->status;
	sending->generation = file->generation;
	memcpy(sending->path, file->path, size);
	exchange_respond_file(exchange, response, fd, (int64_t)start, check_file, sending);
}

/* The response. */

/* The fallback stands for a path that may get a file, or a 404, with the next request. */
static void add_cache_fields(struct fields *fields, const struct representation *representation)
{
	if (representation->is_fallback) {
		fields_add_known(fields, TOKEN_CACHE_CONTROL, "no-cache");
		fields_add_known(fields, TOKEN_VARY, "Accept, Accept-Encoding, Sec-Fetch-Dest");
	} else if (!representation->media->is_compressed) {
		fields_add_known(fields, TOKEN_VARY, "Accept-Encoding");
	}
}

/* This ends the exchange, and drops the reference to @file. */
void respond_with_file(struct fin_exchange *exchange, struct open_file *file,
		       const struct representation *representation)
{
	char etag[ETAG_SIZE], part[FIN_HTTP_RANGE_MAX];
	uint64_t version = version_of(file);
	struct validators validators = {
		.etag = etag,
		.modified = date_of(file, representation),
		.size = file->status.stx_size,
	};
	struct field array[MAX_FIELDS];
	struct fields fields = { .at = array };
	struct response response = { .fields = &fields };
	struct fin_http_range range;

	format_etag(etag, version);
	validators.is_date_ambiguous = validators.modified >= 0 &&
				       is_date_ambiguous(file, validators.modified, version);
	response.status = select_response(&exchange->request, &validators, &range);
	fields_add_known(&fields, TOKEN_ETAG, etag);
	add_cache_fields(&fields, representation);
	if (response.status < 300 && validators.modified >= 0)
		fields_add_known(&fields, TOKEN_LAST_MODIFIED,
				 date_text(file->files, validators.modified));
	if (response.status < 300) {
		response.length = range.len;
		fields_add_known(&fields, TOKEN_CONTENT_TYPE, representation->media->type);
		fields_add_known(&fields, TOKEN_ACCEPT_RANGES, "bytes");
	}
	if (response.status < 300 && representation->coding)
		fields_add_known(&fields, TOKEN_CONTENT_ENCODING,
				 coding_names[representation->coding].name);
	if (response.status == 206 || response.status == 416)
		fields_add_known(&fields, TOKEN_CONTENT_RANGE,
				 fin_http_range_format(&range, validators.size, part));
	if (file->contents)
		exchange_respond(exchange, &response, file->contents + range.start);
	else
		send_large(exchange, file, &response, range.start);
	open_file_put(file);
}
