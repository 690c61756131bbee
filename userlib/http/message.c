// SPDX-License-Identifier: MIT
/* Indexing a message that has been received, and what its head says. */
#include <stdalign.h>

#include "http/message.h"
#include "util/macros.h"

enum method method_of(const char *text)
{
	static const char names[][8] = {
		[METHOD_GET] = "GET",	      [METHOD_HEAD] = "HEAD",
		[METHOD_POST] = "POST",	      [METHOD_PUT] = "PUT",
		[METHOD_PATCH] = "PATCH",     [METHOD_DELETE] = "DELETE",
		[METHOD_OPTIONS] = "OPTIONS", [METHOD_TRACE] = "TRACE",
		[METHOD_CONNECT] = "CONNECT",
	};

	for (size_t method = METHOD_GET; method < ARRAY_SIZE(names); method++) {
		if (!strcmp(text, names[method]))
			return method;
	}
	return METHOD_OTHER;
}

/*
 * Make room for @count calls of section_add(). That is at least 16 bytes behind the text, which may move.
 * Returns 0 or -ENOMEM.
 */
int section_reserve(struct fin_loop *loop, struct section *section, size_t count)
{
	size_t arrays_at = (section->text.len + alignof(struct field)) & -alignof(struct field);

	if (buffer_reserve(loop, &section->text,
			   arrays_at - section->text.len + count * sizeof(struct field) +
				   (count + 1) * sizeof(*section->list)))
		return -ENOMEM;
	section->fields = (struct fields){ .at = (void *)(section->text.data + arrays_at) };
	section->list = (void *)(section->fields.at + count);
	section->list[count] = (struct fin_http_header){ 0 };
	return 0;
}

/* Returns false if the request expects something that is not known. */
bool message_read_expectations(struct message *request)
{
	for_each_field_named(field, &request->headers.fields, TOKEN_EXPECT)
	{
		struct element element;

		for (const char *list = field->value; list_next(&list, &element);) {
			if (!ELEMENT_IS(element, "100-continue"))
				return false;
			request->expects_continue = request->has_body;
		}
	}
	return true;
}

/* Whether a message asks for, or announces, a switch to @protocol. */
bool message_upgrades_to(const struct message *message, const char *protocol)
{
	return message->head.minor_version && (message->options & OPTION_UPGRADE) &&
	       fields_list_has(&message->headers.fields, TOKEN_UPGRADE, protocol);
}

const struct fin_http_header *message_trailers(const struct message *message)
{
	static const struct fin_http_header none;

	return message->trailers.list ?: &none;
}

void message_free(struct fin_loop *loop, struct message *message)
{
	fin_block_put(loop, message->headers.text.data);
	fin_block_put(loop, message->trailers.text.data);
}

/* A name, with or without a slash and a version (RFC 9110, 7.8). */
bool is_protocol(const char *text)
{
	const char *slash = strchrnul(text, '/');

	return is_token(text, slash - text) && (!*slash || is_token(slash + 1, strlen(slash + 1)));
}

static bool has_media_type(const char *value, const char *type)
{
	size_t len = strcspn(value, "; \t");

	return len == strlen(type) && !strncasecmp(value, type, len);
}

/* Whether a response is of a kind that goes on until its client leaves. */
bool is_endless(const struct response *response)
{
	const char *type = response->length == FIN_HTTP_UNKNOWN ?
				   fields_value(response->fields, TOKEN_CONTENT_TYPE) :
				   NULL;

	return type && (has_media_type(type, "text/event-stream") ||
			has_media_type(type, "multipart/x-mixed-replace"));
}
