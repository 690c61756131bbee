// SPDX-License-Identifier: GPL-2.0
/*
 * An HTTP/2 session, as a server and as a client. Any head that it accepts means the same in HTTP/1.1.
 *
 * The first byte chooses the side, and how the input is split. Then comes a head, as "name=value;" for each
 * field, so that a mutation need not keep any length right. What follows a "!" is raw frames.
 */
#include <sys/socket.h>

#include <finloop/loop.h>

#include "fuzz.h"
#include "http/h1/h1.h"
#include "http/h2/h2.h"

#define AS_CLIENT 0x1
#define IN_PIECES 0x2
#define ENDS	  0x4 /* The head ends its stream. */

#define MOST_HEADERS 16
#define MOST_BYTES   4096

static const struct head_limits limits = { .target = 100, .bytes = 400, .headers = MOST_HEADERS };

struct fuzzed_stream {
	struct h2_stream h2;
	struct message message;
	bool has_head;
	uint64_t received;
};

static struct h2_session session;
static struct output output;

static void check_fields(const struct fields *fields)
{
	for_each_field(field, fields)
	{
		assert(field->name_len == strlen(field->name) &&
		       field->value_len == strlen(field->value));
		assert(is_token(field->name, field->name_len) &&
		       is_field_text(field->value, field->value_len));
		assert(field->token != TOKEN_CONNECTION && field->token != TOKEN_UPGRADE &&
		       field->token != TOKEN_TRANSFER_ENCODING);
	}
}

static void compare_heads(const struct message *ours, const struct message *theirs)
{
	const struct fin_http_head *a = &ours->head, *b = &theirs->head;

	assert(!strcmp(a->method, b->method) && !strcmp(a->target, b->target) &&
	       !strcasecmp(a->host, b->host) && a->status == b->status);
	assert(a->status || ours->has_body == theirs->has_body);
	assert(ours->expects_continue == theirs->expects_continue);
	assert(a->length == b->length || !fields_have(&ours->headers.fields, TOKEN_CONTENT_LENGTH));
	assert(!a->headers[a->nr_headers].name);
	for (size_t i = 0; i < a->nr_headers; i++)
		assert(!strcmp(a->headers[i].name, b->headers[i].name) &&
		       !strcmp(a->headers[i].value, b->headers[i].value));
}

static void check_head(const struct message *message)
{
	static const struct head_limits wide = { MOST_BYTES, MOST_BYTES, 2 * MOST_HEADERS };
	const struct fin_http_head *head = &message->head;
	bool is_chunked = message->has_body && head->length == FIN_HTTP_UNKNOWN;
	struct message parsed = { 0 };
	char text[MOST_BYTES], *end;
	struct parser parser;
	struct input input;

	check_fields(&message->headers.fields);
	if (head->status)
		end = put_status_line(text, &(struct response){ .status = head->status });
	else
		end = stpcpy(stpcpy(stpcpy(stpcpy(text, head->method), " "), head->target),
			     " HTTP/1.1\r\n");
	end = put_fields(end, &message->headers.fields);
	if (is_chunked)
		end = put_framing(end, FIN_HTTP_UNKNOWN);
	end = stpcpy(end, "\r\n");
	input = (struct input){ .data = text, .len = end - text };
	parser_init(&parser, output.loop, head->status, &wide, &parsed);
	assert(parser_next(&parser, &input) == PARSED_HEAD && !input.len);
	assert(parsed.head.nr_headers == head->nr_headers + is_chunked);
	compare_heads(message, &parsed);
	message_free(output.loop, &parsed);
}

static void close_stream(struct fuzzed_stream *stream)
{
	h2_stream_close(&stream->h2, NGHTTP2_CANCEL);
	message_free(output.loop, &stream->message);
	free(stream);
}

static int take_head(struct fuzzed_stream *stream)
{
	struct message *message = &stream->message;
	int refusal, err;

	message_free(output.loop, message);
	*message = (struct message){ 0 };
	err = session.ops->accept ? h2_take_request(&stream->h2, message, &refusal) :
				    h2_take_response(&stream->h2, message, false);
	if (err)
		return err;
	check_head(message);
	stream->has_head = session.ops->accept || message->head.status >= 200;
	if (!session.ops->accept)
		return 0;
	return h2_put_response(
		&stream->h2,
		&(struct response){ 200, NULL, &(struct fields){ 0 }, FIN_HTTP_UNKNOWN }, true);
}

/* Each side sends back the body and the trailers that it gets. */
static int echo_body(struct fuzzed_stream *stream)
{
	struct message *message = &stream->message;
	struct h2_stream *h2 = &stream->h2;
	struct chunk *chunk;

	while ((chunk = h2_read(h2))) {
		stream->received += chunk->end;
		h2_write(h2, chunk->data, chunk->end);
		chunk_free(output.loop, chunk);
	}
	assert(stream->received <= message->head.length);
	if (!h2->has_input_ended || h2->output_state != H2_OUTPUT_OPEN)
		return 0;
	assert(!message->has_body || message->head.length == FIN_HTTP_UNKNOWN ||
	       stream->received == message->head.length);
	assert(message->has_body || !stream->received);
	if (h2->nr_sections && h2_take_trailers(h2, message))
		return -EMSGSIZE;
	assert(!h2->nr_sections);
	check_fields(&message->trailers.fields);
	return h2_end(h2, &message->trailers.fields);
}

static void advance(struct h2_stream *h2)
{
	struct fuzzed_stream *stream = container_of(h2, struct fuzzed_stream, h2);
	int err = 0;

	while (!err && !stream->has_head && h2->nr_sections)
		err = take_head(stream);
	if (err || (stream->has_head && echo_body(stream)) || h2->is_closed)
		close_stream(stream);
}

static struct h2_stream *accept_stream(struct h2_session *unused)
{
	struct fuzzed_stream *stream = calloc(1, sizeof(*stream));

	return &stream->h2;
}

static void settle(struct h2_session *unused)
{
}

static void written(void *ctx, ssize_t result)
{
	output.writes--;
	h2_written(&session);
}

static void discard(void *ctx, const void *data, ssize_t len)
{
}

static void open_output(void)
{
	struct fin_stream *peer;
	int fds[2];

	output = (struct output){ .loop = the_loop(), .written = written };
	if (socketpair(AF_UNIX, SOCK_STREAM, 0, fds) ||
	    fin_stream_adopt(output.loop, &output.stream, fds[0]) ||
	    fin_stream_adopt(output.loop, &peer, fds[1]) || fin_stream_read(peer, discard, NULL))
		abort();
}

static void open_session(bool is_client)
{
	static const struct h2_ops server = { accept_stream, advance, settle };
	static const struct h2_ops client = { NULL, advance, settle };
	static const uint8_t settings[9] = { [3] = NGHTTP2_SETTINGS };
	const struct request request = { .method = "POST",
					 .target = "",
					 .fields = &(struct fields){ 0 },
					 .length = FIN_HTTP_UNKNOWN,
					 .has_body = true };

	/* It runs only when it is told to. */
	session = (struct h2_session){ .limits = &limits, .is_stopped = true };
	if (h2_init(&session, is_client ? &client : &server, &output))
		abort();
	for (int i = 0; is_client && i < 3; i++)
		h2_put_request(&session, accept_stream(&session), &request, "a", false);
	if (is_client)
		h2_run(&session);
	else
		h2_feed(&session, NGHTTP2_CLIENT_MAGIC, NGHTTP2_CLIENT_MAGIC_LEN);
	h2_feed(&session, settings, sizeof(settings));
}

/* Copy a string of HPACK, up to @mark. */
static uint8_t *put_string(uint8_t *out, const uint8_t **at, const uint8_t *end, uint8_t mark)
{
	uint8_t *len = out++;

	for (*len = 0; *at < end && **at != mark && *len < 126; ++*len)
		*out++ = *(*at)++;
	*at += *at < end;
	return out;
}

static size_t make_frames(uint8_t *frames, const uint8_t *at, const uint8_t *end, bool ends)
{
	uint8_t *out = frames + 9;
	size_t len;

	while (at < end && *at != '!') {
		*out++ = 0x40; /* A literal that later heads can refer to. */
		out = put_string(put_string(out, &at, end, '='), &at, end, ';');
	}
	len = out - frames - 9;
	memcpy(frames,
	       (uint8_t[9]){ 0, len >> 8, len, NGHTTP2_HEADERS,
			     NGHTTP2_FLAG_END_HEADERS | ends, [8] = 1 },
	       9);
	at += at < end;
	return (uint8_t *)mempcpy(out, at, end - at) - frames;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static uint8_t frames[4 * MOST_BYTES];
	size_t len, step;

	if (!size || size > MOST_BYTES)
		return 0;
	if (!output.stream)
		open_output();
	len = make_frames(frames, data + 1, data + size, data[0] & ENDS);
	step = data[0] & IN_PIECES ? 1 + size % 31 : len;
	open_session(data[0] & AS_CLIENT);
	for (size_t at = 0; at < len; at += step) {
		h2_feed(&session, frames + at, min_size(step, len - at));
		h2_run(&session);
	}
	while (output.writes)
		fin_loop_run(output.loop, FIN_RUN_ONCE);
	list_for_each_entry(struct fuzzed_stream, stream, &session.streams, h2.link)
		close_stream(stream);
	assert(!session.nr_streams && !session.queued && session.error != -ENOMEM);
	h2_free(&session);
	return 0;
}
