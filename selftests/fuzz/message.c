// SPDX-License-Identifier: GPL-2.0
/*
 * The parser. A message is read alike however it is split, whatever is accepted can be passed on, and a
 * request that llhttp accepts too ends at the same byte there.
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

/* Compare what has been noted of each field with what a plain search finds. */
static uint64_t check_section(const struct message *message, const struct section *section)
{
	const struct fields *fields = &section->fields;
	struct fin_http_header passed[MOST_HEADERS + 1] = { 0 };
	struct field_array array;
	size_t count = 0;
	char text[1024];

	for_each_field(field, fields)
	{
		bool is_named = fields_list_has(&message->headers.fields, TOKEN_CONNECTION,
						field->name);

		assert(field->name_len == strlen(field->name) &&
		       field->value_len == strlen(field->value));
		for (int token = TOKEN_NONE + 1; token < NR_TOKENS; token++)
			assert((field->token == token) ==
			       !strcasecmp(field->name, known_fields[token].name));
		assert(field->is_for_one_hop ==
			       (is_named || known_fields[field->token].is_for_one_hop) ||
		       !strcasecmp(field->name, "close"));
		if (section == &message->headers ? !field->is_for_one_hop : may_be_trailer(field))
			passed[count++] = (struct fin_http_header){ field->name, field->value };
	}
	/* Only a response can have several. */
	if (fields_import(NULL, &array, passed)) {
		assert(message->head.status && fields_have(fields, TOKEN_HOST));
		return 0;
	}
	assert(put_fields(text, &array.fields) == text + fields_size(&array.fields));
	return mix(0, text, fields_size(&array.fields));
}

static uint64_t check_head(const struct parser *parser)
{
	const struct message *message = parser->message;
	const struct fin_http_head *head = &message->head;
	const struct fields *fields = &message->headers.fields;
	uint64_t sum = mix(head->length + parser->keep_alive, head->target, strlen(head->target));

	assert(!strpbrk(head->target, " \t\r\n") && !strpbrk(head->host, " /\r\n"));
	assert(!fields_have(fields, TOKEN_CONTENT_LENGTH) ||
	       !fields_have(fields, TOKEN_TRANSFER_ENCODING));
	assert(head->status || is_token(head->method, strlen(head->method)));
	assert(!(message->options & OPTION_CLOSE) ==
	       !fields_list_has(fields, TOKEN_CONNECTION, "close"));
	for (const char *c = head->target; *c; c++)
		assert((unsigned char)*c < 0x7f);
	keep_alive_parse(fields_value(fields, TOKEN_KEEP_ALIVE));
	auth_continues(401, fields);
	return sum + message->expects_continue + check_section(message, &message->headers);
}

static int stop_at_end(llhttp_t *llhttp)
{
	return HPE_PAUSED;
}

static void compare_with_llhttp(const char *request, size_t size, const char *our_end)
{
	static const llhttp_settings_t callbacks = { .on_message_complete = stop_at_end };
	llhttp_t llhttp;

	llhttp_init(&llhttp, HTTP_REQUEST, &callbacks);
	if (llhttp_execute(&llhttp, request, size) == HPE_PAUSED)
		assert(llhttp_get_error_pos(&llhttp) == our_end);
}

/* Returns a sum of the first message, or 0 if there is no whole one. */
static uint64_t parse(struct fin_loop *loop, bool is_response, const char *data, size_t size,
		      size_t step)
{
	struct input input = { .data = data };
	const char *end = data + size;
	struct message message = { 0 };
	struct parser parser;
	uint64_t sum = 0;
	int event;

	parser_init(&parser, loop, is_response, &limits, &message);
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
		if (event == PARSED_END)
			sum += check_section(&message, &message.trailers);
		if (event == PARSED_HEAD && !message.has_body)
			event = PARSED_END;
	} while (event >= 0 && event != PARSED_END && (event || data < end));
	message_free(loop, &message);
	if (event == PARSED_END && !is_response)
		compare_with_llhttp(end - size, size, data);
	return event == PARSED_END ? (sum + (end - data)) | 1 : 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct fin_loop *loop = the_loop();
	const char *text = (const char *)data;
	bool is_response = size >= 2 && !memcmp(data, "HT", 2);

	assert(parse(loop, is_response, text, size, size) ==
	       parse(loop, is_response, text, size, 1 + size % 3));
	return 0;
}
