// SPDX-License-Identifier: GPL-2.0
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "framing.h"

#define MAX_RECORD 200

struct framing {
	bool greeted, heard, ended;
	uint8_t input[4096]; /* read ahead, so the stream cannot tell what we hold */
	size_t len;
};

int framings_open;

static int fill(struct framing *framing, struct fin_filter *filter)
{
	ssize_t len = fin_filter_read(filter, framing->input + framing->len,
				      sizeof(framing->input) - framing->len);

	if (len <= 0)
		return len ?: -EPROTO;
	framing->len += len;
	return 0;
}

static void consume(struct framing *framing, size_t len)
{
	framing->len -= len;
	memmove(framing->input, framing->input + len, framing->len);
}

static int send_all(struct fin_filter *filter, const uint8_t *data, size_t len)
{
	while (len) {
		ssize_t taken = fin_filter_write(filter, data, len);

		if (taken < 0)
			return taken;
		data += taken;
		len -= taken;
	}
	return 0;
}

static int shake_hands(struct framing *framing, struct fin_filter *filter)
{
	int err = framing->greeted ? 0 : send_all(filter, (const uint8_t *)"H", 1);

	framing->greeted = !err;
	if (err || framing->heard)
		return err;
	err = fill(framing, filter);
	if (err || framing->input[0] != 'H')
		return err ?: -EPROTO;
	consume(framing, 1);
	framing->heard = true;
	return 0;
}

static ssize_t framing_read(void *ctx, struct fin_filter *filter, void *buf, size_t size)
{
	struct framing *framing = ctx;
	int err = shake_hands(framing, filter);

	while (!err && !framing->ended) {
		size_t len = framing->input[0];

		if (framing->len && len == FRAMING_TICKET) {
			consume(framing, 1);
		} else if (framing->len <= len) {
			err = fill(framing, filter);
		} else {
			CHECK(len <= size);
			for (size_t i = 0; i < len; i++)
				((uint8_t *)buf)[i] = ~framing->input[1 + i];
			consume(framing, 1 + len);
			framing->ended = !len;
			return len;
		}
	}
	return err;
}

static ssize_t framing_write(void *ctx, struct fin_filter *filter, const void *data, size_t len)
{
	uint8_t record[1 + MAX_RECORD] = { len < MAX_RECORD ? len : MAX_RECORD };
	int err = shake_hands(ctx, filter);

	if (err || !len)
		return err;
	for (size_t i = 0; i < record[0]; i++)
		record[1 + i] = ~((const uint8_t *)data)[i];
	return send_all(filter, record, 1 + record[0]) ?: record[0];
}

static int framing_shutdown(void *ctx, struct fin_filter *filter)
{
	return shake_hands(ctx, filter) ?: send_all(filter, (const uint8_t *)"", 1);
}

static bool framing_has_input(void *ctx)
{
	return ((struct framing *)ctx)->len;
}

static void framing_close(void *ctx)
{
	framings_open--;
	free(ctx);
}

int framing_push(struct fin_stream *stream)
{
	struct framing *framing = calloc(1, sizeof(*framing));
	int err = -ENOMEM;

	if (framing)
		err = fin_filter_push(stream,
				      FIN_OPTS(fin_filter_ops, .read = framing_read,
					       .write = framing_write, .shutdown = framing_shutdown,
					       .has_input = framing_has_input,
					       .close = framing_close),
				      framing);
	if (err)
		free(framing);
	else
		framings_open++;
	return err;
}
