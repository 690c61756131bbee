/* SPDX-License-Identifier: MIT */
/* An HTTP message, whatever its framing. */
#ifndef HTTP_MESSAGE_H
#define HTTP_MESSAGE_H

#include <errno.h>

#include <finloop/handle.h>

#include "http/fields.h"

#define MAX_METHOD 31

/* What TLS offers or selects from, unless its settings have a list. A peer may know only HTTP/1.0. */
#define HTTP1_ALPN "\x08http/1.1\x08http/1.0"
#define HTTP_ALPN  "\x02h2" HTTP1_ALPN

/* A buffer that grows. It is made of the loop's blocks, and always has room for a final NUL. */
struct buffer {
	char *data;
	size_t len;
	size_t capacity;
};

enum method {
	METHOD_OTHER,
	METHOD_GET,
	METHOD_HEAD,
	METHOD_POST,
	METHOD_PUT,
	METHOD_PATCH,
	METHOD_DELETE,
	METHOD_OPTIONS,
	METHOD_TRACE,
	METHOD_CONNECT,
};

/* What a Connection header can say, besides the names of other fields. */
#define OPTION_CLOSE	  0x1U
#define OPTION_UPGRADE	  0x2U
#define OPTION_TE	  0x4U
#define OPTION_KEEP_ALIVE 0x8U

/* The headers or the trailers of a message that is received. */
struct section {
	struct buffer text; /* The strings of the fields, and of the target or the reason. */
	struct fields fields;
	struct fin_http_header *list; /* The same, for the user. */
};

/* A message that is received. */
struct message {
	struct fin_http_head head;
	struct section headers;
	struct section trailers;
	enum method method;
	unsigned int options;
	bool has_body;
	bool expects_continue;
	char method_text[MAX_METHOD + 1];
};

/* The head of a request that is to be sent. All of it has been validated. */
struct request {
	const char *method;
	enum method method_id;
	const char *target; /* Spaces and bytes beyond ASCII have yet to be encoded. */
	size_t target_len;
	const struct fields *fields;
	uint64_t length;
	bool has_body; /* It may be an empty one. */
	bool takes_trailers;
	const char *upgrade; /* The protocol to ask for, or NULL. */
};

/* The head of a response that is to be sent. All of it has been validated. */
struct response {
	int status;
	const char *reason; /* NULL for the usual one. */
	const struct fields *fields;
	uint64_t length;
};

struct head_limits {
	size_t target;
	size_t bytes;
	size_t headers;
};

/* buffer.c */
int buffer_grow(struct fin_loop *loop, struct buffer *buffer, size_t more);
int buffer_append(struct fin_loop *loop, struct buffer *buffer, const void *data, size_t len);
const char *buffer_string(struct buffer *buffer);
char *put_number(char *out, uint64_t number, unsigned int base);
char *put_escape(char *out, unsigned char byte);
char *put_target(char *out, const char *target, size_t len);

/* message.c */
enum method method_of(const char *text);
int section_reserve(struct fin_loop *loop, struct section *section, size_t count);
bool message_read_expectations(struct message *request);
bool message_upgrades_to(const struct message *message, const char *protocol);
const struct fin_http_header *message_trailers(const struct message *message);
void message_free(struct fin_loop *loop, struct message *message);
bool is_protocol(const char *text);
bool is_endless(const struct response *response);

/* hop_by_hop.c */
int mark_hop_by_hop(struct fin_loop *loop, struct message *message, struct fields *fields);

/* status.c */
const char *status_reason(int status);

/* url.c */
bool is_authority(const char *text, size_t len);
size_t scheme_len(const char *text);

/* Make room for @more bytes. Returns 0 or -ENOMEM. */
static inline int buffer_reserve(struct fin_loop *loop, struct buffer *buffer, size_t more)
{
	return more < buffer->capacity - buffer->len ? 0 : buffer_grow(loop, buffer, more);
}

static inline void section_add(struct section *section, const struct field *field)
{
	section->list[section->fields.count] = (struct fin_http_header){ field->name,
									 field->value };
	fields_add(&section->fields, field);
}

/* Whether the head says how long the body is. Some servers demand that of these methods. */
static inline bool request_has_framing(const struct request *request)
{
	return request->has_body || request->method_id == METHOD_POST ||
	       request->method_id == METHOD_PUT || request->method_id == METHOD_PATCH;
}

static inline bool status_has_body(int status)
{
	return status >= 200 && status != 204 && status != 304;
}

#endif
