// SPDX-License-Identifier: MIT
/*
 * Heads and trailers in HTTP/2. nghttp2 has checked their characters, the order of their fields, their
 * Content-Length, and that none manages a connection. A message that is received is made to look as it
 * would in HTTP/1.1: it has a Host, and one Cookie.
 *
 * Several sections can arrive before the first is taken, so a stream records them one after another. Each
 * field is a struct record and its two strings, and a record with no name ends the section.
 */
#include <stdlib.h>

#include "http/h2/h2.h"

/* Beyond the limit, this much more is decoded so that the request can get a 431. Then it is reset. */
#define OVERSIZE_FACTOR 4

/* A field counts as it does in HTTP/1, with a colon, a space and a CRLF. */
#define FIELD_OVERHEAD 4

struct record {
	uint32_t name_len;
	uint32_t value_len; /* At the end of a section, whether that is too large. */
};

/* The fields whose names begin with a colon. Any may be NULL. */
struct pseudo_fields {
	const char *method;
	const char *scheme;
	const char *authority;
	const char *path;
	const char *status;
};

/* A section that is being taken. */
struct taking {
	struct section *section;
	size_t len; /* That of its records. */
	size_t count;
	size_t cookies_len; /* That of their values, each with two bytes for a separator. */
	size_t path_len;
	bool is_oversize;
	char *spare; /* Room for a joined Cookie and an encoded path. */
	struct pseudo_fields pseudo;
};

static inline void trim(const char **text, size_t *len)
{
	for (; *len && (**text == ' ' || **text == '\t'); --*len)
		++*text;
	while (*len && ((*text)[*len - 1] == ' ' || (*text)[*len - 1] == '\t'))
		--*len;
}

/* Recording. */

/* Returns 0, or an error if the stream has to be reset. */
int h2_record_field(struct h2_stream *stream, const char *name, size_t name_len, const char *value,
		    size_t value_len)
{
	size_t limit = stream->session->limits->bytes;
	struct buffer *sections = &stream->sections;
	char *out;

	stream->section_size += name_len + value_len + FIELD_OVERHEAD;
	if (stream->section_size > limit)
		return stream->section_size / OVERSIZE_FACTOR > limit ? -EMSGSIZE : 0;
	if (name_len == strlen(":status") && !memcmp(name, ":status", name_len))
		stream->is_interim = value[0] == '1';
	trim(&value, &value_len);
	if (buffer_reserve(h2_loop(stream), sections,
			   sizeof(struct record) + name_len + value_len + 2))
		return -ENOMEM;
	out = mempcpy(sections->data + sections->len, &(struct record){ name_len, value_len },
		      sizeof(struct record));
	out = mempcpy(mempcpy(out, name, name_len + 1), value, value_len);
	*out++ = '\0';
	sections->len = out - sections->data;
	return 0;
}

/* Interim heads count towards the size of the next, so that a server cannot send them for ever. */
int h2_record_end(struct h2_stream *stream)
{
	struct record end = { 0, stream->section_size > stream->session->limits->bytes };

	if (!stream->is_interim)
		stream->section_size = 0;
	stream->nr_sections++;
	return buffer_append(h2_loop(stream), &stream->sections, &end, sizeof(end));
}

/* Taking. */

/* Read the record at *at, and move past it. Returns false at the end of the section. */
static inline bool next_record(const char **at, struct field *field)
{
	struct record record;

	memcpy(&record, *at, sizeof(record));
	*at += sizeof(record);
	*field = (struct field){ .name = *at, .value_len = record.value_len };
	if (!record.name_len)
		return false;
	field->name_len = record.name_len;
	field->value = *at + record.name_len + 1;
	*at = field->value + record.value_len + 1;
	return true;
}

static void measure(struct taking *taking, const char *start)
{
	const char *at = start;
	struct field field;

	while (next_record(&at, &field)) {
		taking->count++;
		if (field.name_len == strlen("cookie") &&
		    !memcmp(field.name, "cookie", field.name_len))
			taking->cookies_len += field.value_len + 2;
		else if (field.name_len == strlen(":path") &&
			 !memcmp(field.name, ":path", field.name_len))
			taking->path_len = field.value_len;
	}
	taking->is_oversize = field.value_len;
	taking->len = at - start;
}

/* nghttp2 refuses any other than these five, which two letters tell apart. */
static void note_pseudo_field(struct pseudo_fields *pseudo, const struct field *field)
{
	if (field->name[1] == 'm')
		pseudo->method = field->value;
	else if (field->name[1] == 'a')
		pseudo->authority = field->value;
	else if (field->name[1] == 'p')
		pseudo->path = field->value;
	else if (field->name[2] == 'c')
		pseudo->scheme = field->value;
	else
		pseudo->status = field->value;
}

/* A client may split its Cookie, so that the parts compress better (RFC 9113, 8.2.3). */
static void join_cookie(struct taking *taking, struct field *cookie, const struct field *part)
{
	char *end = taking->spare + cookie->value_len;

	if (cookie->value_len && part->value_len)
		end = stpcpy(end, "; ");
	end = stpcpy(end, part->value);
	*cookie = *part;
	cookie->value = taking->spare;
	cookie->value_len = end - taking->spare;
}

static void index_fields(struct taking *taking)
{
	struct section *section = taking->section;
	const char *at = section->text.data;
	struct field field, cookie = { 0 };

	while (next_record(&at, &field)) {
		if (field.name[0] == ':') {
			note_pseudo_field(&taking->pseudo, &field);
			continue;
		}
		field.token = token_of(field.name, field.name_len);
		field.is_for_one_hop = known_fields[field.token].is_for_one_hop;
		if (field.token == TOKEN_COOKIE)
			join_cookie(taking, &cookie, &field);
		else
			section_add(section, &field);
	}
	if (cookie.name)
		section_add(section, &cookie);
	taking->spare += taking->cookies_len;
	section->list[section->fields.count] = (struct fin_http_header){ 0 };
}

/* Move the stream's first section into taking->section. Returns 0, -EMSGSIZE or -ENOMEM. */
static int take_section(struct h2_stream *stream, struct taking *taking)
{
	const char *start = stream->sections.data + stream->sections_taken;
	struct section *section = taking->section;
	size_t spare_len;

	measure(taking, start);
	stream->sections_taken += taking->len;
	stream->nr_sections--;
	if (taking->is_oversize)
		return -EMSGSIZE;
	spare_len = taking->cookies_len + 3 * taking->path_len + 1;
	if (taking->len == stream->sections.len) {
		section->text = stream->sections;
		stream->sections = (struct buffer){ 0 };
		stream->sections_taken = 0;
	} else if (buffer_append(h2_loop(stream), &section->text, start, taking->len)) {
		return -ENOMEM;
	}
	if (buffer_reserve(h2_loop(stream), &section->text, spare_len))
		return -ENOMEM;
	section->text.len += spare_len;
	if (section_reserve(h2_loop(stream), section, taking->count))
		return -ENOMEM;
	taking->spare = section->text.data + taking->len;
	index_fields(taking);
	return section->fields.count > stream->session->limits->headers ? -EMSGSIZE : 0;
}

/* Whether the head that has just been taken is all that the stream has. */
static bool ends_with_head(const struct h2_stream *stream)
{
	return stream->has_input_ended && !stream->input.len && !stream->nr_sections;
}

static bool complete_head(struct message *message)
{
	struct fin_http_head *head = &message->head;

	head->major_version = 2;
	head->minor_version = 1;
	head->headers = message->headers.list;
	head->nr_headers = message->headers.fields.count;
	return fields_read_length(&message->headers.fields, &head->length);
}

static bool read_host(struct message *request, const char *authority)
{
	struct section *section = &request->headers;
	const struct field *host = fields_find(&section->fields, TOKEN_HOST);

	if (host && (fields_find_from(&section->fields, TOKEN_HOST, host + 1) ||
		     (authority && strcasecmp(authority, host->value) != 0)))
		return false;
	if (!host && !authority)
		return false;
	request->head.host = authority ?: host->value;
	/* The fields with a colon have left room for it. */
	if (!host) {
		section_add(section, &(struct field){ "host", authority, strlen("host"),
						      strlen(authority), TOKEN_HOST, false });
		section->list[section->fields.count] = (struct fin_http_header){ 0 };
	}
	return is_authority(request->head.host, strlen(request->head.host));
}

static bool read_target(struct message *request, const struct taking *taking)
{
	const char *path = taking->pseudo.path, *scheme = taking->pseudo.scheme;

	if (!path || !scheme ||
	    (strcasecmp(scheme, "https") != 0 && strcasecmp(scheme, "http") != 0))
		return false;
	if (path[0] != '/' && (strcmp(path, "*") != 0 || request->method != METHOD_OPTIONS))
		return false;
	request->head.target = taking->spare;
	*put_target(taking->spare, path, taking->path_len) = '\0';
	return !strpbrk(path, "# \t");
}

/* Returns 0, or the status with which to refuse the request. */
static int read_request(struct h2_stream *stream, struct message *request,
			const struct taking *taking)
{
	struct fin_http_head *head = &request->head;
	const char *method = taking->pseudo.method;

	if (!method || strlen(method) > MAX_METHOD || method_of(method) == METHOD_CONNECT)
		return 501;
	head->method = method;
	request->method = method_of(method);
	if (!read_target(request, taking) || !read_host(request, taking->pseudo.authority) ||
	    !complete_head(request))
		return 400;
	if (strlen(head->target) > stream->session->limits->target)
		return 414;
	if (ends_with_head(stream))
		head->length = 0;
	request->has_body = head->length;
	if (fields_have(&request->headers.fields, TOKEN_TE))
		request->options = OPTION_TE;
	return message_read_expectations(request) ? 0 : 417;
}

/* The three that follow need a complete section. After an error, *refusal is the status to answer with. */
int h2_take_request(struct h2_stream *stream, struct message *request, int *refusal)
{
	struct taking taking = { .section = &request->headers };
	struct fin_http_head *head = &request->head;
	int err = take_section(stream, &taking);

	head->method = head->target = head->host = head->reason = "";
	if (err) {
		*refusal = err == -ENOMEM ? 503 : 431;
		return err;
	}
	*refusal = read_request(stream, request, &taking);
	if (!*refusal)
		return 0;
	return *refusal == 414 ? -EMSGSIZE : -FIN_EHTTP;
}

/* @response must be zeroed. */
int h2_take_response(struct h2_stream *stream, struct message *response, bool answers_head)
{
	struct taking taking = { .section = &response->headers };
	struct fin_http_head *head = &response->head;
	int err = take_section(stream, &taking);

	if (err)
		return err;
	/* nghttp2 asks only for three digits. */
	if (!taking.pseudo.status || taking.pseudo.status[0] == '0' || !complete_head(response))
		return -FIN_EHTTP;
	head->method = head->target = head->host = "";
	head->status = (int)strtol(taking.pseudo.status, NULL, 10);
	head->reason = status_reason(head->status);
	if (answers_head || !status_has_body(head->status))
		return 0;
	/* Even a body of no bytes can have trailers. */
	response->has_body = !ends_with_head(stream);
	if (!response->has_body)
		head->length = 0;
	return 0;
}

int h2_take_trailers(struct h2_stream *stream, struct message *message)
{
	return take_section(stream, &(struct taking){ .section = &message->trailers });
}

/* Sending. nghttp2 copies the fields, with their names in lower case. */

/* These manage an HTTP/1 connection, or are sent in another form. */
#define LEFT_OUT                                                                                \
	(TOKEN_BIT(TOKEN_CONNECTION) | TOKEN_BIT(TOKEN_KEEP_ALIVE) | TOKEN_BIT(TOKEN_UPGRADE) | \
	 TOKEN_BIT(TOKEN_PROXY_CONNECTION) | TOKEN_BIT(TOKEN_TE) | TOKEN_BIT(TOKEN_HOST))

/* Those with a colon, Content-Length and TE. */
#define OWN_FIELDS 6

struct field_list {
	nghttp2_nv *at; /* It is a block. */
	size_t count;
	char length[24];
};

static int list_reserve(struct fin_loop *loop, struct field_list *list, const struct fields *fields)
{
	list->count = 0;
	list->at = fin_block_get(loop, (fields->count + OWN_FIELDS) * sizeof(nghttp2_nv));
	return list->at ? 0 : -ENOMEM;
}

static inline void add(struct field_list *list, const char *name, size_t name_len,
		       const char *value, size_t value_len)
{
	trim(&value, &value_len);
	list->at[list->count++] = (nghttp2_nv){ (uint8_t *)name, (uint8_t *)value, name_len,
						value_len, NGHTTP2_NV_FLAG_NONE };
}

static void add_text(struct field_list *list, const char *name, const char *value)
{
	add(list, name, strlen(name), value, strlen(value));
}

static void add_fields(struct field_list *list, const struct fields *fields, uint64_t length)
{
	for_each_field(field, fields)
	{
		if (!(TOKEN_BIT(field->token) & LEFT_OUT))
			add(list, field->name, field->name_len, field->value, field->value_len);
	}
	if (length != FIN_HTTP_UNKNOWN)
		add(list, "content-length", strlen("content-length"), list->length,
		    put_number(list->length, length, 10) - list->length);
}

/* Open @stream, which must be zeroed. Returns 0, -ENOMEM, or -FIN_EREFUSED if the connection takes no more. */
int h2_put_request(struct h2_session *session, struct h2_stream *stream,
		   const struct request *request, const char *authority, bool is_secure)
{
	struct fin_loop *loop = session->output->loop;
	char *path = fin_block_get(loop, 3 * request->target_len + 1);
	struct field_list list;
	int32_t id;

	if (!path || list_reserve(loop, &list, request->fields)) {
		fin_block_put(loop, path);
		return -ENOMEM;
	}
	add_text(&list, ":method", request->method);
	add_text(&list, ":scheme", is_secure ? "https" : "http");
	add_text(&list, ":authority", authority);
	add(&list, ":path", strlen(":path"), path,
	    put_target(path, request->target, request->target_len) - path);
	add_fields(&list, request->fields,
		   request_has_framing(request) ? request->length : FIN_HTTP_UNKNOWN);
	if (request->takes_trailers || fields_list_has(request->fields, TOKEN_TE, "trailers"))
		add_text(&list, "te", "trailers");
	id = nghttp2_submit_request(session->nghttp2, NULL, list.at, list.count,
				    request->has_body ? &h2_body_provider : NULL, stream);
	fin_block_put(loop, list.at);
	fin_block_put(loop, path);
	if (id < 0)
		return h2_check(session, id) ?: -FIN_EREFUSED;
	h2_stream_open(stream, session, id);
	if (!request->has_body)
		stream->output_state = H2_OUTPUT_ENDED;
	h2_schedule(session);
	return 0;
}

/* It may be an interim one. A final one ends the stream, unless it @has_body. Returns 0 or -ENOMEM. */
int h2_put_response(struct h2_stream *stream, const struct response *response, bool has_body)
{
	struct h2_session *session = stream->session;
	struct field_list list;
	char status[4];
	int result;

	if (stream->is_closed || list_reserve(h2_loop(stream), &list, response->fields))
		return stream->is_closed ? 0 : -ENOMEM;
	add(&list, ":status", strlen(":status"), status,
	    put_number(status, response->status, 10) - status);
	add_fields(&list, response->fields,
		   status_has_body(response->status) ? response->length : FIN_HTTP_UNKNOWN);
	if (response->status < 200)
		result = nghttp2_submit_headers(session->nghttp2, NGHTTP2_FLAG_NONE, stream->id,
						NULL, list.at, list.count, NULL);
	else
		result = nghttp2_submit_response(session->nghttp2, stream->id, list.at, list.count,
						 has_body ? &h2_body_provider : NULL);
	fin_block_put(h2_loop(stream), list.at);
	if (response->status >= 200 && !has_body)
		stream->output_state = H2_OUTPUT_ENDED;
	h2_schedule(session);
	return h2_check(session, result);
}

/* Call this when the last of the body is being framed. Returns 0 or -ENOMEM. */
int h2_put_trailers(struct h2_stream *stream)
{
	struct field_list list;
	int result;

	if (list_reserve(h2_loop(stream), &list, &stream->trailers))
		return -ENOMEM;
	for_each_field(field, &stream->trailers)
	{
		if (may_be_trailer(field))
			add(&list, field->name, field->name_len, field->value, field->value_len);
	}
	result = nghttp2_submit_trailer(stream->session->nghttp2, stream->id, list.at, list.count);
	fin_block_put(h2_loop(stream), list.at);
	return h2_check(stream->session, result);
}
