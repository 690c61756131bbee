// SPDX-License-Identifier: MIT
/* Completing a message from the lines that have been collected: its fields, and what they say of it. */
#include <endian.h>

#include "http/h1/h1.h"

/* The text is scanned 16 bytes at a time. Each scan ends at a line feed, and the arrays follow the last. */
typedef int8_t block __attribute__((vector_size(16)));

static int malformed(struct parser *parser)
{
	return parser_refuse(parser, 400, -FIN_EHTTP);
}

static inline block load(const char *at)
{
	block bytes;

	memcpy(&bytes, at, sizeof(bytes));
	return bytes;
}

/* The position of the first byte for which a comparison has come out true, or the size of a block. */
static inline size_t first_of(block matches)
{
	uint64_t halves[2];

	memcpy(halves, &matches, sizeof(halves));
	if (halves[0])
		return __builtin_ctzll(le64toh(halves[0])) / 8;
	return 8 + (halves[1] ? __builtin_ctzll(le64toh(halves[1])) / 8 : 8);
}

/* Returns the first control character other than a tab. */
static inline char *skip_text(char *at)
{
	for (;;) {
		block bytes = load(at);
		size_t len = first_of(((bytes & ~0x1f) == 0) | (bytes == 0x7f));

		at += len;
		if (len < sizeof(block) && *at++ != '\t')
			return at - 1;
	}
}

/* Most names are short, and have only letters and hyphens. */
static inline char *skip_token(char *at)
{
	block bytes = load(at), lower = bytes | 0x20;

	at += first_of(((lower < 'a') | (lower > 'z')) & (bytes != '-'));
	while (is_token_char(*at))
		at++;
	return at;
}

/*
 * Make a string of the text at @at, and set *len to its length without any spaces at its end. Returns
 * the next line, or NULL if this one has a control character.
 *
 * A message that two parsers split differently can smuggle another, so a line ends in CRLF. Only in the
 * head of a response is a bare line feed accepted too (RFC 9112, 2.2), since some backends send that.
 */
static __always_inline char *read_text(char *at, bool takes_bare_lf, uint32_t *len)
{
	char *end = skip_text(at), *lf = end + (*end == '\r');

	if (*lf != '\n' || (lf == end && !takes_bare_lf))
		return NULL;
	while (end > at && (unsigned char)end[-1] <= ' ')
		end--;
	*end = '\0';
	*len = end - at;
	return lf + 1;
}

/* As read_text(). A line that continues the last has no name, and is refused for that. */
static char *read_field(char *at, bool takes_bare_lf, struct field *field)
{
	field->name = at;
	at = skip_token(at);
	field->name_len = at - field->name;
	if (*at != ':' || !field->name_len)
		return NULL;
	field->token = token_of(field->name, field->name_len);
	field->is_for_one_hop = known_fields[field->token].is_for_one_hop;
	*at++ = '\0';
	while (*at == ' ' || *at == '\t')
		at++;
	field->value = at;
	return read_text(at, takes_bare_lf, &field->value_len);
}

/* The section's lines begin at @offset in its text. */
static int index_section(struct parser *parser, struct section *section, size_t offset)
{
	bool has_reason = parser_has_reason(parser);
	size_t count = parser->nr_lines - has_reason;
	char *at, *limit;
	uint32_t len;

	if (section_reserve(parser->loop, section, count))
		return parser_refuse(parser, 503, -ENOMEM);
	at = section->text.data + offset;
	limit = section->text.data + section->text.len;
	if (has_reason) {
		if (*at != ' ' && *at != '\r' && *at != '\n')
			return malformed(parser);
		parser->message->head.reason = at += *at == ' ';
		at = read_text(at, true, &len);
	}
	while (at && count--) {
		struct field field;

		at = read_field(at, has_reason, &field);
		if (at)
			section_add(section, &field);
	}
	if (!at || (limit - at == 1 ? !has_reason : *at != '\r'))
		return malformed(parser);
	if (mark_hop_by_hop(parser->loop, parser->message, &section->fields))
		return parser_refuse(parser, 503, -ENOMEM);
	return 0;
}

/*
 * A whole URL is split in place: the host moves over the scheme, to make room for a NUL and a "/".
 */
static bool split_target(struct fin_http_head *head, char *target)
{
	size_t skip = scheme_len(target), len;
	char *path;

	head->target = target;
	if (strchr(target, '#'))
		return false;
	if (!skip)
		return target[0] == '/' ||
		       (!strcmp(target, "*") && !strcmp(head->method, "OPTIONS"));
	len = strcspn(target + skip, "/?");
	path = target + skip + len;
	head->host = memmove(target, target + skip, len);
	target[len] = '\0';
	if (*path != '/')
		*--path = '/';
	head->target = path;
	return len && is_authority(head->host, len);
}

static bool has_valid_host(struct message *request)
{
	const struct fields *fields = &request->headers.fields;
	const struct field *host = fields_find(fields, TOKEN_HOST);

	if (!host)
		return !request->head.minor_version;
	request->head.host = host->value;
	return !fields_find_from(fields, TOKEN_HOST, host + 1) &&
	       is_authority(host->value, host->value_len);
}

static int check_request(struct parser *parser)
{
	struct message *request = parser->message;
	struct fin_http_head *head = &request->head;

	head->method = request->method_text;
	if (!fields_have(&request->headers.fields, TOKEN_TRANSFER_ENCODING) &&
	    head->length == FIN_HTTP_UNKNOWN)
		head->length = 0;
	request->has_body = head->length;
	if (request->method == METHOD_CONNECT)
		return parser_refuse(parser, 501, -FIN_EHTTP);
	if (!has_valid_host(request) || !split_target(head, request->headers.text.data))
		return malformed(parser);
	/* An expectation of an HTTP/1.0 client is ignored (RFC 9110, 10.1.1). */
	if (head->minor_version && !message_read_expectations(request))
		return parser_refuse(parser, 417, -FIN_EHTTP);
	return 0;
}

static int check_response(struct parser *parser)
{
	struct message *response = parser->message;
	int status = response->head.status;

	response->has_body = !parser->answers_head && status_has_body(status) &&
			     response->head.length;
	return status < 100 || (status == 101 && !parser->expects_upgrade) ? malformed(parser) : 0;
}

/* The only coding that we know is chunked (RFC 9112, 6). */
static int begin_body(struct parser *parser)
{
	const struct message *message = parser->message;
	const struct fields *fields = &message->headers.fields;
	const struct field *coding = fields_find(fields, TOKEN_TRANSFER_ENCODING);

	parser->part = message->has_body ? PART_BODY : PART_END;
	parser->left = message->has_body && !coding ? message->head.length : 0;
	if (!message->has_body || !coding)
		return 0;
	if (fields_find_from(fields, TOKEN_TRANSFER_ENCODING, coding + 1) ||
	    strcasecmp(coding->value, "chunked") != 0 || !message->head.minor_version)
		return malformed(parser);
	chunks_begin(parser);
	return 0;
}

int head_assemble(struct parser *parser)
{
	struct message *message = parser->message;
	struct fin_http_head *head = &message->head;
	int err;

	head->method = head->target = head->host = head->reason = "";
	err = index_section(parser, &message->headers, parser->fields_at);
	if (err || !fields_read_length(&message->headers.fields, &head->length))
		return err ?: malformed(parser);
	head->major_version = 1;
	head->headers = message->headers.list;
	head->nr_headers = message->headers.fields.count;
	err = parser->is_response ? check_response(parser) : check_request(parser);
	err = err ?: begin_body(parser);
	parser->keep_alive = (head->minor_version || (message->options & OPTION_KEEP_ALIVE)) &&
			     !(message->options & OPTION_CLOSE) && !parser_ends_at_eof(parser);
	return err;
}

int trailers_assemble(struct parser *parser)
{
	return index_section(parser, &parser->message->trailers, 0);
}
