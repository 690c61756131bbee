/* SPDX-License-Identifier: GPL-2.0 */
/* The half of translator.h that reads and writes HTTP/1.1. It takes only well-formed text. */
#ifndef SELFTESTS_HTTP_TRANSLATOR_TEXT_H
#define SELFTESTS_HTTP_TRANSLATOR_TEXT_H

#include <ctype.h>

#include <nghttp2/nghttp2.h>

#include "wire.h"

#define MAX_TRANSLATED_FIELDS 64

struct bytes {
	char *at; /* A NUL follows them. */
	size_t len;
};

struct link {
	struct link *next;
	nghttp2_session *session; /* NULL once the connection has ended. */
	int fd;
	bool is_front; /* The library is its server. */
	struct fin_addr addr;
	struct bytes output;
};

enum reading {
	READING_HEAD,
	READING_LENGTH,
	READING_CHUNKS,
	READING_DONE,
};

struct leg {
	struct leg *next;
	struct link *link;
	int fd;
	int32_t id;   /* Its stream, or 0. */
	bool is_last; /* It closes after this stream. */
	bool is_head; /* The request is a HEAD. */
	bool is_old;  /* The request is of HTTP/1.0, so the response has no chunks. */

	struct bytes input;
	enum reading reading;
	uint64_t left; /* What remains of the body, or of the chunk. */
	bool has_ended;

	struct bytes output;
	struct bytes fields; /* The section that is arriving, as text. */
	char method[16], path[256];
	int status;
	size_t unconsumed; /* The bytes of the body in @output, for which the window stays shut. */
	bool has_length, writes_chunks, has_written_head, has_written_end;
};

static inline void bytes_add(struct bytes *bytes, const void *data, size_t len)
{
	bytes->at = realloc(bytes->at, bytes->len + len + 1);
	CHECK(bytes->at);
	*(char *)mempcpy(bytes->at + bytes->len, data, len) = '\0';
	bytes->len += len;
}

static inline void bytes_put(struct bytes *bytes, const char *text)
{
	bytes_add(bytes, text ?: "", text ? strlen(text) : 0);
}

static inline void bytes_drop(struct bytes *bytes, size_t len)
{
	bytes->len -= len;
	if (len)
		memmove(bytes->at, bytes->at + len, bytes->len + 1);
}

/* From HTTP/2 to text. */

/* HTTP/2 has names in lower case, and the tests look for their usual spelling. */
static inline void put_name(struct bytes *bytes, const char *name)
{
	static const char *const odd[] = { "ETag", "TE", "grpc-status", "x-sum" };

	for (size_t i = 0; i < COUNT(odd); i++) {
		if (!strcasecmp(name, odd[i])) {
			bytes_put(bytes, odd[i]);
			return;
		}
	}
	for (const char *at = name; *at; at++)
		bytes_add(bytes, &(char){ at == name || at[-1] == '-' ? toupper(*at) : *at }, 1);
}

static inline void write_field(struct leg *leg, const char *name, const char *value)
{
	if (!strcmp(name, ":status")) {
		leg->status = atoi(value);
	} else if (!strcmp(name, ":method")) {
		snprintf(leg->method, sizeof(leg->method), "%s", value);
		leg->is_head = !strcmp(value, "HEAD");
	} else if (!strcmp(name, ":path")) {
		snprintf(leg->path, sizeof(leg->path), "%s", value);
	} else if (strcmp(name, ":scheme")) {
		leg->has_length |= !strcmp(name, "content-length");
		put_name(&leg->fields, strcmp(name, ":authority") ? name : "host");
		bytes_put(&leg->fields, ": ");
		bytes_put(&leg->fields, value);
		bytes_put(&leg->fields, "\r\n");
	}
}

static inline void write_section(struct leg *leg)
{
	bytes_put(&leg->output, leg->fields.at);
	bytes_put(&leg->output, "\r\n");
	bytes_drop(&leg->fields, leg->fields.len);
}

static inline void write_head(struct leg *leg, bool ends)
{
	bool is_final = !leg->link->is_front || leg->status >= 200;
	char line[300];

	if (leg->link->is_front)
		snprintf(line, sizeof(line), "HTTP/1.1 %d \r\n", leg->status);
	else
		snprintf(line, sizeof(line), "%s %s HTTP/1.1\r\n", leg->method, leg->path);
	bytes_put(&leg->output, line);
	leg->writes_chunks = is_final && !ends && !leg->has_length && !leg->is_old;
	if (leg->writes_chunks)
		bytes_put(&leg->fields, "Transfer-Encoding: chunked\r\n");
	write_section(leg);
	leg->has_length = false;
	leg->has_written_head = is_final;
	leg->has_written_end = ends;
}

static inline void write_data(struct leg *leg, const void *data, size_t len)
{
	char line[24];

	snprintf(line, sizeof(line), "%zx\r\n", len);
	bytes_put(&leg->output, leg->writes_chunks ? line : "");
	bytes_add(&leg->output, data, len);
	bytes_put(&leg->output, leg->writes_chunks ? "\r\n" : "");
	leg->unconsumed += len;
}

static inline void write_end(struct leg *leg)
{
	if (leg->writes_chunks) {
		bytes_put(&leg->output, "0\r\n");
		write_section(leg);
	}
	bytes_drop(&leg->fields, leg->fields.len);
	leg->has_written_end = true;
}

/* From text to HTTP/2. */

struct section {
	nghttp2_nv fields[MAX_TRANSLATED_FIELDS];
	size_t count;
	size_t len; /* How much of the input it takes. */
};

static inline bool has_section(const struct leg *leg)
{
	return leg->input.len && strstr(leg->input.at, "\r\n\r\n");
}

static inline void add_field(struct section *section, const char *name, const char *value)
{
	CHECK(section->count < MAX_TRANSLATED_FIELDS);
	section->fields[section->count++] = (nghttp2_nv){ (uint8_t *)name, (uint8_t *)value,
							  strlen(name), strlen(value), 0 };
}

/* Cut the input's section into lines, and return the first. */
static inline char *cut_section(struct leg *leg, struct section *section, char **rest)
{
	char *end = strstr(leg->input.at, "\r\n\r\n");

	*end = '\0';
	*section = (struct section){ .len = end + 4 - leg->input.at };
	return strtok_r(leg->input.at, "\r\n", rest);
}

static inline void read_fields(struct leg *leg, struct section *section, char **rest)
{
	for (char *name; (name = strtok_r(NULL, "\r\n", rest));) {
		char *value = strchr(name, ':');

		*value = '\0';
		value += 1 + strspn(value + 1, " ");
		if (!strcasecmp(name, "Connection"))
			leg->is_last |= !strcasecmp(value, "close");
		else if (!strcasecmp(name, "Transfer-Encoding"))
			leg->reading = READING_CHUNKS;
		else if (strcasecmp(name, "Host"))
			add_field(section, name, value);
		if (!strcasecmp(name, "Content-Length"))
			leg->left = strtoull(value, NULL, 10);
	}
}

/* Returns false if more text is needed. After the last chunk, *flags says how the body ends. */
static inline bool read_chunk_line(struct leg *leg, uint32_t *flags)
{
	struct section trailers;
	char *rest;

	if (leg->input.len >= 2 && !strncmp(leg->input.at, "\r\n", 2))
		bytes_drop(&leg->input, 2);
	if (!leg->input.len || !(rest = strstr(leg->input.at, "\r\n")))
		return false;
	leg->left = strtoull(leg->input.at, NULL, 16);
	if (leg->left) {
		bytes_drop(&leg->input, rest + 2 - leg->input.at);
		return true;
	}
	if (!has_section(leg))
		return false;
	cut_section(leg, &trailers, &rest);
	read_fields(leg, &trailers, &rest);
	*flags = NGHTTP2_DATA_FLAG_EOF;
	if (trailers.count && leg->id) {
		*flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
		MUST(nghttp2_submit_trailer(leg->link->session, leg->id, trailers.fields,
					    trailers.count));
	}
	bytes_drop(&leg->input, trailers.len);
	leg->reading = READING_DONE;
	return true;
}

static inline ssize_t read_body(nghttp2_session *session, int32_t id, uint8_t *data, size_t len,
				uint32_t *flags, nghttp2_data_source *source, void *ctx)
{
	struct leg *leg = id ? nghttp2_session_get_stream_user_data(session, id) : source->ptr;

	if (!leg)
		return NGHTTP2_ERR_DEFERRED;
	if (!leg->left && read_chunk_line(leg, flags) && leg->reading == READING_DONE)
		return 0;
	len = len < leg->left ? len : leg->left;
	len = len < leg->input.len ? len : leg->input.len;
	if (!len)
		return leg->has_ended ? NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE :
					NGHTTP2_ERR_DEFERRED;
	memcpy(data, leg->input.at, len);
	bytes_drop(&leg->input, len);
	leg->left -= len;
	if (!leg->left && leg->reading == READING_LENGTH) {
		*flags = NGHTTP2_DATA_FLAG_EOF;
		leg->reading = READING_DONE;
	}
	return len;
}

/* Call this after a final head. Returns NULL if no body follows, which goes for no chunks too. */
static inline const nghttp2_data_provider *find_body(struct leg *leg, struct section *head)
{
	static const nghttp2_data_provider body = { .read_callback = read_body };

	if (leg->reading == READING_CHUNKS && !strcmp(leg->input.at + head->len, "0\r\n\r\n")) {
		head->len += strlen("0\r\n\r\n");
		leg->reading = READING_DONE;
	} else if (leg->reading != READING_CHUNKS) {
		leg->reading = leg->left && !leg->is_head ? READING_LENGTH : READING_DONE;
	}
	return leg->reading == READING_DONE ? NULL : &body;
}

static inline void read_request(struct leg *leg)
{
	struct section head;
	char *rest, *line = cut_section(leg, &head, &rest);
	const char *method = strsep(&line, " "), *path = strsep(&line, " ");

	leg->is_last = leg->is_old = !strcmp(line, "HTTP/1.0");
	leg->has_written_head = leg->has_written_end = false;
	leg->unconsumed = 0;
	add_field(&head, ":method", method);
	add_field(&head, ":scheme", "http");
	add_field(&head, ":authority", "a");
	add_field(&head, ":path",
		  strstr(path, "://") ? strchr(strstr(path, "://") + 3, '/') : path);
	read_fields(leg, &head, &rest);
	leg->id = MUST(nghttp2_submit_request(leg->link->session, NULL, head.fields, head.count,
					      find_body(leg, &head), leg));
	bytes_drop(&leg->input, head.len);
}

static inline void read_response(struct leg *leg)
{
	nghttp2_session *session = leg->link->session;
	struct section head;
	char *rest, *status = cut_section(leg, &head, &rest) + strlen("HTTP/1.1 ");

	status[3] = '\0';
	add_field(&head, ":status", status);
	read_fields(leg, &head, &rest);
	if (*status == '1')
		MUST(nghttp2_submit_headers(session, 0, leg->id, NULL, head.fields, head.count,
					    NULL));
	else
		MUST(nghttp2_submit_response(session, leg->id, head.fields, head.count,
					     find_body(leg, &head)));
	bytes_drop(&leg->input, head.len);
}

/* Pass on what the test has written. Returns true if there may be more to do at once. */
static inline bool read_text(struct leg *leg)
{
	static uint8_t unwanted[1 << 16];

	if (leg->reading == READING_HEAD) {
		if (!has_section(leg))
			return false;
		(leg->link->is_front ? read_request : read_response)(leg);
		return true;
	}
	if (leg->id) {
		nghttp2_session_resume_data(leg->link->session, leg->id);
		return false;
	}
	/* The stream has closed. The next request comes after the rest of this one's body. */
	if (leg->reading != READING_DONE)
		return read_body(NULL, 0, unwanted, sizeof(unwanted), &(uint32_t){ 0 },
				 &(nghttp2_data_source){ .ptr = leg }, NULL) >= 0;
	leg->reading = READING_HEAD;
	return true;
}

#endif
