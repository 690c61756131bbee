// SPDX-License-Identifier: MIT
/* A response whose body comes from a file. Its handler has ended the exchange, and a relay goes on. */
#include <unistd.h>

#include "http/server/server.h"

struct file_response {
	struct file_source file;
	struct relay relay;
	struct fin_exchange *exchange;
	struct file_owner *owner; /* It is NULL if the response has to close the file. */
};

/* Closing a file can wait for storage, so the loop does it only if it has no memory left. */
void close_file(struct fin_loop *loop, int fd)
{
	fin_op op = fin_fs_close(loop, fd, NULL, NULL);

	if (op < 0 && op != -EBADF)
		close(fd);
}

static void check_file(struct file_source *file)
{
	struct file_response *sending = container_of(file, struct file_response, file);

	sending->owner->check(sending->owner, file);
}

static void give_back(struct fin_loop *loop, int fd, struct file_owner *owner)
{
	if (owner)
		owner->release(owner);
	else
		close_file(loop, fd);
}

static void release_file(struct file_source *file)
{
	struct file_response *sending = container_of(file, struct file_response, file);

	give_back(file->loop, file->fd, sending->owner);
	exchange_put(sending->exchange);
}

static void sent(struct relay *relay, int error)
{
	struct file_response *sending = container_of(relay, struct file_response, relay);
	struct fin_exchange *exchange = sending->exchange;

	if (!exchange->error) {
		if (error)
			response_fail(exchange, error);
		exchange->framing->update(exchange);
	}
	file_source_stop(&sending->file);
}

/* The head waits for the first piece, so a file that cannot be read at all gives a 500. */
static int start(struct fin_exchange *exchange, const struct response *response, int fd,
		 int64_t offset, struct file_owner *owner)
{
	struct file_response *sending = exchange_alloc(exchange, sizeof(*sending));
	int err = offset < 0 ? -EINVAL :
		  sending    ? exchange_begin(exchange, response, true) :
			       -ENOMEM;

	if (err)
		return err;
	*sending = (struct file_response){
		.file = { .loop = exchange->loop,
			  .fd = fd,
			  .offset = offset,
			  .left = exchange->is_bodiless ? 0 : response->length,
			  .check = owner && owner->check ? check_file : NULL,
			  .release = release_file },
		.exchange = exchange,
		.owner = owner,
	};
	exchange->refs++;
	file_source_init(&sending->file);
	relay_start(&sending->relay, &sending->file.source, &exchange->response_body, sent);
	return 0;
}

static int conclude(struct fin_exchange *exchange, int fd, struct file_owner *owner, int err)
{
	if (err)
		give_back(exchange->loop, fd, owner);
	return response_conclude(exchange, err ?: exchange->error);
}

/* As fin_exchange_respond_file(), but the descriptor stays @owner's. */
int exchange_respond_file(struct fin_exchange *exchange, const struct response *response, int fd,
			  int64_t offset, struct file_owner *owner)
{
	return conclude(exchange, fd, owner, start(exchange, response, fd, offset, owner));
}

int fin_exchange_respond_file(struct fin_exchange *exchange, const struct fin_http_response *theirs,
			      int fd, int64_t offset)
{
	struct field_array array;
	struct response response;
	const void *body;
	int err = response_import(exchange, theirs, &response, &array, &body);

	if (!err && fd < 0 && response.length)
		err = -EBADF;
	err = err ?: start(exchange, &response, fd, offset, NULL);
	fields_release(exchange->loop, &array);
	return conclude(exchange, fd, NULL, err);
}
