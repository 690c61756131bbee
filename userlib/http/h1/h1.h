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
	/* These are the parts of a request line, which request_line.c reads. */
	PART_METHOD,
	PART_TARGET,
	PART_VERSION,
	/* These are the parts that llhttp reads. */
	PART_START_LINE,
	PART_HEADERS,
	PART_BODY, /* With its trailers. */
};

struct request_line {
	uint8_t method_len;
	uint8_t version_len; /* How much of "HTTP/1.1" and the line's end has been read. */
	uint8_t version;     /* The digits of the version so far, such as 11. */
};

struct parser {
	llhttp_t llhttp;
	struct fin_loop *loop;
	const struct head_limits *limits;
	struct message *message;
	enum parser_part part;
	int event;	 /* Why a callback has stopped llhttp. */
	int refusal;	 /* After an error, the status to answer with. */
	size_t overhead; /* Bytes since the last piece of the body, or since the start. */
	char last;	 /* The last of the bytes that overhead counts. */
	bool is_in_name;
	struct request_line line;
	uint8_t protocol_len; /* How much of a response's "HTTP/" has been read. */
	const char *piece;
	size_t piece_len;

	bool answers_head;    /* The client sets this if its request was a HEAD. */
	bool expects_upgrade; /* The client sets this if a 101 is a valid answer. */
	bool keep_alive;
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
void parser_init(struct parser *parser, struct fin_loop *loop, llhttp_type_t type,
		 const struct head_limits *limits, struct message *message);
void parser_skip_interim(struct parser *parser);
int parser_next(struct parser *parser, struct input *input);
uint64_t parser_body_due(const struct parser *parser);
bool parser_ends_at_eof(const struct parser *parser);

/* request_line.c */
ssize_t request_line_read(struct parser *parser, const char *at, size_t len);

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
int write_end(struct body_writer *body, struct output *output, const struct fields *trailers);

/* What put_fields() writes at most. */
static inline size_t fields_size(const struct fields *fields)
{
	return fields->text_len + fields->count * strlen(": \r\n");
}

static inline int parser_refuse(struct parser *parser, int status, int error)
{
	parser->refusal = status;
	return error;
}

#endif
