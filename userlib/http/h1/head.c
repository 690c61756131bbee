// SPDX-License-Identifier: MIT
/* Completing a message from what llhttp has parsed, and checking the rules that it does not check. */
#include "http/h1/h1.h"

static int index_section(struct parser *parser, struct section *section)
{
	int err = message_index(parser->loop, parser->message, section);

	return err ? parser_refuse(parser, err == -ENOMEM ? 503 : 400, err) : 0;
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
		return parser_refuse(parser, 400, -FIN_EHTTP);
	/* An expectation of an HTTP/1.0 client is ignored (RFC 9110, 10.1.1). */
	if (head->minor_version && !message_read_expectations(request))
		return parser_refuse(parser, 417, -FIN_EHTTP);
	return 0;
}

static int check_response(struct parser *parser)
{
	struct message *response = parser->message;
	struct fin_http_head *head = &response->head;
	const char *reason = response->headers.text.data;
	int status = parser->llhttp.status_code;

	head->status = status;
	head->reason = reason;
	response->has_body = !parser->answers_head && status_has_body(status) && head->length;
	if (!response->has_body)
		parser->llhttp.flags |= F_SKIPBODY;
	if (status == 101 && !parser->expects_upgrade)
		return -FIN_EHTTP;
	return status < 100 || !is_field_text(reason, strlen(reason)) ? -FIN_EHTTP : 0;
}

/* The only coding that we know is chunked, and with it there is no other framing (RFC 9112, 6). */
static bool has_clear_framing(const struct parser *parser)
{
	const struct fields *fields = &parser->message->headers.fields;
	const struct field *coding = fields_find(fields, TOKEN_TRANSFER_ENCODING);
	uint16_t flags = parser->llhttp.flags;

	if ((flags & F_SKIPBODY) && !(flags & F_CONTENT_LENGTH))
		return true;
	if (!coding)
		return !(flags & F_TRANSFER_ENCODING) && parser->llhttp.content_length <= INT64_MAX;
	return !fields_find_from(fields, TOKEN_TRANSFER_ENCODING, coding + 1) &&
	       !strcasecmp(coding->value, "chunked") && parser->message->head.minor_version &&
	       (flags & (F_CHUNKED | F_CONTENT_LENGTH)) == F_CHUNKED;
}

int head_assemble(struct parser *parser)
{
	const llhttp_t *llhttp = &parser->llhttp;
	struct message *message = parser->message;
	struct fin_http_head *head = &message->head;
	int err;

	if (llhttp->http_major != 1)
		return parser_refuse(parser, 505, -FIN_EHTTP);
	head->minor_version = llhttp->http_minor > 0;
	head->length = llhttp->flags & F_CONTENT_LENGTH ? llhttp->content_length : FIN_HTTP_UNKNOWN;
	head->method = head->target = head->host = head->reason = "";
	err = index_section(parser, &message->headers);
	if (err)
		return err;
	head->headers = message->headers.list;
	head->nr_headers = message->headers.nr_fields;
	err = llhttp->type == HTTP_REQUEST ? check_request(parser) : check_response(parser);
	if (!err && !has_clear_framing(parser))
		return parser_refuse(parser, 400, -FIN_EHTTP);
	parser->keep_alive = llhttp_should_keep_alive(llhttp) && !(message->options & OPTION_CLOSE);
	return err;
}

int trailers_assemble(struct parser *parser)
{
	struct section *trailers = &parser->message->trailers;

	return trailers->nr_fields ? index_section(parser, trailers) : 0;
}
