// SPDX-License-Identifier: MIT
/*
 * The first line of a request (RFC 9112, 3). We read it ourselves because llhttp knows only a fixed
 * list of methods, takes RTSP and ICE for HTTP, and differs by version on bytes beyond ASCII. Each
 * byte is checked as it arrives, so a client that speaks something else is refused at once.
 *
 * The readers return how many bytes they took, or a negative error.
 */
#include "http/h1/h1.h"

static ssize_t malformed(struct parser *parser)
{
	return parser_refuse(parser, 400, -FIN_EHTTP);
}

static ssize_t read_method(struct parser *parser, const char *at, size_t len)
{
	struct request_line *line = &parser->line;
	char *method = parser->message->method_text;

	for (size_t i = 0; i < len; i++) {
		if (at[i] == ' ' && line->method_len) {
			parser->part = PART_TARGET;
			parser->message->method = method_of(method);
			return (ssize_t)i + 1;
		}
		if (!is_token_char(at[i]))
			return malformed(parser);
		if (line->method_len == MAX_METHOD)
			return parser_refuse(parser, 501, -FIN_EHTTP);
		method[line->method_len++] = at[i];
	}
	return (ssize_t)len;
}

static int add_to_target(struct parser *parser, const char *text, size_t len)
{
	if (parser->message->headers.text.len + len > parser->limits->target)
		return parser_refuse(parser, 414, -EMSGSIZE);
	if (buffer_append(parser->loop, &parser->message->headers.text, text, len))
		return parser_refuse(parser, 503, -ENOMEM);
	return 0;
}

/* Some clients send UTF-8 as it is. Percent-encoded, it means the same and is well formed. */
static ssize_t read_target(struct parser *parser, const char *at, size_t len)
{
	char escape[3];
	size_t plain = 0;

	while (plain < len && (unsigned char)at[plain] > ' ' && (unsigned char)at[plain] < 0x7f)
		plain++;
	if (plain)
		return add_to_target(parser, at, plain) ?: (ssize_t)plain;
	if ((unsigned char)*at >= 0x80)
		return add_to_target(parser, escape, put_escape(escape, *at) - escape) ?: 1;
	if (*at != ' ' || !parser->message->headers.text.len)
		return malformed(parser);
	parser->part = PART_VERSION;
	return 1;
}

static ssize_t read_version(struct parser *parser, const char *at, size_t len)
{
	static const char pattern[] = "HTTP/#.#\r\n";
	struct request_line *line = &parser->line;
	size_t i;

	for (i = 0; i < len && pattern[line->version_len]; i++) {
		char wanted = pattern[line->version_len++];

		if (wanted == '#' ? at[i] < '0' || at[i] > '9' : at[i] != wanted)
			return malformed(parser);
		if (wanted == '#')
			line->version = 10 * line->version + at[i] - '0';
	}
	if (pattern[line->version_len])
		return (ssize_t)i;
	if (line->version / 10 != 1)
		return parser_refuse(parser, 505, -FIN_EHTTP);
	parser->part = PART_START_LINE;
	return (ssize_t)i;
}

/* Take the next part of the line from @len bytes, of which there is at least one. */
ssize_t request_line_read(struct parser *parser, const char *at, size_t len)
{
	switch (parser->part) {
	case PART_METHOD:
		return read_method(parser, at, len);
	case PART_TARGET:
		return read_target(parser, at, len);
	default:
		return read_version(parser, at, len);
	}
}
