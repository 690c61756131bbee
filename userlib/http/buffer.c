// SPDX-License-Identifier: MIT
/* Building text: buffers that grow, numbers and escapes. */
#include "http/message.h"

#define FIRST_CAPACITY 2048

int buffer_grow(struct fin_loop *loop, struct buffer *buffer, size_t more)
{
	size_t capacity = buffer->capacity ?: FIRST_CAPACITY;
	char *data;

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
	int err = buffer_reserve(loop, buffer, len);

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

char *put_number(char *out, uint64_t number, unsigned int base)
{
	char digits[20], *first = digits + sizeof(digits);

	for (; base == 16 && number > 15; number /= 16)
		*--first = "0123456789abcdef"[number % 16];
	for (; base == 10 && number > 9; number /= 10)
		*--first = (char)('0' + number % 10);
	*--first = "0123456789abcdef"[number];
	return mempcpy(out, first, digits + sizeof(digits) - first);
}

/* Percent-encode one byte. */
char *put_escape(char *out, unsigned char byte)
{
	*out++ = '%';
	*out++ = "0123456789ABCDEF"[byte / 16];
	*out++ = "0123456789ABCDEF"[byte % 16];
	return out;
}

/* Write a request's target, with spaces and bytes beyond ASCII encoded. It takes up to 3 * @len + 1 bytes. */
char *put_target(char *out, const char *target, size_t len)
{
	if (!len || target[0] == '?')
		*out++ = '/';
	for (size_t i = 0; i < len; i++) {
		unsigned char c = target[i];

		if (c > ' ' && c < 0x80)
			*out++ = (char)c;
		else
			out = put_escape(out, c);
	}
	return out;
}
