/* SPDX-License-Identifier: MIT */
/* Where a log's records go. An output knows no loop, and one thread at a time uses it. */
#ifndef LOG_OUTPUT_H
#define LOG_OUTPUT_H

#include <sys/types.h>

#include "log/batch.h"

enum output_kind {
	OUTPUT_FILE,	 /* a regular file, or no output yet */
	OUTPUT_STREAM,	 /* a pipe, a stream socket, a terminal or another device */
	OUTPUT_DATAGRAM, /* a socket that keeps the boundaries of messages */
};

/* A record of which the output has taken only the first bytes. */
struct fragment {
	struct log_batch *batch; /* NULL if there is no such record. */
	size_t record;
	size_t written;
	off_t file_end; /* The size that a file has if this is its end, or -1 if unknown. */
	off_t own_end;	/* The byte before this is known to be the record's, or it is -1. */
};

struct output {
	int fd;
	enum output_kind kind;
	dev_t dev;
	ino_t ino;
	bool inherited; /* Others may share the open file description, and so its position. */
	bool has_other_writers;
	bool is_storage; /* It is a regular file or a block device, so a sync means something. */
	bool unsynced;
	bool name_unsynced; /* Whoever created the file may not have synced its directory. */
	bool owes_syncfs; /* Only that makes the name of an earlier file on this device durable. */
	bool has_successor; /* It is being closed, and the next output is on the same device. */
	off_t size; /* The size that the file has if nobody else wrote to it, or -1 if unknown. */
	off_t reserved; /* The file has space up to here, or cannot reserve any. */
	struct fragment fragment;
};

#define NO_OUTPUT ((struct output){ .fd = -1, .size = -1 })

static inline bool output_needs_sync(const struct output *out)
{
	return out->unsynced || out->name_unsynced || out->owes_syncfs;
}

/* These can block, so they are not for the loop's thread. */
int output_open(struct output *out, const char *path, mode_t mode);
int output_write(struct output *out, struct log_batch *batch);
int output_sync(struct output *out);
int output_close(struct output *out);

/* These do not block. */
int output_adopt(struct output *out, int fd);
void output_prepare_close(struct output *out, const struct output *next);
void output_switch(struct output *out, struct output *next);

#endif
