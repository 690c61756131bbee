/* SPDX-License-Identifier: MIT */
/* The items of a log's queue, and how records lie in those that are batches. */
#ifndef LOG_BATCH_H
#define LOG_BATCH_H

#include <stdint.h>
#include <string.h>

#include "util/list.h"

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

/* For one past the last record, this is the end of the batch. */
static inline size_t record_start(struct log_batch *batch, size_t record)
{
	return record < batch->nr_records ? *batch_offset(batch, record) : batch->len;
}

/* The capacity that a record of @len bytes takes, with its offset. */
static inline size_t record_cost(size_t len)
{
	return len + sizeof(uint16_t);
}

static inline size_t batch_room(const struct log_batch *batch)
{
	return batch->capacity - batch->len - batch->nr_records * sizeof(uint16_t);
}

/* The batch must have room for the record. */
static inline void batch_add(struct log_batch *batch, const void *data, size_t len)
{
	*batch_offset(batch, batch->nr_records++) = batch->len;
	memcpy(batch->data + batch->len, data, len);
	batch->len += len;
}

#endif
