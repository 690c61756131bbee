/* SPDX-License-Identifier: MIT */
/* The writes to one stream, and when their source has to wait. */
#ifndef HTTP_OUTPUT_H
#define HTTP_OUTPUT_H

#include <finloop/extend.h>
#include <finloop/timer.h>

/* One socket's part of the process's budget for socket buffers: see send_budget.c. */
struct send_allowance {
	uint32_t granted; /* It is 0 while the socket has no part. */
	uint64_t settled; /* How much had been written when the socket was last found empty. */
	uint64_t seen;	  /* How much had been written at the last check. */
	struct fin_timer *timer; /* It exists while the socket has a part. */
};

struct output {
	struct fin_loop *loop;
	struct fin_stream *stream;
	fin_result_cb written; /* Called when each write ends. It must decrement writes. */
	void *ctx;
	uint64_t total; /* All the bytes that have been written. */
	uint32_t writes;
	uint32_t spare_room; /* What the socket is known to have room for, beyond the queue. */
	bool is_full;
	bool is_flushing; /* The flush has set its own limit on unsent bytes. */
	bool is_budgeted; /* The peer is a client, which may never read. */
	struct send_allowance allowance;
	fin_op delay; /* Between two looks of a flush. */
};

/* output.c */
int output_block(struct output *output, void *block, size_t len);
int output_lent(struct output *output, const void *data, size_t len);
int output_piece(struct output *output, void *block, size_t len);
int output_file(struct output *output, int fd, int64_t offset, size_t len);
int output_pipe(struct output *output, struct fin_pipe *pipe, size_t len);
int output_flush(struct output *output);
bool output_has_drained(struct output *output);

/* send_budget.c */
void send_budget_charge(struct output *output);
void send_budget_release(struct output *output);
void socket_limit_unsent(const struct fin_stream *stream, uint32_t limit);
size_t socket_undelivered(const struct fin_stream *stream);

/* memory.c */
uint64_t read_limit(const char *path);
uint64_t memory_limit(void);

#endif
