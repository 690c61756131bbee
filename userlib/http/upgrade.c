// SPDX-License-Identifier: MIT
/*
 * What the client and the server share of an upgrade: its headers, and giving back the bytes that
 * were read behind the head. Those go into a filter, so that the stream's next reader gets them first.
 */
#include <stdlib.h>

#include <finloop/filter.h>

#include "http/message.h"

struct leftover {
	char *data; /* This is NULL once all of it has been read. */
	size_t start;
	size_t end;
};

/* A name, with or without a slash and a version (RFC 9110, 7.8). */
bool is_protocol(const char *text)
{
	const char *end = text;

	while (is_token_char(*end))
		end++;
	return end > text && (!*end || (*end == '/' && is_token(end + 1)));
}

/* Whether any header with this name has @token in its list. */
bool head_has_token(const struct fin_http_head *head, const char *name, const char *token)
{
	for (const struct fin_http_header *header = head->headers; header->name; header++) {
		if (!strcasecmp(header->name, name) && fin_http_has_token(header->value, token))
			return true;
	}
	return false;
}

/* Whether a message asks for, or announces, a switch to @protocol. */
bool head_upgrades_to(const struct fin_http_head *head, const char *protocol)
{
	return head->minor_version && head_has_token(head, "Connection", "upgrade") &&
	       head_has_token(head, "Upgrade", protocol);
}

char *put_upgrade(char *out, const char *protocol)
{
	return stpcpy(stpcpy(stpcpy(out, "Connection: Upgrade\r\nUpgrade: "), protocol), "\r\n");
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
