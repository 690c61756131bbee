// SPDX-License-Identifier: MIT
/* Writing the parts of a head, and a body in its framing. */
#include "http/h1/h1.h"

#define CHUNK_FRAMING_MAX 24

char *put_field(char *out, const struct field *field)
{
	out = mempcpy(mempcpy(out, field->name, field->name_len), ": ", 2);
	return mempcpy(mempcpy(out, field->value, field->value_len), "\r\n", 2);
}

/* This leaves out those that manage the connection, which the caller writes itself. */
char *put_fields(char *out, const struct fields *fields)
{
	for_each_field(field, fields)
	{
		if (field->token != TOKEN_CONNECTION && field->token != TOKEN_KEEP_ALIVE)
			out = put_field(out, field);
	}
	return out;
}

char *put_framing(char *out, uint64_t len)
{
	if (len == FIN_HTTP_UNKNOWN)
		return stpcpy(out, "Transfer-Encoding: chunked\r\n");
	return stpcpy(put_number(stpcpy(out, "Content-Length: "), len, 10), "\r\n");
}

char *put_upgrade(char *out, const char *protocol)
{
	return stpcpy(stpcpy(stpcpy(out, "Connection: Upgrade\r\nUpgrade: "), protocol), "\r\n");
}

char *put_status_line(char *out, const struct response *response)
{
	out = stpcpy(put_number(stpcpy(out, "HTTP/1.1 "), response->status, 10), " ");
	return stpcpy(stpcpy(out, response->reason ?: status_reason(response->status)), "\r\n");
}

char *put_request_line(char *out, const struct request *request)
{
	out = stpcpy(stpcpy(out, request->method), " ");
	return stpcpy(put_target(out, request->target, request->target_len), " HTTP/1.1\r\n");
}

/* Write all of a request's head that follows its line and the Host that the caller adds. */
char *put_request_fields(char *out, const struct request *request, bool closes)
{
	out = put_fields(out, request->fields);
	if (request_has_framing(request))
		out = put_framing(out, request->length);
	if (request->upgrade)
		out = put_upgrade(out, request->upgrade);
	else if (closes)
		out = stpcpy(out, "Connection: close\r\n");
	else if (request->takes_trailers)
		out = stpcpy(out, "Connection: TE\r\nTE: trailers\r\n");
	return stpcpy(out, "\r\n");
}

/* What the two functions above write at most, with room for a Host but not for its value. */
size_t request_head_size(const struct request *request)
{
	return OWN_HEADERS_SIZE + strlen(request->method) + 3 * request->target_len +
	       fields_size(request->fields) + (request->upgrade ? strlen(request->upgrade) : 0);
}

/* Returns 0, FIN_HTTP_FULL, or an error; after any but -EMSGSIZE the message cannot go on. */
int write_piece(struct body_writer *body, struct output *output, const void *data, size_t len)
{
	char *block, *end;

	if (len > body->left)
		return -EMSGSIZE;
	if (!len)
		return output->is_full ? FIN_HTTP_FULL : 0;
	block = end = fin_block_get(output->loop, len + (body->chunked ? CHUNK_FRAMING_MAX : 0));
	if (!block)
		return -ENOMEM;
	if (body->chunked)
		end = stpcpy(put_number(end, len, 16), "\r\n");
	end = mempcpy(end, data, len);
	if (body->chunked)
		end = stpcpy(end, "\r\n");
	if (body->left != FIN_HTTP_UNKNOWN)
		body->left -= len;
	return output_piece(output, block, end - block);
}

/* As write_piece(). */
int write_pipe(struct body_writer *body, struct output *output, struct fin_pipe *pipe, size_t len)
{
	char *line;
	int result;

	if (len > body->left)
		return -EMSGSIZE;
	if (body->left != FIN_HTTP_UNKNOWN)
		body->left -= len;
	if (!body->chunked)
		return output_pipe(output, pipe, len);
	line = fin_block_get(output->loop, CHUNK_FRAMING_MAX);
	if (!line)
		return -ENOMEM;
	result = output_block(output, line, stpcpy(put_number(line, len, 16), "\r\n") - line);
	result = result ?: output_pipe(output, pipe, len);
	return result < 0 ? result : output_lent(output, "\r\n", 2) ?: result;
}

/* Returns -ENODATA if the body is shorter than announced. Only chunks can be followed by @trailers. */
int write_end(struct body_writer *body, struct output *output, const struct fields *trailers)
{
	char *block, *end;

	if (body->left && body->left != FIN_HTTP_UNKNOWN)
		return -ENODATA;
	body->left = 0;
	if (!body->chunked)
		return 0;
	block = fin_block_get(output->loop, sizeof("0\r\n\r\n") + fields_size(trailers));
	if (!block)
		return -ENOMEM;
	end = stpcpy(block, "0\r\n");
	for_each_field(field, trailers)
	{
		if (may_be_trailer(field))
			end = put_field(end, field);
	}
	return output_block(output, block, stpcpy(end, "\r\n") - block);
}
