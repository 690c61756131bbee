// SPDX-License-Identifier: MIT
/*
 * A file as the source of a body. The bulk of a large one goes to the sink by reference, and all else is
 * read here a piece at a time.
 */
#include <errno.h>
#include <stdatomic.h>

#include <finloop/fs.h>

#include "http/relay.h"
#include "util/macros.h"

/* A client that stalls keeps one piece in memory. It is larger only for a sink that has room for more. */
#define PIECE_SIZE (32 << 10)

/*
 * A peer on this machine refers to the file's pages until it reads them, and nothing tells when that is.
 * So a file with a check is copied if such a peer could take all of it without reading.
 */
#define MAX_COPIED (128 << 10)

/*
 * Copying such a file in one piece takes about half the CPU. But a client that stalls keeps that piece, so
 * the process has only this many at a time.
 */
#define MAX_WHOLE 128

#define HELD_BACK 512

static atomic_uint nr_whole;

static void proceed(struct file_source *file);

static void drop_piece(struct file_source *file)
{
	fin_block_put(file->loop, file->piece);
	file->piece = NULL;
}

/*
 * The end follows the last piece at once, even if the sink is full. After a large piece it waits for the
 * sink to drain, so that the piece counts in nr_whole for as long as it is in memory.
 */
static void push_piece(struct file_source *file)
{
	struct relay *relay = file->source.relay;
	int result = relay->sink->ops->write_block(relay->sink, &file->piece, file->piece_len);

	drop_piece(file);
	if (result < 0) {
		relay_fail(relay, result);
	} else if (!file->left && !file->is_whole) {
		relay_end(&file->source, &(struct fields){ 0 });
	} else {
		relay_settle(relay, result);
		proceed(file);
	}
}

/* A read that needs no check ends here too. */
void file_source_checked(struct file_source *file, int error)
{
	file->state = FILE_IDLE;
	if (!file->source.relay)
		file_source_stop(file);
	else if (error)
		relay_fail(file->source.relay, error);
	else
		push_piece(file);
}

static void was_read(void *ctx, ssize_t len)
{
	struct file_source *file = ctx;

	file->read = 0;
	if ((size_t)len != file->piece_len) {
		file_source_checked(file, len < 0 ? (int)len : -ENODATA);
		return;
	}
	file->offset += len;
	file->left -= len;
	if (file->left || !file->check || !file->source.relay) {
		file_source_checked(file, 0);
		return;
	}
	file->state = FILE_CHECKING;
	file->check(file);
}

static size_t piece_size(struct file_source *file)
{
	struct sink *sink = file->source.relay->sink;
	size_t room = sink->ops->room ? sink->ops->room(sink) : 0;

	if (file->left > PIECE_SIZE && file->left <= MAX_COPIED && nr_whole < MAX_WHOLE) {
		file->is_whole = true;
		nr_whole++;
		return file->left;
	}
	return min_size(file->left, room > PIECE_SIZE ? room : PIECE_SIZE);
}

static int read_piece(struct file_source *file)
{
	size_t len = piece_size(file);
	fin_op op;

	file->piece = fin_block_get(file->loop, len);
	if (!file->piece)
		return -ENOMEM;
	op = fin_fs_read(file->loop, file->fd, file->piece, len, file->offset, was_read, file);
	if (op < 0)
		return (int)op;
	file->read = op;
	file->piece_len = len;
	file->state = FILE_READING;
	return 0;
}

/* Returns as the sink's write_file does. */
static int pass_by_reference(struct file_source *file, struct sink *sink)
{
	size_t len = file->left - (file->check ? HELD_BACK : 0);
	int result;

	if (!sink->ops->write_file || file->left <= (file->check ? MAX_COPIED : PIECE_SIZE))
		return -EOPNOTSUPP;
	result = sink->ops->write_file(sink, file->fd, file->offset, len);
	if (result < 0)
		return result;
	file->offset += (int64_t)len;
	file->left -= len;
	return file->left ? sink->ops->flush(sink) : 0;
}

/* Push until something has to be waited for. The relay may end, and the source be released. */
static void proceed(struct file_source *file)
{
	struct relay *relay = file->source.relay;
	int result;

	if (file->is_paused || file->state != FILE_IDLE)
		return;
	result = pass_by_reference(file, relay->sink);
	if (result != -EOPNOTSUPP && result)
		relay_settle(relay, result);
	else if (!file->left)
		relay_end(&file->source, &(struct fields){ 0 });
	else
		relay_settle(relay, read_piece(file));
}

static void resume_file(struct source *source)
{
	struct file_source *file = container_of(source, struct file_source, source);

	file->is_paused = false;
	proceed(file);
}

static void pause_file(struct source *source)
{
	container_of(source, struct file_source, source)->is_paused = true;
}

static const struct source_ops file_ops = { resume_file, pause_file };

/* The members up to release have been set, and the rest are zero. */
void file_source_init(struct file_source *file)
{
	file->source.ops = &file_ops;
}

/* Call this when its relay has ended. It is released now, or when its read or its check has. */
void file_source_stop(struct file_source *file)
{
	fin_op_cancel(file->loop, file->read);
	if (file->state != FILE_IDLE)
		return;
	drop_piece(file);
	if (file->is_whole)
		nr_whole--;
	file->release(file);
}
