// SPDX-License-Identifier: MIT
/*
 * A pull parser on top of llhttp. llhttp is stopped at each event, and the caller asks for the next
 * one. No user callback therefore runs inside llhttp, and a caller pauses by not asking.
 */
#include "http/h1/h1.h"

static int stop(llhttp_t *llhttp, int event)
{
	((struct parser *)llhttp->data)->event = event;
	return HPE_PAUSED;
}

/* Trailers have their own section, so that they cannot be mistaken for headers. */
static struct section *current_section(const struct parser *parser)
{
	return parser->part == PART_BODY ? &parser->message->trailers : &parser->message->headers;
}

static int keep(llhttp_t *llhttp, const char *at, size_t len)
{
	struct parser *parser = llhttp->data;

	if (!buffer_append(parser->loop, &current_section(parser)->text, at, len))
		return 0;
	return stop(llhttp, parser_refuse(parser, 503, -ENOMEM));
}

static int on_name(llhttp_t *llhttp, const char *at, size_t len)
{
	struct parser *parser = llhttp->data;

	if (!len)
		return 0;
	if (parser->is_in_name)
		return keep(llhttp, at, len);
	parser->is_in_name = true;
	if (parser->part == PART_START_LINE)
		parser->part = PART_HEADERS;
	if (++current_section(parser)->nr_fields > parser->limits->headers)
		return stop(llhttp, parser_refuse(parser, 431, -EMSGSIZE));
	return keep(llhttp, "", 1) ?: keep(llhttp, at, len);
}

static int on_name_complete(llhttp_t *llhttp)
{
	struct parser *parser = llhttp->data;

	if (!parser->is_in_name)
		return stop(llhttp, parser_refuse(parser, 400, -FIN_EHTTP));
	parser->is_in_name = false;
	return keep(llhttp, "", 1);
}

static int on_head_complete(llhttp_t *llhttp)
{
	/* What follows an Upgrade header is still HTTP, unless the caller stops parsing. */
	llhttp->upgrade = 0;
	return stop(llhttp, PARSED_HEAD);
}

static int on_piece(llhttp_t *llhttp, const char *at, size_t len)
{
	struct parser *parser = llhttp->data;

	parser->piece = at;
	parser->piece_len = len;
	return len ? stop(llhttp, PARSED_PIECE) : 0;
}

static int on_end(llhttp_t *llhttp)
{
	return stop(llhttp, PARSED_END);
}

static const llhttp_settings_t callbacks = {
	.on_status = keep,
	.on_header_field = on_name,
	.on_header_field_complete = on_name_complete,
	.on_header_value = keep,
	.on_headers_complete = on_head_complete,
	.on_body = on_piece,
	.on_message_complete = on_end,
};

/* Prepare the parser to read one message into @message, which must be zeroed. */
void parser_init(struct parser *parser, struct fin_loop *loop, llhttp_type_t type,
		 const struct head_limits *limits, struct message *message)
{
	*parser = (struct parser){
		.loop = loop,
		.message = message,
		.limits = limits,
		.part = type == HTTP_REQUEST ? PART_METHOD : PART_START_LINE,
	};
	llhttp_init(&parser->llhttp, type, &callbacks);
	parser->llhttp.data = parser;
	/* A later minor version counts as the highest that we know (RFC 9110, 2.5). */
	parser->llhttp.lenient_flags = LENIENT_VERSION;
}

/*
 * Go on to the next response. Interim responses count towards its size limit, so that a server
 * cannot send them for ever.
 */
void parser_skip_interim(struct parser *parser)
{
	struct parser interim = *parser;

	message_free(interim.loop, interim.message);
	*interim.message = (struct message){ 0 };
	parser_init(parser, interim.loop, HTTP_RESPONSE, interim.limits, interim.message);
	parser->overhead = interim.overhead;
	parser->answers_head = interim.answers_head;
	parser->expects_upgrade = interim.expects_upgrade;
}

/*
 * Lines end in CRLF and nothing else, none continues the last, and none has a NUL. Some versions of
 * llhttp allow more, and a message that two parsers split differently can smuggle another.
 */
static bool has_plain_lines(struct parser *parser, const char *at, size_t len)
{
	unsigned char last = parser->last;

	for (size_t i = 0; i < len; last = at[i++]) {
		if (!at[i] || (last == '\r') != (at[i] == '\n') ||
		    (last == '\n' && (at[i] == ' ' || at[i] == '\t')))
			return false;
		if (at[i] != '\r' && at[i] != '\n')
			i += printable_len(at + i + 1, len - i - 1);
	}
	parser->last = (char)last;
	return true;
}

/* Check the protocol's name, because llhttp accepts RTSP and ICE as well as HTTP. */
static bool names_http(struct parser *parser, const char *at, size_t len)
{
	static const char protocol[] = "HTTP/";

	for (size_t i = 0; i < len && protocol[parser->protocol_len]; i++) {
		if (at[i] == protocol[parser->protocol_len])
			parser->protocol_len++;
		else if (at[i] != '\r' && at[i] != '\n')
			return false;
	}
	return true;
}

static int count_overhead(struct parser *parser, size_t len)
{
	parser->overhead += len;
	if (parser->overhead <= parser->limits->bytes)
		return 0;
	return parser_refuse(parser, parser->part <= PART_START_LINE ? 414 : 431, -EMSGSIZE);
}

/* Check what llhttp has consumed besides the body. */
static int check_overhead(struct parser *parser, const char *at, size_t len)
{
	int err = count_overhead(parser, len);

	if (err)
		return err;
	if (!has_plain_lines(parser, at, len) ||
	    (parser->llhttp.type == HTTP_RESPONSE && !names_http(parser, at, len)))
		return parser_refuse(parser, 400, -FIN_EHTTP);
	return 0;
}

static void consume(struct input *input, size_t len)
{
	input->data += len;
	input->len -= len;
}

/* Run llhttp on the input, up to its end or the next enum parsed. */
static int execute(struct parser *parser, struct input *input)
{
	const char *start = input->len ? input->data : "";
	size_t len = input->len;
	llhttp_errno_t status;
	int err;

	parser->event = PARSED_ALL_INPUT;
	parser->piece_len = 0;
	status = llhttp_execute(&parser->llhttp, start, len);
	if (parser->event < 0)
		return parser->event;
	if (status && !parser->event)
		return parser_refuse(parser, 400, -FIN_EHTTP);
	if (status) {
		len = llhttp_get_error_pos(&parser->llhttp) - start;
		llhttp_resume(&parser->llhttp);
	}
	input->data = start;
	consume(input, len);
	err = check_overhead(parser, start, len - parser->piece_len);
	if (!err && parser->event == PARSED_HEAD) {
		parser->part = PART_BODY;
		err = head_assemble(parser);
	} else if (!err && parser->event == PARSED_END) {
		err = trailers_assemble(parser);
	}
	if (parser->event && parser->message->has_body) {
		parser->overhead = 0;
		parser->last = 0;
	}
	return err ?: parser->event;
}

/* When the request line is complete, llhttp is given a fixed line of the same version instead. */
static int read_request_line(struct parser *parser, struct input *input)
{
	const char *plain;

	while (parser->part < PART_START_LINE) {
		ssize_t len = input->len ? request_line_read(parser, input->data, input->len) : 0;
		int err = len < 0 ? (int)len : count_overhead(parser, len);

		if (err || !len)
			return err;
		consume(input, len);
	}
	plain = parser->line.version == 10 ? "GET / HTTP/1.0\r\n" : "GET / HTTP/1.1\r\n";
	llhttp_execute(&parser->llhttp, plain, strlen(plain));
	parser->last = '\n';
	return 0;
}

/* How much of the input comes before a line feed with no carriage return, within the head. */
static size_t len_before_bare_lf(const struct parser *parser, const struct input *input)
{
	const char *line = input->data, *end = line + input->len, *lf;

	for (; (lf = memchr(line, '\n', end - line)); line = lf + 1) {
		if ((lf > input->data ? lf[-1] : parser->last) != '\r')
			return lf - input->data;
		if (lf == line + 1 && line > input->data)
			return lf + 1 - input->data;
	}
	return input->len;
}

/*
 * Some backends end the lines of a head with a bare line feed, which RFC 9112, 2.2, lets us accept.
 * llhttp is given the carriage return that they left out.
 */
static int read_response_head(struct parser *parser, struct input *input)
{
	int event = PARSED_ALL_INPUT;

	while (!event && input->len) {
		size_t len = len_before_bare_lf(parser, input);
		struct input part = { .data = len ? input->data : "\r", .len = len ?: 1 };

		event = execute(parser, &part);
		if (len)
			consume(input, len - part.len);
	}
	return event;
}

/* Consume input up to the next enum parsed. An event can come even when none is left. */
int parser_next(struct parser *parser, struct input *input)
{
	if (parser->part < PART_START_LINE) {
		int err = read_request_line(parser, input);

		if (err || !input->len)
			return err;
	}
	if (parser->part != PART_BODY && parser->llhttp.type == HTTP_RESPONSE)
		return read_response_head(parser, input);
	return execute(parser, input);
}

/* The least number of bytes that the body still has to bring. The head must have been parsed. */
uint64_t parser_body_due(const struct parser *parser)
{
	return parser->message->has_body ? parser->llhttp.content_length : 0;
}

/* Whether the end of the connection completes the message. */
bool parser_ends_at_eof(const struct parser *parser)
{
	return parser->message->has_body && llhttp_message_needs_eof(&parser->llhttp);
}
