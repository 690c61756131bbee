// SPDX-License-Identifier: MIT
/*
 * The first line of a message (RFC 9112, 3 and 4), but for a response's reason. Each byte is checked as
 * it arrives, so a peer that speaks something else is refused at once.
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
	struct start_line *line = &parser->line;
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
	parser->fields_at = parser->message->headers.text.len + 1;
	return buffer_append(parser->loop, &parser->message->headers.text, "", 1) ?
		       parser_refuse(parser, 503, -ENOMEM) :
		       1;
}

/* With the end of a request's line, or with a response's status. Empty lines may come before that. */
static ssize_t read_version(struct parser *parser, const char *at, size_t len)
{
	const char *pattern = parser->is_response ? "HTTP/#.# ###" : "HTTP/#.#\r\n";
	struct start_line line = parser->line;
	size_t i = 0;

	if (!line.version_len && len >= strlen("HTTP/1.1") &&
	    !memcmp(at, "HTTP/1.1", strlen("HTTP/1.1"))) {
		line.version_len = i = strlen("HTTP/1.1");
		line.digits = 11;
	}
	for (; i < len && pattern[line.version_len]; i++) {
		char wanted = pattern[line.version_len];

		if (wanted == '#' ? at[i] < '0' || at[i] > '9' : at[i] != wanted) {
			if (parser->is_response && !line.version_len &&
			    (at[i] == '\r' || at[i] == '\n'))
				continue;
			return malformed(parser);
		}
		if (wanted == '#')
			line.digits = 10 * line.digits + at[i] - '0';
		line.version_len++;
	}
	parser->line = line;
	if (pattern[line.version_len])
		return (ssize_t)i;
	if (parser->is_response) {
		parser->message->head.status = (int)(line.digits % 1000);
		line.digits /= 1000;
		parser->line_len = line.version_len;
	}
	/* A later minor version counts as the highest that we know (RFC 9110, 2.5). */
	parser->message->head.minor_version = line.digits > 10;
	parser->part = PART_HEADERS;
	return line.digits / 10 == 1 ? (ssize_t)i : parser_refuse(parser, 505, -FIN_EHTTP);
}

/* Consume input until the parser is in PART_HEADERS, or none is left. Returns 0 or an error. */
int start_line_read(struct parser *parser, struct input *input)
{
	int err = 0;

	while (!err && input->len && parser->part < PART_HEADERS) {
		ssize_t len;

		if (parser->part == PART_METHOD)
			len = read_method(parser, input->data, input->len);
		else if (parser->part == PART_TARGET)
			len = read_target(parser, input->data, input->len);
		else
			len = read_version(parser, input->data, input->len);
		err = len < 0 ? (int)len : parser_take_overhead(parser, input, len);
	}
	return err;
}
