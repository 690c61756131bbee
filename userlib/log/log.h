/* SPDX-License-Identifier: MIT */
/* The parts of a log: batches of records, the output that they go to, and its thread. */
#ifndef FS_LOG_H
#define FS_LOG_H

#include <semaphore.h>
#include <sys/types.h>

#include "loop/loop.h"

enum log_item_kind {
	LOG_BATCH,
	LOG_OPEN,
	LOG_FLUSH,
	LOG_DURABLE_FLUSH,
	LOG_SYNC,
};

struct log_item {
	struct list link;
	enum log_item_kind kind;
};

/*
 * Records fill the data from its start, and their offsets fill it from its end. Only a batch with
 * a single record is larger than 64 KiB, so an offset fits in 16 bits.
 */
struct log_batch {
	struct log_item item;
	bool is_text; /* Every record of the log, up to this batch's last, ends in a newline. */
	size_t nr_records;
	size_t nr_written; /* This many are whole in the output. */
	size_t len;
	size_t capacity; /* This is even, which keeps the offsets aligned. */
	char data[];
};

static inline uint16_t *batch_offset(struct log_batch *batch, size_t record)
{
	return (uint16_t *)(batch->data + batch->capacity) - 1 - record;
}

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

/* A thread that runs one log's calls, one at a time. */
struct log_thread {
	pthread_t id;
	sem_t has_job;
	int (*job)(struct io *io); /* NULL tells the thread to exit. */
	struct io *io;
	int result;
	bool done; /* Atomic. The thread sets it after the result, and the loop reads it before. */
	bool started;
	int event_fd;
	uint64_t event_count;
};

/* log_output.c. All but the first can block, so they are not for the loop's thread. */
int output_adopt(struct output *out, int fd);
int output_open(struct output *out, const char *path, mode_t mode);
int output_sync(struct output *out);
int output_close(struct output *out);

/* log_write.c. These can block too. */
int output_write(struct output *out, struct log_batch *batch);
int output_mend(struct output *out);

/* log_thread.c */
int log_thread_start(struct log_thread *thread);
void log_thread_run(struct log_thread *thread, struct io *io, int (*job)(struct io *io),
		    void (*done)(struct task *task));
bool log_thread_result(struct log_thread *thread, int *result);
void log_thread_stop(struct log_thread *thread, struct fin_loop *loop);

#endif
