// SPDX-License-Identifier: MIT
/*
 * A pull parser: it stops at each event, and the caller asks for the next one. So no user callback runs
 * inside it, and a caller pauses by not asking.
 *
 * The lines of a head or of trailers are first collected, with no look at what they say. Then one pass
 * checks and indexes them: see head.c.
 */
#include "http/h1/h1.h"
#include "util/macros.h"

/* Prepare the parser to read one message into @message, which must be zeroed. */
void parser_init(struct parser *parser, struct fin_loop *loop, bool is_response,
		 const struct head_limits *limits, struct message *message)
{
	*parser = (struct parser){
		.loop = loop,
		.message = message,
		.limits = limits,
		.is_response = is_response,
		.part = is_response ? PART_VERSION : PART_METHOD,
	};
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
	parser_init(parser, interim.loop, true, interim.limits, interim.message);
	parser->overhead = interim.overhead;
	parser->answers_head = interim.answers_head;
	parser->expects_upgrade = interim.expects_upgrade;
}

/* Consume @len bytes that are not of the body. Returns 0, or an error if there have been too many. */
int parser_take_overhead(struct parser *parser, struct input *input, size_t len)
{
	input_consume(input, len);
	parser->overhead += len;
	if (parser->overhead <= parser->limits->bytes)
		return 0;
	return parser_refuse(parser, parser->part < PART_HEADERS ? 414 : 431, -EMSGSIZE);
}

/* Returns 1 once the section has its last line, which is too short for a field; or 0, or an error. */
static int collect_lines(struct parser *parser, struct section *section, struct input *input)
{
	const char *start = input->data, *line = start, *end = start + input->len, *lf;
	size_t count = parser->nr_lines, len = parser->line_len;
	int err;

	while ((lf = memchr(line, '\n', end - line))) {
		len += lf - line;
		line = lf + 1;
		if (len <= 1)
			break;
		len = 0;
		count++;
	}
	parser->nr_lines = count;
	parser->line_len = lf ? 0 : len + (end - line);
	len = (lf ? line : end) - start;
	if (count && count - parser_has_reason(parser) > parser->limits->headers)
		return parser_refuse(parser, 431, -EMSGSIZE);
	err = parser_take_overhead(parser, input, len);
	if (!err && buffer_append(parser->loop, &section->text, start, len))
		return parser_refuse(parser, 503, -ENOMEM);
	return err ?: lf != NULL;
}

static int read_head(struct parser *parser, struct input *input)
{
	int result = parser->part < PART_HEADERS ? start_line_read(parser, input) : 0;

	if (result || !input->len)
		return result;
	result = collect_lines(parser, &parser->message->headers, input);
	if (result <= 0)
		return result;
	result = head_assemble(parser);
	parser->nr_lines = 0;
	if (parser->message->has_body)
		parser->overhead = 0;
	return result ?: PARSED_HEAD;
}

static int read_trailers(struct parser *parser, struct input *input)
{
	int result = input->len ? collect_lines(parser, &parser->message->trailers, input) : 0;

	if (result <= 0)
		return result;
	parser->part = PART_END;
	return trailers_assemble(parser) ?: PARSED_END;
}

static int read_plain_body(struct parser *parser, struct input *input)
{
	parser->piece = input->data;
	parser->piece_len = min_size(input->len, parser->left);
	input_consume(input, parser->piece_len);
	parser_skip_body(parser, parser->piece_len);
	return parser->piece_len ? PARSED_PIECE : PARSED_ALL_INPUT;
}

/* Consume input up to the next enum parsed. An event can come even when none is left. */
int parser_next(struct parser *parser, struct input *input)
{
	int event;

	switch (parser->part) {
	case PART_BODY:
		return read_plain_body(parser, input);
	case PART_CHUNKS:
		event = chunks_read(parser, input);
		return event || parser->part != PART_TRAILERS ? event :
								read_trailers(parser, input);
	case PART_TRAILERS:
		return read_trailers(parser, input);
	case PART_END:
		return PARSED_END;
	default:
		return read_head(parser, input);
	}
}

/* The least number of bytes that the body still has to bring. The head must have been parsed. */
uint64_t parser_body_due(const struct parser *parser)
{
	return parser_ends_at_eof(parser) ? 0 : parser->left;
}
