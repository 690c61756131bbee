// SPDX-License-Identifier: MIT
/* Writing a message's body in its framing, and counting the writes that are under way. */
#include "http/message.h"
#include "util/macros.h"

/* A peer that stops reading leaves this much queued, and the piece that crossed the mark. */
#define HIGH_WATER	  (16 << 10)
#define MAX_BATCH	  (256 << 10)
#define CHUNK_FRAMING_MAX 24

/* Each queued write takes memory of its own, so it counts for more than its bytes. */
#define WRITE_OVERHEAD 256

char *put_number(char *out, uint64_t number, unsigned int base)
{
	char digits[20], *first = digits + sizeof(digits);

	do {
		*--first = "0123456789abcdef"[base == 10 ? number % 10 : number % 16];
		number = base == 10 ? number / 10 : number / 16;
	} while (number);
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

char *put_framing(char *out, uint64_t len)
{
	if (len == FIN_HTTP_UNKNOWN)
		return stpcpy(out, "Transfer-Encoding: chunked\r\n");
	return stpcpy(put_number(stpcpy(out, "Content-Length: "), len, 10), "\r\n");
}

/* Count @op as a write in flight. Its callback must be output->written. */
int output_count(struct output *output, fin_op op)
{
	output->writes += op > 0;
	return op < 0 ? (int)op : 0;
}

int output_block(struct output *output, void *block, size_t len)
{
	return output_count(output, fin_stream_write_block(output->stream, block, len,
							   output->written, output->ctx));
}

/*
 * The mark does not apply while the socket has room for all that is queued, since the next send will
 * take that. One send of many pieces costs far less than a send for each.
 */
static bool is_full(struct output *output, size_t added)
{
	size_t queued = fin_stream_queued(output->stream) + WRITE_OVERHEAD * (size_t)output->writes,
	       room;

	/* The stream's claim on room ends whenever its output has been sent. */
	if (queued < HIGH_WATER || fin_stream_queued(output->stream) <= added)
		output->spare_room = 0;
	if (queued < HIGH_WATER)
		return false;
	added += WRITE_OVERHEAD;
	if (added <= output->spare_room) {
		output->spare_room -= added;
		return false;
	}
	room = queued < MAX_BATCH ? min_size(fin_stream_room(output->stream), MAX_BATCH) : 0;
	output->spare_room = room > queued ? room - queued : 0;
	return !output->spare_room;
}

/* Returns 0, FIN_HTTP_FULL, or an error; after any but -EMSGSIZE the message cannot go on. */
int output_piece(struct output *output, const void *data, size_t len)
{
	char *block, *end;
	int err;

	if (len > output->left)
		return -EMSGSIZE;
	if (!len)
		return output->full ? FIN_HTTP_FULL : 0;
	block = end = fin_block_get(output->loop, len + (output->chunked ? CHUNK_FRAMING_MAX : 0));
	if (!block)
		return -ENOMEM;
	if (output->chunked)
		end = stpcpy(put_number(end, len, 16), "\r\n");
	end = mempcpy(end, data, len);
	if (output->chunked)
		end = stpcpy(end, "\r\n");
	err = output_block(output, block, end - block);
	if (err)
		return err;
	if (output->left != FIN_HTTP_UNKNOWN)
		output->left -= len;
	output->full = output->full || is_full(output, end - block);
	return output->full ? FIN_HTTP_FULL : 0;
}

/* Returns -ENODATA if the body is shorter than announced. */
int output_end(struct output *output)
{
	static const char last_chunk[] = "0\r\n\r\n";

	if (output->left && output->left != FIN_HTTP_UNKNOWN)
		return -ENODATA;
	output->left = 0;
	if (!output->chunked)
		return 0;
	return output_count(output, fin_stream_write(output->stream, last_chunk, strlen(last_chunk),
						     output->written, output->ctx));
}

/* Returns true once each time that a full output has drained. */
bool output_has_drained(struct output *output)
{
	if (!output->full || output->writes)
		return false;
	output->full = false;
	return true;
}
