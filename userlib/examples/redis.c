// SPDX-License-Identifier: MIT
/*
 * redis HOST:PORT - send each line of input to Redis as a command, on a pooled connection.
 *
 * With REDIS_PASSWORD set, the pool logs each new connection in. Nothing here deals with Redis's
 * idle timeout, CLIENT KILL or a restart: the pool has closed those connections before we ask.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <finloop/finloop.h>

/* Each connection has its own reply, which is freed with it. */
struct reply {
	size_t len;
	char text[64 << 10];
};

static const char *password;
static struct fin_route *route;
static struct fin_stream *input;
static char command[4096];
static size_t command_len;

/* Returns the reply's value once it is whole. Of an array, only the first line is understood. */
static char *gather(struct fin_stream *stream, const void *data, ssize_t len, int *error)
{
	struct reply *reply = fin_pool_state(stream);
	char *line_end;
	long bulk;

	*error = 0;
	if (len < 0)
		*error = (int)len;
	else if (len == 0)
		*error = -ECONNRESET;
	else if ((size_t)len >= sizeof(reply->text) - reply->len)
		*error = -EMSGSIZE;
	if (*error)
		return NULL;
	memcpy(reply->text + reply->len, data, len);
	reply->len += len;
	reply->text[reply->len] = '\0';

	line_end = strstr(reply->text, "\r\n");
	bulk = reply->text[0] == '$' ? strtol(reply->text + 1, NULL, 10) : -1;
	if (!line_end || (bulk >= 0 && reply->text + reply->len - line_end - 4 < bulk))
		return NULL;
	reply->len = 0;
	if (reply->text[0] == '*') {
		*error = -EOPNOTSUPP;
		return NULL;
	}
	if (bulk < 0) {
		*line_end = '\0';
		return reply->text + 1;
	}
	line_end[2 + bulk] = '\0';
	return line_end + 2;
}

static void on_login_reply(void *stream, const void *data, ssize_t len)
{
	int error;
	const char *value = gather(stream, data, len, &error);

	if (error)
		fin_pool_prepared(stream, error);
	else if (value)
		fin_pool_prepared(stream, strcmp(value, "OK") != 0 ? -EACCES : 0);
}

static void prepare(void *ctx, struct fin_stream *stream)
{
	struct reply *reply = calloc(1, sizeof(*reply));
	int len;

	fin_pool_set_state(stream, reply, free);
	if (!reply || !password) {
		fin_pool_prepared(stream, reply ? 0 : -ENOMEM);
		return;
	}
	len = snprintf(reply->text, sizeof(reply->text), "*2\r\n$4\r\nAUTH\r\n$%zu\r\n%s\r\n",
		       strlen(password), password);
	if ((size_t)len >= sizeof(reply->text) ||
	    fin_stream_write_copy(stream, reply->text, len, NULL, NULL) < 0)
		fin_close(stream);
	else
		fin_stream_read(stream, on_login_reply, stream);
}

static void send_command(void);
static void read_command(void *ctx, ssize_t len);

static void next_command(int error)
{
	if (error)
		printf("error: %s\n", fin_strerror(error));
	command_len = 0;
	fin_stream_read_into(input, command, 1, read_command, NULL);
}

static void on_reply(void *stream, const void *data, ssize_t len)
{
	int error;
	const char *value = gather(stream, data, len, &error);

	if (value) {
		printf("%s (%s connection)\n", value, fin_pool_was_idle(stream) ? "reused" : "new");
		fin_pool_release(stream);
	} else if (error) {
		fin_pool_discard(stream);
	}
	/* Any command is safe to repeat if it was never sent. */
	if (error == -FIN_ENOTSENT)
		send_command();
	else if (value || error)
		next_command(error);
}

static void on_acquired(void *ctx, struct fin_stream *stream, int error)
{
	fin_op op;

	if (!stream) {
		next_command(error);
		return;
	}
	op = fin_stream_write_copy(stream, command, command_len, NULL, NULL);
	if (op < 0) {
		fin_close(stream);
		next_command((int)op);
		return;
	}
	fin_stream_set_timeouts(stream, FIN_SEC(10), 0);
	fin_stream_read(stream, on_reply, stream);
}

static void send_command(void)
{
	fin_op op = fin_pool_acquire(route, NULL, on_acquired, NULL);

	if (op < 0)
		next_command((int)op);
}

/* Input is read a byte at a time, so that nothing of the next line is consumed. */
static void read_command(void *ctx, ssize_t len)
{
	if (len <= 0)
		return;
	if (command[command_len++] == '\n') {
		command[command_len] = '\0';
		if (command[strspn(command, " \t\r\n")])
			send_command();
		else
			next_command(0);
	} else if (command_len < sizeof(command) - 1) {
		fin_stream_read_into(input, command + command_len, 1, read_command, NULL);
	} else {
		printf("error: a line is longer than %zu bytes\n", sizeof(command) - 2);
	}
}

int main(int argc, char **argv)
{
	struct fin_loop *loop = NULL;
	struct fin_pool *pool;
	int err;

	if (argc != 2) {
		fprintf(stderr, "usage: redis HOST:PORT <commands\n");
		return 2;
	}
	password = getenv("REDIS_PASSWORD");
	setlinebuf(stdout);
	err = fin_loop_new(&loop, NULL);
	if (err)
		goto out;
	err = fin_pool_new(loop, &pool, FIN_OPTS(fin_pool_opts, .prepare = prepare));
	if (err)
		goto out;
	err = fin_pool_route(pool, &route, argv[1], NULL);
	if (err)
		goto out;
	err = fin_stream_adopt(loop, &input, dup(STDIN_FILENO));
	if (err)
		goto out;
	next_command(0);
	err = fin_loop_run(loop, FIN_RUN_DEFAULT);
out:
	if (err)
		fprintf(stderr, "redis: %s: %s\n", argv[1], fin_strerror(err));
	fin_loop_close(loop);
	return err != 0;
}
