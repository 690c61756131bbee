// SPDX-License-Identifier: MIT
/* A response, whatever its framing: what the handler may send and when, and its body as a sink. */
#include <stdio.h>

#include "http/server/server.h"

static int check(const struct fin_exchange *exchange, const struct response *response,
		 bool may_be_open_ended)
{
	if (exchange->error)
		return exchange->error;
	if (exchange->response_state != RESPONSE_NONE || response->status < 200 ||
	    response->status > 599)
		return -EINVAL;
	if (response->length == FIN_HTTP_UNKNOWN && may_be_open_ended)
		return 0;
	return response->length > INT64_MAX ? -EINVAL : 0;
}

static bool is_bodiless(const struct fin_exchange *exchange, const struct response *response)
{
	return !status_has_body(response->status) || exchange->request.method == METHOD_HEAD;
}

static int send_whole(struct fin_exchange *exchange, const struct response *response,
		      const void *body)
{
	int err = check(exchange, response, false);

	if (err)
		return err;
	exchange->is_bodiless = is_bodiless(exchange, response);
	if (!exchange->is_bodiless && response->length && !body)
		return -EINVAL;
	err = exchange->framing->respond(exchange, response, body);
	if (err)
		return err;
	exchange->status = response->status;
	exchange->response_state = RESPONSE_ENDED;
	exchange->body_bytes = exchange->is_bodiless ? 0 : response->length;
	return 0;
}

int response_send_text(struct fin_exchange *exchange, int status, const char *text)
{
	struct field type;
	struct fields fields = { .at = &type };
	char line[64];

	if (!text)
		snprintf(line, sizeof(line), "%d %s\n", status, status_reason(status));
	fields_add_known(&fields, TOKEN_CONTENT_TYPE, "text/plain; charset=utf-8");
	return send_whole(exchange,
			  &(struct response){ .status = status ?: 200,
					      .fields = &fields,
					      .length = strlen(text ?: line) },
			  text ?: line);
}

/* If @defers, the length must be known, and the head waits for the body's first piece or its end. */
int exchange_begin(struct fin_exchange *exchange, const struct response *response, bool defers)
{
	int err = check(exchange, response, !defers);

	if (err)
		return err;
	exchange->is_bodiless = is_bodiless(exchange, response);
	err = exchange->framing->begin(exchange, response, defers);
	if (err)
		return err;
	exchange->status = response->status;
	exchange->response_state = RESPONSE_STREAMING;
	exchange->is_open_ended = response->length == FIN_HTTP_UNKNOWN;
	exchange->is_endless = is_endless(response);
	return 0;
}

/* Answer with @status. If some of a response has been sent, the client sees that it is incomplete. */
void response_give_up(struct fin_exchange *exchange, int status)
{
	if (exchange->error || exchange->response_state == RESPONSE_ENDED)
		return;
	if (exchange->framing->retract(exchange))
		exchange->response_state = RESPONSE_NONE;
	if (exchange->response_state != RESPONSE_NONE) {
		exchange->response_state = RESPONSE_ENDED;
		exchange->framing->give_up(exchange, true);
	} else if (response_send_text(exchange, status, NULL)) {
		channel_cut(exchange->channel, -ENOMEM);
	}
}

/* The handler's side has failed. If the client can still be given a 500, that is a whole response. */
void response_fail(struct fin_exchange *exchange, int error)
{
	bool has_begun;

	if (exchange->error)
		return;
	has_begun = exchange->response_state != RESPONSE_NONE &&
		    !exchange->framing->retract(exchange);
	if (!has_begun)
		exchange->response_state = RESPONSE_NONE;
	response_give_up(exchange, 500);
	if (has_begun)
		exchange->error = error;
}

/* Every function that ends the exchange returns through here. */
int response_conclude(struct fin_exchange *exchange, int err)
{
	if (err)
		response_fail(exchange, err);
	exchange_release(exchange);
	return err;
}

int exchange_respond(struct fin_exchange *exchange, const struct response *response,
		     const void *body)
{
	return response_conclude(exchange, send_whole(exchange, response, body));
}

/* End an exchange whose body has had a relay. Unless that has reached its end, this is an abort. */
void exchange_finish(struct fin_exchange *exchange)
{
	response_conclude(exchange, exchange->response_state == RESPONSE_ENDED ? 0 : -ECONNABORTED);
}

int exchange_inform(struct fin_exchange *exchange, const struct response *response)
{
	if (exchange->error || exchange->response_state != RESPONSE_NONE ||
	    response->status < 100 || response->status == 101 || response->status > 199)
		return exchange->error ?: -EINVAL;
	exchange->has_continued |= response->status == 100;
	return exchange->framing->inform(exchange, response, NULL);
}

/* The body. */

static struct fin_exchange *exchange_of(struct sink *sink)
{
	return container_of(sink, struct fin_exchange, response_body);
}

static int check_open(const struct fin_exchange *exchange)
{
	return exchange->error ?: exchange->response_state == RESPONSE_STREAMING ? 0 : -EINVAL;
}

static int count(struct fin_exchange *exchange, size_t len, int result)
{
	if (result >= 0)
		exchange->body_bytes += len;
	return result;
}

static int write_body(struct sink *sink, const void *data, size_t len)
{
	struct fin_exchange *exchange = exchange_of(sink);
	/* The error stops a producer that would otherwise write for ever. */
	int err = check_open(exchange) ?: exchange->is_bodiless ? -ENODATA : 0;

	return err ?: count(exchange, len, exchange->framing->write(exchange, data, len));
}

static int write_block(struct sink *sink, char **block, size_t len)
{
	struct fin_exchange *exchange = exchange_of(sink);

	if (!exchange->framing->write_block)
		return write_body(sink, *block, len);
	return check_open(exchange) ?:
		       count(exchange, len, exchange->framing->write_block(exchange, block, len));
}

static int end_body(struct sink *sink, const struct fields *trailers)
{
	struct fin_exchange *exchange = exchange_of(sink);
	int err = check_open(exchange) ?: exchange->framing->end(exchange, trailers);

	if (!err)
		exchange->response_state = RESPONSE_ENDED;
	return err;
}

static int write_file(struct sink *sink, int fd, int64_t offset, size_t len)
{
	struct fin_exchange *exchange = exchange_of(sink);

	if (!exchange->framing->write_file)
		return -EOPNOTSUPP;
	return check_open(exchange) ?:
				      count(exchange, len,
					    exchange->framing->write_file(exchange, fd, offset, len));
}

static int flush(struct sink *sink)
{
	struct fin_exchange *exchange = exchange_of(sink);

	return check_open(exchange) ?: exchange->framing->flush(exchange);
}

static size_t room(struct sink *sink)
{
	struct fin_exchange *exchange = exchange_of(sink);

	return exchange->framing->room && !check_open(exchange) ?
		       exchange->framing->room(exchange) :
		       0;
}

static bool takes_pipes(struct sink *sink)
{
	const struct fin_exchange *exchange = exchange_of(sink);

	return exchange->framing->write_pipe && !exchange->is_secure && !exchange->is_bodiless;
}

static int write_body_pipe(struct sink *sink, struct fin_pipe *pipe, size_t len)
{
	struct fin_exchange *exchange = exchange_of(sink);

	return check_open(exchange) ?:
		       count(exchange, len, exchange->framing->write_pipe(exchange, pipe, len));
}

const struct sink_ops response_body_ops = {
	.write = write_body,
	.write_block = write_block,
	.end = end_body,
	.write_file = write_file,
	.flush = flush,
	.room = room,
	.takes_pipes = takes_pipes,
	.write_pipe = write_body_pipe,
};

/* The public calls, which validate what they are given. */

/* Call fields_release() afterwards in any case. */
int response_import(struct fin_exchange *exchange, const struct fin_http_response *theirs,
		    struct response *response, struct field_array *array, const void **body)
{
	struct fin_http_response copy;
	int err = fin_opts_read(&copy, sizeof(copy), theirs) ?: exchange->error;

	array->fields.at = array->first;
	err = err ?: fields_import(exchange->loop, array, copy.headers);
	if (err)
		return err;
	*response = (struct response){ copy.status ?: 200, copy.reason, &array->fields,
				       copy.body_len };
	*body = copy.body;
	return copy.reason && !is_field_text(copy.reason, strlen(copy.reason)) ? -FIN_EHEADER : 0;
}

int fin_exchange_respond(struct fin_exchange *exchange, const struct fin_http_response *theirs)
{
	struct field_array array;
	struct response response;
	const void *body;
	int err = response_import(exchange, theirs, &response, &array, &body);

	err = err ?: send_whole(exchange, &response, body);
	fields_release(exchange->loop, &array);
	return response_conclude(exchange, err);
}

int fin_exchange_reply(struct fin_exchange *exchange, int status, const char *text)
{
	return response_conclude(exchange, response_send_text(exchange, status, text));
}

int fin_exchange_begin(struct fin_exchange *exchange, const struct fin_http_response *theirs)
{
	struct field_array array;
	struct response response;
	const void *body;
	int err = response_import(exchange, theirs, &response, &array, &body);

	err = err ?: exchange_begin(exchange, &response, false);
	fields_release(exchange->loop, &array);
	return err;
}

int fin_exchange_write(struct fin_exchange *exchange, const void *data, size_t len)
{
	return write_body(&exchange->response_body, data, len);
}

int fin_exchange_end_with(struct fin_exchange *exchange, const struct fin_http_header *trailers)
{
	struct field_array array;
	int err = trailers_import(exchange->loop, &array, trailers);

	err = err ?: end_body(&exchange->response_body, &array.fields);
	fields_release(exchange->loop, &array);
	return response_conclude(exchange, err);
}

void fin_exchange_end(struct fin_exchange *exchange)
{
	fin_exchange_end_with(exchange, NULL);
}

void fin_exchange_abort(struct fin_exchange *exchange)
{
	response_conclude(exchange, -ECONNABORTED);
}

int fin_exchange_inform(struct fin_exchange *exchange, int status,
			const struct fin_http_header *headers)
{
	struct field_array array;
	int err = fields_import(exchange->loop, &array, headers);

	err = exchange->error ?: err;
	err = err   ?:
		      exchange_inform(exchange, &(struct response){ .status = status,
								    .fields = &array.fields });
	fields_release(exchange->loop, &array);
	return err;
}
