// SPDX-License-Identifier: MIT
/* The chunks of a body, which llhttp decodes. It is stopped at each piece, and at the last chunk. */
#include "http/h1/h1.h"

static int on_piece(llhttp_t *llhttp, const char *at, size_t len)
{
	struct parser *parser = llhttp->data;

	parser->piece = at;
	parser->piece_len = len;
	return len ? HPE_PAUSED : 0;
}

static int on_chunk(llhttp_t *llhttp)
{
	struct parser *parser = llhttp->data;

	if (llhttp->content_length)
		return 0;
	parser->part = PART_TRAILERS;
	return HPE_PAUSED;
}

/* llhttp cannot begin in a body, so it is given a head that has only this framing. */
void chunks_begin(struct parser *parser)
{
	static const llhttp_settings_t callbacks = { .on_body = on_piece,
						     .on_chunk_header = on_chunk };
	static const char head[] = "HTTP/1.1 200\r\nTransfer-Encoding:chunked\r\n\r\n";

	llhttp_init(&parser->llhttp, HTTP_RESPONSE, &callbacks);
	parser->llhttp.data = parser;
	llhttp_execute(&parser->llhttp, head, sizeof(head) - 1);
	parser->part = PART_CHUNKS;
}

/*
 * Lines end in CRLF and nothing else, none continues the last, and none has a NUL. Some versions of
 * llhttp allow more, and a message that two parsers split differently can smuggle another.
 */
static bool has_plain_lines(struct parser *parser, const char *at, size_t len)
{
	for (size_t i = 0; i < len; parser->last = at[i++]) {
		if (!at[i] || (parser->last == '\r') != (at[i] == '\n') ||
		    (parser->last == '\n' && (at[i] == ' ' || at[i] == '\t')))
			return false;
	}
	return true;
}

/* As parser_next(), but it returns PARSED_ALL_INPUT at the start of the trailers too. */
int chunks_read(struct parser *parser, struct input *input)
{
	const char *start = input->len ? input->data : "";
	size_t len = input->len;
	llhttp_errno_t status;
	int err;

	parser->piece_len = 0;
	status = llhttp_execute(&parser->llhttp, start, len);
	if (status && !parser->piece_len && parser->part != PART_TRAILERS)
		return parser_refuse(parser, 400, -FIN_EHTTP);
	if (status) {
		len = llhttp_get_error_pos(&parser->llhttp) - start;
		llhttp_resume(&parser->llhttp);
	}
	input->data = start;
	len -= parser->piece_len;
	err = parser_take_overhead(parser, input, len);
	if (err || !has_plain_lines(parser, start, len))
		return err ?: parser_refuse(parser, 400, -FIN_EHTTP);
	parser->left = parser->llhttp.content_length;
	if (!parser->piece_len)
		return PARSED_ALL_INPUT;
	input_consume(input, parser->piece_len);
	parser->overhead = 0;
	parser->last = 0;
	return PARSED_PIECE;
}
