// SPDX-License-Identifier: MIT
/* Buffers that grow, and copies of input that cannot be parsed yet. */
#include "http/message.h"

#define FIRST_CAPACITY 1024

int buffer_reserve(struct fin_loop *loop, struct buffer *buffer, size_t more)
{
	size_t capacity = buffer->capacity ?: FIRST_CAPACITY;
	char *data;

	if (more < buffer->capacity - buffer->len)
		return 0;
	while (more >= capacity - buffer->len)
		capacity *= 2;
	data = fin_block_get(loop, capacity);
	if (!data)
		return -ENOMEM;
	if (buffer->len)
		memcpy(data, buffer->data, buffer->len);
	fin_block_put(loop, buffer->data);
	buffer->data = data;
	buffer->capacity = capacity;
	return 0;
}

int buffer_append(struct fin_loop *loop, struct buffer *buffer, const void *data, size_t len)
{
	int err = len < buffer->capacity - buffer->len ? 0 : buffer_reserve(loop, buffer, len);

	if (err)
		return err;
	memcpy(buffer->data + buffer->len, data, len);
	buffer->len += len;
	return 0;
}

const char *buffer_string(struct buffer *buffer)
{
	if (!buffer->data)
		return "";
	buffer->data[buffer->len] = '\0';
	return buffer->data;
}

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
