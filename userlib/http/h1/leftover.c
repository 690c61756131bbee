// SPDX-License-Identifier: MIT
/*
 * Input that has been read and not yet parsed. It is kept until the parser wants it, or after an
 * upgrade given back in a filter, so that the stream's next reader gets it first.
 */
#include <stdlib.h>

#include <finloop/filter.h>

#include "http/h1/h1.h"

struct leftover {
	char *data; /* This is NULL once all of it has been read. */
	size_t start;
	size_t end;
};

/*
 * Call this after parsing, to keep what is left over. The stream reads only while nothing is left
 * over, so at most one buffer is kept.
 */
int input_settle(struct fin_loop *loop, struct input *input, struct fin_stream *stream)
{
	if (!input->len && input->block) {
		input_free(loop, input);
		fin_stream_resume(stream);
	} else if (input->len && !input->block) {
		fin_stream_pause(stream);
		input->block = fin_block_get(loop, input->len);
		if (!input->block) {
			input->len = 0;
			return -ENOMEM;
		}
		input->data = memcpy(input->block, input->data, input->len);
	}
	return 0;
}

void input_free(struct fin_loop *loop, struct input *input)
{
	fin_block_put(loop, input->block);
	*input = (struct input){ 0 };
}

static ssize_t leftover_read(void *ctx, struct fin_filter *filter, void *buf, size_t len)
{
	struct leftover *leftover = ctx;

	if (!leftover->data)
		return fin_filter_read(filter, buf, len);
	if (len > leftover->end - leftover->start)
		len = leftover->end - leftover->start;
	memcpy(buf, leftover->data + leftover->start, len);
	leftover->start += len;
	if (leftover->start == leftover->end) {
		free(leftover->data);
		leftover->data = NULL;
	}
	return (ssize_t)len;
}

static ssize_t leftover_write(void *ctx, struct fin_filter *filter, const void *data, size_t len)
{
	return fin_filter_write(filter, data, len);
}

static bool leftover_has_input(void *ctx)
{
	return ((struct leftover *)ctx)->data;
}

static void leftover_close(void *ctx)
{
	free(((struct leftover *)ctx)->data);
	free(ctx);
}

static const struct fin_filter_ops leftover_ops = {
	.size = sizeof(leftover_ops),
	.read = leftover_read,
	.write = leftover_write,
	.has_input = leftover_has_input,
	.close = leftover_close,
};

/* Put the unparsed input back into the stream, which must have no write in progress. */
int input_give_back(struct input *input, struct fin_stream *stream)
{
	struct leftover *leftover;
	int err = -ENOMEM;

	if (!input->len)
		return 0;
	leftover = malloc(sizeof(*leftover));
	if (!leftover)
		return err;
	*leftover = (struct leftover){ .data = malloc(input->len), .end = input->len };
	if (leftover->data) {
		memcpy(leftover->data, input->data, input->len);
		err = fin_filter_push(stream, &leftover_ops, leftover);
	}
	if (err)
		leftover_close(leftover);
	input->len = 0;
	return err;
}
