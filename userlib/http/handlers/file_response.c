// SPDX-License-Identifier: MIT
/* The response for a file that has been found: its validators, and the check that it has not changed. */
#include <stdatomic.h>

#include <finloop/attr.h>

#include "http/handlers/files.h"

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

static const char *date_text(struct files *files, time_t when)
{
	if (when != files->date_time)
		fin_http_date_format(when, files->date);
	files->date_time = when;
	return files->date;
}

/* Work out what the heads of a file's responses say of it. */
void describe_file(struct open_file *file)
{
	time_t changed = file->status.stx_ctime.tv_sec;
	time_t date = changed < 0 ? 0 : (time_t)min_size(changed, time(NULL));
	uint64_t version = version_of(file);

	file->media = media_of(file->path);
	format_etag(file->etag, version);
	memcpy(file->date, date_text(file->files, date), sizeof(file->date));
	file->validators = (struct validators){
		.etag = file->etag,
		.modified = date,
		.is_date_ambiguous = is_date_ambiguous(file, date, version),
		.size = file->status.stx_size,
	};
}

/* The check before a large file's last bytes. */

/* It is in its exchange's memory. */
struct sending {
	struct file_owner owner;
	struct file_waiter waiter;
	struct open_file *file;
	struct file_source *source;
};

static void name_checked(void *ctx, const struct statx *status, int error)
{
	struct sending *sending = ctx;

	if (error == -ENOENT || error == -ENOTDIR)
		error = 0;
	else if (!error && is_same_inode(status, &sending->file->status))
		error = -ESTALE;
	file_source_checked(sending->source, error);
}

static void check_name(struct file_waiter *waiter)
{
	struct sending *sending = container_of(waiter, struct sending, waiter);
	const struct open_file *file = sending->file;
	const struct root *root = &file->files->root;
	fin_op op = -ENOENT;

	if (root->generation == file->generation)
		op = fin_fs_statat(file->loop, root->fd, file->path, 0, name_checked, sending);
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
	const struct statx *then = &sending->file->status;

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
	root_refresh(sending->file->files, &sending->waiter);
}

static void check_file(struct file_owner *owner, struct file_source *source)
{
	struct sending *sending = container_of(owner, struct sending, owner);
	fin_op op = fin_fs_fstat(source->loop, source->fd, check_status, sending);

	sending->source = source;
	if (op < 0)
		check_status(sending, NULL, (int)op);
}

static void release_file(struct file_owner *owner)
{
	open_file_put(container_of(owner, struct sending, owner)->file);
}

static void send_large(struct fin_exchange *exchange, struct open_file *file,
		       const struct response *response, uint64_t start)
{
	struct sending *sending = exchange_alloc(exchange, sizeof(*sending));
	bool is_sealed = file->snapshot_fd >= 0;

	if (!sending) {
		fin_exchange_reply(exchange, 503, NULL);
		return;
	}
	if (response->length == file->status.stx_size && exchange->request.method == METHOD_GET)
		snapshot_note_use(file);
	file->refs++;
	*sending = (struct sending){ .owner = { is_sealed ? NULL : check_file, release_file },
				     .file = file };
	exchange_respond_file(exchange, response, is_sealed ? file->snapshot_fd : file->fd,
			      (int64_t)start, &sending->owner);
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
	struct validators validators = file->validators;
	char part[FIN_HTTP_RANGE_MAX];
	struct field array[MAX_FIELDS];
	struct fields fields = { .at = array };
	struct response response = { .fields = &fields };
	struct fin_http_range range;

	/* Another file that answers the same URL may have the same date as a copy or the fallback. */
	if (representation->coding || representation->is_fallback)
		validators.modified = -1;
	response.status = select_response(&exchange->request, &validators, &range);
	fields_add_known(&fields, TOKEN_ETAG, file->etag);
	add_cache_fields(&fields, representation);
	if (response.status < 300 && validators.modified >= 0)
		fields_add_known(&fields, TOKEN_LAST_MODIFIED, file->date);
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
