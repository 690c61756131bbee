// SPDX-License-Identifier: MIT
/*
 * Building a struct fin_http_head from what llhttp has parsed, and checking the rules that llhttp
 * does not check.
 */
#include <stdalign.h>

#include "http/message.h"

/* A summary of the headers that the checks in this file depend on. */
struct header_summary {
	int hosts;
	int codings;
	bool chunked;
	bool close;
	bool unknown_expectation;
};

static void note_header(struct parser *parser, struct header_summary *summary, const char *name,
			size_t len, const char *value)
{
	if (IS_NAMED(name, len, "Host")) {
		summary->hosts++;
		parser->head.host = value;
	} else if (IS_NAMED(name, len, "Transfer-Encoding")) {
		summary->codings++;
		summary->chunked = !strcasecmp(value, "chunked");
	} else if (IS_NAMED(name, len, "Connection")) {
		summary->close |= fin_http_has_token(value, "close");
	} else if (IS_NAMED(name, len, "Keep-Alive")) {
		parser->keep_alive_header = value;
	} else if (IS_NAMED(name, len, "Expect") && parser->head.minor_version) {
		parser->expects_continue = true;
		summary->unknown_expectation |= strcasecmp(value, "100-continue") != 0;
	}
}

static int list_headers(struct parser *parser, struct header_summary *summary)
{
	size_t count = parser->head.nr_headers;
	size_t gap = -parser->text.len % alignof(struct fin_http_header);
	struct fin_http_header *headers;
	char *name;

	if (buffer_reserve(parser->loop, &parser->text, gap + (count + 1) * sizeof(*headers)))
		return parser_refuse(parser, 503, -ENOMEM);
	headers = (void *)(parser->text.data + parser->text.len + gap);
	name = strchr(parser->text.data, '\0') + 1;
	for (size_t i = 0; i < count; i++) {
		size_t name_len = strlen(name);
		char *value = name + name_len + 1, *end = strchr(value, '\0'), *next = end + 1;

		while (end > value && (end[-1] == ' ' || end[-1] == '\t'))
			*--end = '\0';
		headers[i] = (struct fin_http_header){ name, value };
		note_header(parser, summary, name, name_len, value);
		if (!is_token(name))
			return parser_refuse(parser, 400, -FIN_EHTTP);
		name = next;
	}
	headers[count] = (struct fin_http_header){ 0 };
	parser->head.headers = headers;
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

static int check_request(struct parser *parser, const struct header_summary *summary)
{
	struct fin_http_head *head = &parser->head;

	head->method = parser->line.method;
	if (!summary->codings && head->length == FIN_HTTP_UNKNOWN)
		head->length = 0;
	parser->has_body = head->length;
	if (!strcmp(head->method, "CONNECT"))
		return parser_refuse(parser, 501, -FIN_EHTTP);
	if (summary->hosts > 1 || (!summary->hosts && head->minor_version) ||
	    !is_authority(head->host, strlen(head->host)) || !split_target(head, parser->text.data))
		return parser_refuse(parser, 400, -FIN_EHTTP);
	return summary->unknown_expectation ? parser_refuse(parser, 417, -FIN_EHTTP) : 0;
}

static int check_response(struct parser *parser)
{
	struct fin_http_head *head = &parser->head;
	int status = parser->llhttp.status_code;

	head->host = "";
	head->status = status;
	head->reason = parser->text.data;
	parser->has_body = !parser->answers_head && status >= 200 && status != 204 &&
			   status != 304 && head->length;
	if (!parser->has_body)
		parser->llhttp.flags |= F_SKIPBODY;
	if (status == 101 && !parser->expects_upgrade)
		return -FIN_EHTTP;
	return status < 100 || !is_field_text(head->reason) ? -FIN_EHTTP : 0;
}

/* The only coding that we know is chunked, and with it there is no other framing (RFC 9112, 6). */
static bool has_clear_framing(const struct parser *parser, const struct header_summary *summary)
{
	uint16_t flags = parser->llhttp.flags;

	if ((flags & F_SKIPBODY) && !(flags & F_CONTENT_LENGTH))
		return true;
	if (!summary->codings)
		return !(flags & F_TRANSFER_ENCODING) && parser->llhttp.content_length <= INT64_MAX;
	return summary->codings == 1 && summary->chunked && parser->head.minor_version &&
	       (flags & (F_CHUNKED | F_CONTENT_LENGTH)) == F_CHUNKED;
}

int head_assemble(struct parser *parser)
{
	const llhttp_t *llhttp = &parser->llhttp;
	struct fin_http_head *head = &parser->head;
	struct header_summary summary = { 0 };
	int err;

	if (llhttp->http_major != 1)
		return parser_refuse(parser, 505, -FIN_EHTTP);
	head->minor_version = llhttp->http_minor;
	head->length = llhttp->flags & F_CONTENT_LENGTH ? llhttp->content_length : FIN_HTTP_UNKNOWN;
	head->method = head->target = head->host = head->reason = "";
	err = list_headers(parser, &summary);
	if (err)
		return err;
	err = llhttp->type == HTTP_REQUEST ? check_request(parser, &summary) :
					     check_response(parser);
	if (!err && !has_clear_framing(parser, &summary))
		return parser_refuse(parser, 400, -FIN_EHTTP);
	parser->keep_alive = llhttp_should_keep_alive(llhttp) && !summary.close;
	return err;
}
