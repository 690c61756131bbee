/* SPDX-License-Identifier: MIT */
/* The framing of HTTP/1: reading a message from a stream, and writing one to it. */
#ifndef HTTP_H1_H
#define HTTP_H1_H

#include <llhttp.h>

#include "http/message.h"
#include "http/output.h"

/*
 * Bytes that have not been parsed yet. During the read callback they are in the stream's buffer,
 * and after it they are in a copy.
 */
struct input {
	const char *data;
	size_t len;
	char *block;
};

/* What parser_next() returns, unless it returns a negative error. */
enum parsed {
	PARSED_ALL_INPUT,
	PARSED_HEAD,
	PARSED_PIECE,
	PARSED_END, /* This comes only after a head with has_body set. */
};

enum parser_part {
	PART_METHOD,
	PART_TARGET,
	PART_VERSION,
	PART_HEADERS, /* With a response's reason. */
	PART_BODY,    /* One that has no chunks. */
	PART_CHUNKS,
	PART_TRAILERS,
	PART_END,
};

struct start_line {
	uint8_t method_len;
	uint8_t version_len; /* How much of the version, and of what follows it, has been read. */
	uint32_t digits;     /* Those of the version and the status so far, such as 11200. */
};

struct parser {
	struct fin_loop *loop;
	const struct head_limits *limits;
	struct message *message;
	enum parser_part part;
	int refusal;	 /* After an error, the status to answer with. */
	size_t overhead; /* Bytes since the last piece of the body, or since the start. */
	struct start_line line;
	size_t fields_at; /* Where the lines begin in the text of the headers. */
	size_t nr_lines;  /* How many whole ones the current section has. */
	size_t line_len;  /* How much of the next has come. */
	uint64_t left;	  /* Of the body or its chunk; FIN_HTTP_UNKNOWN if a close ends the body. */
	const char *piece;
	size_t piece_len;

	bool is_response;
	bool answers_head;    /* The client sets this if its request was a HEAD. */
	bool expects_upgrade; /* The client sets this if a 101 is a valid answer. */
	bool keep_alive;
	char last; /* The last byte of the framing of chunks. */
	llhttp_t llhttp;
};

/* How the body that is being written is framed. */
struct body_writer {
	uint64_t left; /* Bytes still to write, or FIN_HTTP_UNKNOWN. */
	bool chunked;
};

/* Room in a head for its version, its framing and the other headers that we write. */
#define OWN_HEADERS_SIZE 256

/* leftover.c */
int input_settle(struct fin_loop *loop, struct input *input, struct fin_stream *stream);
void input_free(struct fin_loop *loop, struct input *input);
int input_give_back(struct input *input, struct fin_stream *stream);

/* parser.c */
void parser_init(struct parser *parser, struct fin_loop *loop, bool is_response,
		 const struct head_limits *limits, struct message *message);
void parser_skip_interim(struct parser *parser);
int parser_take_overhead(struct parser *parser, struct input *input, size_t len);
int parser_next(struct parser *parser, struct input *input);
uint64_t parser_body_due(const struct parser *parser);

/* start_line.c */
int start_line_read(struct parser *parser, struct input *input);

/* chunks.c */
void chunks_begin(struct parser *parser);
int chunks_read(struct parser *parser, struct input *input);

/* head.c */
int head_assemble(struct parser *parser);
int trailers_assemble(struct parser *parser);

/* writer.c */
char *put_field(char *out, const struct field *field);
char *put_fields(char *out, const struct fields *fields);
char *put_framing(char *out, uint64_t len);
char *put_upgrade(char *out, const char *protocol);
char *put_status_line(char *out, const struct response *response);
char *put_request_line(char *out, const struct request *request);
char *put_request_fields(char *out, const struct request *request, bool closes);
size_t request_head_size(const struct request *request);
int write_piece(struct body_writer *body, struct output *output, const void *data, size_t len);
int write_pipe(struct body_writer *body, struct output *output, struct fin_pipe *pipe, size_t len);
int write_end(struct body_writer *body, struct output *output, const struct fields *trailers);

/* What put_fields() writes at most. */
static inline size_t fields_size(const struct fields *fields)
{
	return fields->text_len + fields->count * strlen(": \r\n");
}

static inline void input_consume(struct input *input, size_t len)
{
	input->data += len;
	input->len -= len;
}

/* Whether the first of the lines that are being collected is the rest of a status line. */
static inline bool parser_has_reason(const struct parser *parser)
{
	return parser->is_response && parser->part == PART_HEADERS;
}

/* Whether the end of the connection completes the message. */
static inline bool parser_ends_at_eof(const struct parser *parser)
{
	return parser->part == PART_BODY && parser->left == FIN_HTTP_UNKNOWN;
}

/* How many of the next bytes on the connection can only be the body's, and so need no parsing. */
static inline uint64_t parser_plain_len(const struct parser *parser)
{
	return parser->part == PART_BODY ? parser->left : 0;
}

/* Count @len such bytes. */
static inline void parser_skip_body(struct parser *parser, size_t len)
{
	if (parser->left != FIN_HTTP_UNKNOWN)
		parser->left -= len;
	if (!parser->left)
		parser->part = PART_END;
}

static inline int parser_refuse(struct parser *parser, int status, int error)
{
	parser->refusal = status;
	return error;
}

#endif
