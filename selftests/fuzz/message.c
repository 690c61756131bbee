// SPDX-License-Identifier: GPL-2.0
/*
 * The header rules, on top of llhttp. A message is read alike however it is split, and whatever is
 * accepted can be passed on.
 */
#include "fuzz.h"

#define MOST_HEADERS 16

static const struct head_limits limits = { .target = 100, .bytes = 400, .headers = MOST_HEADERS };

static uint64_t mix(uint64_t sum, const char *data, size_t len)
{
	while (len--)
		sum = sum * 31 + (unsigned char)*data++;
	return sum;
}

static uint64_t check_head(const struct parser *parser)
{
	struct fin_http_header passed[MOST_HEADERS + 1];
	const struct fin_http_head *head = &parser->head;
	uint64_t sum = mix(head->length + parser->keep_alive, head->target, strlen(head->target));
	struct header_notes notes;
	char text[1024];

	assert(!strpbrk(head->target, " \t\r\n") && !strpbrk(head->host, " /\r\n"));
	assert(!fin_http_find_header(head, "Content-Length") ||
	       !fin_http_find_header(head, "Transfer-Encoding"));
	assert(head->status || is_token(head->method));
	for (const char *c = head->target; *c; c++)
		assert((unsigned char)*c < 0x7f);
	keep_alive_parse(parser->keep_alive_header);
	hop_filter(passed, head);
	/* Only a response can have several. */
	if (headers_check(passed, &notes)) {
		assert(head->status && fin_http_find_header(head, "Host"));
		return sum;
	}
	assert(put_headers(text, passed) == text + notes.bytes);
	return mix(sum, text, notes.bytes);
}

/* Returns a sum of the first message, or 0 if there is no whole one. */
static uint64_t parse(struct fin_loop *loop, llhttp_type_t type, const char *data, size_t size,
		      size_t step)
{
	struct input input = { .data = data };
	const char *end = data + size;
	struct parser parser;
	uint64_t sum = 0;
	int event;

	parser_init(&parser, loop, type, &limits);
	do {
		if (!input.len)
			input = (struct input){ data,
						step < (size_t)(end - data) ? step :
									      (size_t)(end - data),
						NULL };
		event = parser_next(&parser, &input);
		data = input.len || data < end ? input.data : end;
		if (event == PARSED_HEAD)
			sum = check_head(&parser);
		if (event == PARSED_PIECE)
			sum = mix(sum, parser.piece, parser.piece_len);
		if (event == PARSED_HEAD && !parser.has_body)
			event = PARSED_END;
	} while (event >= 0 && event != PARSED_END && (event || data < end));
	parser_free(&parser);
	return event == PARSED_END ? (sum + (end - data)) | 1 : 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct fin_loop *loop;
	const char *text = (const char *)data;
	llhttp_type_t type = size >= 2 && !memcmp(data, "HT", 2) ? HTTP_RESPONSE : HTTP_REQUEST;

	if (!loop && fin_loop_new(&loop, NULL))
		abort();
	assert(parse(loop, type, text, size, size) == parse(loop, type, text, size, 1 + size % 3));
	return 0;
}
