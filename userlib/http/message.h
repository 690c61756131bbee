/* SPDX-License-Identifier: MIT */
/* What the client and the server share: reading a message from a stream, and writing one to it. */
#ifndef HTTP_MESSAGE_H
#define HTTP_MESSAGE_H

#include <endian.h>
#include <errno.h>
#include <llhttp.h>
#include <string.h>

#include <finloop/extend.h>
#include <finloop/handle.h>
#include <finloop/http.h>

/* A buffer that grows. It is made of the loop's blocks, and always has room for a final NUL. */
struct buffer {
	char *data;
	size_t len;
	size_t capacity;
};

/*
 * Bytes that have not been parsed yet. During the read callback they are in the stream's buffer,
 * and after it they are in a copy.
 */
struct input {
	const char *data;
	size_t len;
	char *block;
};

struct head_limits {
	size_t target;
	size_t bytes;
	size_t headers;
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
	PART_NAME,
	PART_VALUE,
	PART_BODY,
};

struct request_line {
	char method[32];
	uint8_t method_len;
	uint8_t version_len; /* How much of "HTTP/1.1" and the line's end has been read. */
	uint8_t version;     /* The digits of the version so far, such as 11. */
};

struct parser {
	llhttp_t llhttp;
	struct fin_loop *loop;
	const struct head_limits *limits;
	enum parser_part part;
	int event;	    /* Why a callback has stopped llhttp. */
	int refusal;	    /* After an error, the status to answer with. */
	size_t overhead;    /* Bytes since the last piece of the body, or since the start. */
	char last;	    /* The last of the bytes that overhead counts. */
	struct buffer text; /* The head's strings in order, followed by its list of headers. */
	struct request_line line;
	uint8_t protocol_len; /* How much of a response's "HTTP/" has been read. */
	const char *piece;
	size_t piece_len;

	struct fin_http_head head;
	const char *keep_alive_header;
	bool answers_head;    /* The client sets this if its request was a HEAD. */
	bool expects_upgrade; /* The client sets this if a 101 is a valid answer. */
	bool is_head_request;
	bool has_body;
	bool keep_alive;
	bool expects_continue;
};

struct output {
	struct fin_loop *loop;
	struct fin_stream *stream;
	fin_result_cb written; /* Called when each write ends. It must decrement writes. */
	void *ctx;
	uint64_t left; /* Bytes of the body still to write, or FIN_HTTP_UNKNOWN. */
	uint32_t writes;
	uint32_t spare_room; /* What the socket is known to have room for, beyond the queue. */
	bool chunked;
	bool full;
};

/* What headers_check() has found in a user's list of headers. */
struct header_notes {
	size_t bytes; /* The most bytes that writing the list can take. */
	bool close;
	bool has_date;
	bool has_host;
	bool has_upgrade;
	bool signs_in; /* It has credentials that sign in the connection. */
};

/* The parameters of a Keep-Alive header. One that is absent is UINT64_MAX. */
struct keep_alive {
	uint64_t timeout_ns;
	uint64_t max;
};

#define IS_NAMED(name, len, wanted) ((len) == sizeof(wanted) - 1 && !strcasecmp(name, wanted))

/* Room in a head for its version, its framing and the other headers that we write. */
#define OWN_HEADERS_SIZE 256

/* buffer.c */
int buffer_reserve(struct fin_loop *loop, struct buffer *buffer, size_t more);
int buffer_append(struct fin_loop *loop, struct buffer *buffer, const void *data, size_t len);
const char *buffer_string(struct buffer *buffer);
int input_settle(struct fin_loop *loop, struct input *input, struct fin_stream *stream);
void input_free(struct fin_loop *loop, struct input *input);

/* parser.c */
void parser_init(struct parser *parser, struct fin_loop *loop, llhttp_type_t type,
		 const struct head_limits *limits);
void parser_skip_interim(struct parser *parser);
int parser_next(struct parser *parser, struct input *input);
uint64_t parser_body_due(const struct parser *parser);
bool parser_ends_at_eof(const struct parser *parser);
void parser_free(struct parser *parser);

/* request_line.c */
ssize_t request_line_read(struct parser *parser, const char *at, size_t len);

/* head.c */
int head_assemble(struct parser *parser);

/* header.c */
bool is_token_char(char c);
bool is_token(const char *text);
bool is_field_text(const char *text);
int headers_check(const struct fin_http_header *headers, struct header_notes *notes);
char *put_headers(char *out, const struct fin_http_header *headers);
struct keep_alive keep_alive_parse(const char *value);

/* auth.c */
bool auth_signs_in(const char *credentials);
bool auth_is_offered(const struct fin_http_header *headers);
bool auth_continues(int status, const struct fin_http_header *headers);

/* upgrade.c */
bool is_protocol(const char *text);
bool head_has_token(const struct fin_http_head *head, const char *name, const char *token);
bool head_upgrades_to(const struct fin_http_head *head, const char *protocol);
char *put_upgrade(char *out, const char *protocol);
int input_give_back(struct input *input, struct fin_stream *stream);

/* url.c */
bool is_authority(const char *text, size_t len);
size_t scheme_len(const char *text);

/* output.c */
char *put_number(char *out, uint64_t number, unsigned int base);
char *put_escape(char *out, unsigned char byte);
char *put_framing(char *out, uint64_t len);
int output_count(struct output *output, fin_op op);
int output_block(struct output *output, void *block, size_t len);
int output_piece(struct output *output, const void *data, size_t len);
int output_end(struct output *output);
bool output_has_drained(struct output *output);

/* How many of @len bytes come before the first control character. It looks at eight at a time. */
static inline size_t printable_len(const char *text, size_t len)
{
	const uint64_t ones = UINT64_MAX / 0xff;
	size_t at = 0;

	for (uint64_t word; len - at >= sizeof(word); at += sizeof(word)) {
		uint64_t controls;

		memcpy(&word, text + at, sizeof(word));
		word = le64toh(word);
		/* A borrow can mark a byte wrongly, but only after one that is marked rightly. */
		controls = ((word - ' ' * ones) | ((word ^ 0x7f * ones) - ones)) & ~word &
			   0x80 * ones;
		if (controls)
			return at + __builtin_ctzll(controls) / 8;
	}
	while (at < len && (unsigned char)text[at] >= ' ' && text[at] != 0x7f)
		at++;
	return at;
}

static inline int parser_refuse(struct parser *parser, int status, int error)
{
	parser->refusal = status;
	return error;
}

#endif
