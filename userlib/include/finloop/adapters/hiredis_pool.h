/* SPDX-License-Identifier: MIT */
/* Commands on a pool of connections to Redis, formatted and parsed by hiredis. Link with -lhiredis. */
#ifndef FINLOOP_ADAPTERS_HIREDIS_POOL_H
#define FINLOOP_ADAPTERS_HIREDIS_POOL_H

#include <netinet/tcp.h>
#include <stdarg.h>
#include <strings.h>
#include <unistd.h>

#include <hiredis/hiredis.h>

#include <finloop/adapters/db.h>

/**
 * struct fin_hiredis_login - What each new connection to Redis begins with.
 * @size: see FIN_OPTS()
 * @user: for AUTH, or NULL or "" for the default user; copied
 * @password: for AUTH, or NULL or "" for none; copied
 * @database: the number for SELECT
 */
struct fin_hiredis_login {
	size_t size;
	const char *user;
	const char *password;
	uint64_t database;
};

/**
 * fin_hiredis_pool_new() - Create a pool of connections to Redis, which is a handle.
 * @loop: the loop
 * @db: receives it
 * @target: a URI such as "redis://app:password@cache.internal:6379/0", a host on port 6379, the path of
 *	a socket, or a target as for fin_pool_route()
 * @login: the user, the password and the database, each of which overrides the URI's; or NULL
 * @opts: options, or NULL
 *
 * Nothing connects until the first command. A server that is still loading its data counts as one that
 * refuses. fin_close() cancels the commands, and closes the sessions and the pool.
 *
 * Return: 0; -EINVAL for a URI, which the message of @opts explains; or an error of fin_pool_new() or
 * fin_pool_route().
 */
static inline int fin_hiredis_pool_new(struct fin_loop *loop, struct fin_db **db,
				       const char *target, const struct fin_hiredis_login *login,
				       const struct fin_db_opts *opts);

/**
 * typedef fin_hiredis_cb - The end of a command.
 * @ctx: the pointer that was given with it
 * @reply: the server's answer, valid until this returns; NULL if there is none
 * @error: why the command has failed, or NULL
 */
typedef void (*fin_hiredis_cb)(void *ctx, const redisReply *reply,
			       const struct fin_db_error *error);

/**
 * fin_hiredis_command() - Run one command.
 * @db: from fin_hiredis_pool_new(), or one of its sessions
 * @cb: gets the reply
 * @ctx: its argument
 * @format: as for redisCommand(). What %s or %b stands for stays within its argument.
 * @...: the values; copied
 *
 * The deadline covers the wait for a connection, the connect and the command. If its connection
 * fails before any of it is sent, it is tried once more on a new one. fin_op_cancel() closes the
 * connection.
 *
 * Return: the operation; -EINVAL; -ENOTCONN, as fin_db_session() describes; or -EOPNOTSUPP for a
 * command that does not get exactly one reply, such as SUBSCRIBE or MONITOR.
 */
static inline fin_op fin_hiredis_command(struct fin_db *db, fin_hiredis_cb cb, void *ctx,
					 const char *format, ...);

/**
 * fin_hiredis_command_argv() - As fin_hiredis_command(), with an array of arguments.
 * @db: from fin_hiredis_pool_new(), or one of its sessions
 * @cb: gets the reply
 * @ctx: its argument
 * @argc: how many there are, the command's name among them
 * @argv: the arguments; copied
 * @lens: their lengths, or NULL if they are strings
 *
 * Return: as fin_hiredis_command().
 */
static inline fin_op fin_hiredis_command_argv(struct fin_db *db, fin_hiredis_cb cb, void *ctx,
					      int argc, const char *const *argv,
					      const size_t *lens);

/* The rest of this file is not for programs to name. */

/* What a command does to its connection. */
enum finloop_redis_effect {
	FINLOOP_REDIS_NONE,
	FINLOOP_REDIS_MULTI,
	FINLOOP_REDIS_END_MULTI,
	FINLOOP_REDIS_WATCH,
	FINLOOP_REDIS_UNWATCH,
	FINLOOP_REDIS_CHANGES,
	FINLOOP_REDIS_UNSUPPORTED,
};

/* The formatted bytes follow each of these two. */
struct finloop_redis_request {
	size_t len;
	enum finloop_redis_effect effect;
};

struct finloop_redis_settings {
	size_t len;
	int nr_commands;
};

/* The socket is read and written here, because a redisContext would raise SIGPIPE. */
struct finloop_redis {
	struct finloop_link link;
	redisReader *reader;
	const char *unsent;
	size_t unsent_len;
	int64_t written;
	int login_replies; /* How many have yet to come. */
	enum finloop_redis_effect effect;
	bool in_multi, is_watching;
};

/* Take the argument at *at from a formatted command. Returns its length, which is 0 at the end. */
static inline size_t finloop_redis_argument(const char **at, const char *end, const char **text)
{
	char *after;
	size_t len;

	*text = *at;
	if (*at == end)
		return 0;
	len = strtoul(*at + 1, &after, 10);
	*text = after + 2;
	*at = *text + len + 2;
	return len;
}

static inline bool finloop_redis_is(const char *text, size_t len, const char *word)
{
	return strlen(word) == len && !strncasecmp(text, word, len);
}

static inline enum finloop_redis_effect finloop_redis_effect_of(const char *command, size_t len)
{
	static const struct {
		const char *name, *subcommand;
		enum finloop_redis_effect effect;
	} rules[] = {
		{ "multi", NULL, FINLOOP_REDIS_MULTI },
		{ "exec", NULL, FINLOOP_REDIS_END_MULTI },
		{ "discard", NULL, FINLOOP_REDIS_END_MULTI },
		{ "watch", NULL, FINLOOP_REDIS_WATCH },
		{ "unwatch", NULL, FINLOOP_REDIS_UNWATCH },
		{ "select", NULL, FINLOOP_REDIS_CHANGES },
		{ "auth", NULL, FINLOOP_REDIS_CHANGES },
		{ "hello", NULL, FINLOOP_REDIS_CHANGES },
		{ "reset", NULL, FINLOOP_REDIS_CHANGES },
		{ "asking", NULL, FINLOOP_REDIS_CHANGES },
		{ "readonly", NULL, FINLOOP_REDIS_CHANGES },
		{ "readwrite", NULL, FINLOOP_REDIS_CHANGES },
		{ "client", "setname", FINLOOP_REDIS_CHANGES },
		{ "client", "setinfo", FINLOOP_REDIS_CHANGES },
		{ "client", "no-evict", FINLOOP_REDIS_CHANGES },
		{ "client", "no-touch", FINLOOP_REDIS_CHANGES },
		{ "client", "reply", FINLOOP_REDIS_UNSUPPORTED },
		{ "client", "tracking", FINLOOP_REDIS_UNSUPPORTED },
		{ "script", "debug", FINLOOP_REDIS_UNSUPPORTED },
		{ "subscribe", NULL, FINLOOP_REDIS_UNSUPPORTED },
		{ "psubscribe", NULL, FINLOOP_REDIS_UNSUPPORTED },
		{ "ssubscribe", NULL, FINLOOP_REDIS_UNSUPPORTED },
		{ "unsubscribe", NULL, FINLOOP_REDIS_UNSUPPORTED },
		{ "punsubscribe", NULL, FINLOOP_REDIS_UNSUPPORTED },
		{ "sunsubscribe", NULL, FINLOOP_REDIS_UNSUPPORTED },
		{ "quit", NULL, FINLOOP_REDIS_UNSUPPORTED },
		{ "monitor", NULL, FINLOOP_REDIS_UNSUPPORTED },
		{ "sync", NULL, FINLOOP_REDIS_UNSUPPORTED },
		{ "psync", NULL, FINLOOP_REDIS_UNSUPPORTED },
		{ "replconf", NULL, FINLOOP_REDIS_UNSUPPORTED },
	};
	const char *at = strchr(command, '\n') + 1, *name, *next;
	size_t name_len = finloop_redis_argument(&at, command + len, &name);
	size_t next_len = finloop_redis_argument(&at, command + len, &next);

	for (size_t i = 0; i < sizeof(rules) / sizeof(rules[0]); i++) {
		if ((*name | ' ') == rules[i].name[0] &&
		    finloop_redis_is(name, name_len, rules[i].name) &&
		    (!rules[i].subcommand || finloop_redis_is(next, next_len, rules[i].subcommand)))
			return rules[i].effect;
	}
	return FINLOOP_REDIS_NONE;
}

static inline const char *finloop_redis_error_in(const void *answer)
{
	const redisReply *reply = (const redisReply *)answer;

	return reply->type == REDIS_REPLY_ERROR ? reply->str : NULL;
}

static inline const char *finloop_redis_failure(const struct finloop_link *link)
{
	if (((const struct finloop_redis *)link)->effect == FINLOOP_REDIS_END_MULTI &&
	    ((const redisReply *)link->answer)->type == REDIS_REPLY_NIL)
		return "a watched key has changed, so the transaction has not run";
	return finloop_redis_error_in(link->answer);
}

static inline bool finloop_redis_has_code(const char *error, const char *code)
{
	return !strncmp(error, code, strlen(code));
}

/* A command that fails has no effect, except that an EXEC which aborts ends its transaction. */
static inline void finloop_redis_note_effect(struct finloop_redis *redis)
{
	const char *error = finloop_redis_error_in(redis->link.answer);

	if (error && !(redis->in_multi && finloop_redis_has_code(error, "EXECABORT")))
		return;
	if (redis->effect == FINLOOP_REDIS_MULTI)
		redis->in_multi = true;
	else if (redis->effect == FINLOOP_REDIS_END_MULTI)
		redis->in_multi = redis->is_watching = false;
	else if (redis->effect == FINLOOP_REDIS_WATCH || redis->effect == FINLOOP_REDIS_UNWATCH)
		redis->is_watching = redis->effect == FINLOOP_REDIS_WATCH;
	else if (redis->effect == FINLOOP_REDIS_CHANGES)
		redis->link.is_changed = true;
	redis->link.in_transaction = redis->in_multi || redis->is_watching;
}

/* Until the login has been sent, an error of the socket is that of its connect. */
static inline int finloop_redis_lost(struct finloop_redis *redis, int error)
{
	if (!redis->written)
		return error;
	return finloop_link_fail(&redis->link, -FIN_EHANGUP, fin_strerror(error));
}

/* Send what is left. Returns the events to wait for, or an error. */
static inline int finloop_redis_flush(struct finloop_redis *redis)
{
	ssize_t len;

	if (!redis->unsent_len)
		return POLLIN;
	len = send(redis->link.fd, redis->unsent, redis->unsent_len, MSG_NOSIGNAL);
	if (len < 0)
		return errno == EAGAIN ? POLLIN | POLLOUT : finloop_redis_lost(redis, -errno);
	redis->unsent += len;
	redis->unsent_len -= (size_t)len;
	redis->written += len;
	return redis->unsent_len ? POLLIN | POLLOUT : POLLIN;
}

/* Returns 0 if the reader had a whole reply, and else as finloop_redis_flush(). */
static inline int finloop_redis_take_reply(struct finloop_redis *redis)
{
	finloop_link_drop_answer(&redis->link);
	if (redisReaderGetReply(redis->reader, &redis->link.answer) != REDIS_OK)
		return finloop_link_fail(&redis->link, -EPROTO, redis->reader->errstr);
	return redis->link.answer ? 0 : finloop_redis_flush(redis);
}

static inline int finloop_redis_read_reply(struct finloop_redis *redis, int events)
{
	char buf[16384];
	ssize_t len;

	if (events == POLLOUT)
		return finloop_redis_flush(redis);
	len = recv(redis->link.fd, buf, sizeof(buf), 0);
	if (len < 0 && errno == EAGAIN)
		return finloop_redis_flush(redis);
	if (len <= 0)
		return finloop_redis_lost(redis, len ? -errno : -FIN_EHANGUP);
	redis->link.has_input = true;
	if (redisReaderFeed(redis->reader, buf, (size_t)len) != REDIS_OK)
		return -ENOMEM;
	return finloop_redis_take_reply(redis);
}

static inline int finloop_redis_send(struct finloop_link *link, const void *data)
{
	const struct finloop_redis_request *request = (const struct finloop_redis_request *)data;
	struct finloop_redis *redis = (struct finloop_redis *)link;

	/* Whatever came with the last answer would be taken for this one's. */
	if (link->is_unusable)
		return finloop_link_fail(link, -EPROTO,
					 "the server is out of step with its client");
	redis->effect = request->effect;
	redis->unsent = (const char *)(request + 1);
	redis->unsent_len = request->len;
	return finloop_redis_flush(redis);
}

static inline int finloop_redis_roll_back(struct finloop_link *link)
{
	struct finloop_redis *redis = (struct finloop_redis *)link;

	redis->effect = redis->in_multi ? FINLOOP_REDIS_END_MULTI : FINLOOP_REDIS_UNWATCH;
	redis->unsent = redis->in_multi ? "*1\r\n$7\r\nDISCARD\r\n" : "*1\r\n$7\r\nUNWATCH\r\n";
	redis->unsent_len = strlen(redis->unsent);
	return finloop_redis_flush(redis);
}

static inline int finloop_redis_receive(struct finloop_link *link, int events)
{
	struct finloop_redis *redis = (struct finloop_redis *)link;
	int step = finloop_redis_read_reply(redis, events);

	if (step)
		return step;
	link->is_unusable = redis->unsent_len || redis->reader->pos != redis->reader->len;
	finloop_redis_note_effect(redis);
	return 0;
}

/* The last reply is to a PING. A server can be of use although it forbids that, or cannot save. */
static inline int finloop_redis_log_in(struct finloop_link *link, int events)
{
	struct finloop_redis *redis = (struct finloop_redis *)link;
	int step = finloop_redis_read_reply(redis, events);

	for (; !step; step = finloop_redis_take_reply(redis)) {
		const char *error = finloop_redis_error_in(link->answer);

		if (!--redis->login_replies && (!error || finloop_redis_has_code(error, "NOPERM") ||
						finloop_redis_has_code(error, "MISCONF")))
			return 0;
		if (error)
			return finloop_link_fail(link, -ECONNREFUSED, error);
	}
	return step;
}

static inline int finloop_redis_connect(struct finloop_link *link, const void *data,
					const struct fin_addr *addr)
{
	const struct finloop_redis_settings *settings = (const struct finloop_redis_settings *)data;
	struct finloop_redis *redis = (struct finloop_redis *)link;
	const int on = 1;

	redis->unsent = (const char *)(settings + 1);
	redis->unsent_len = settings->len;
	redis->login_replies = settings->nr_commands;
	redis->reader = redisReaderCreate();
	if (!redis->reader)
		return -ENOMEM;
	link->fd = socket(addr->sa.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (link->fd < 0 || (connect(link->fd, &addr->sa, addr->len) && errno != EINPROGRESS))
		return -errno;
	if (addr->sa.sa_family != AF_UNIX)
		setsockopt(link->fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
	return POLLOUT;
}

static inline int64_t finloop_redis_written(const struct finloop_link *link)
{
	return ((const struct finloop_redis *)link)->written;
}

static inline void finloop_redis_disconnect(struct finloop_link *link)
{
	struct finloop_redis *redis = (struct finloop_redis *)link;

	if (redis->reader)
		redisReaderFree(redis->reader);
	if (link->fd >= 0)
		close(link->fd);
}

static inline void finloop_redis_call(void (*cb)(void), void *ctx, const void *answer,
				      const struct fin_db_error *error)
{
	((fin_hiredis_cb)cb)(ctx, (const redisReply *)answer, error);
}

static inline const struct finloop_db_type *finloop_redis_type(void)
{
	static const struct finloop_db_type type = {
		"hiredis",
		sizeof(struct finloop_redis),
		finloop_redis_connect,
		finloop_redis_log_in,
		finloop_redis_send,
		finloop_redis_receive,
		finloop_redis_roll_back,
		finloop_redis_written,
		finloop_redis_disconnect,
		finloop_redis_failure,
		finloop_redis_call,
		freeReplyObject,
	};

	return &type;
}

/* Add a command to the login. Returns the settings, which may have moved; or frees them. */
static inline struct finloop_redis_settings *finloop_redis_add_login(
	struct finloop_redis_settings *settings, const char *format, ...)
{
	struct finloop_redis_settings *grown = NULL;
	char *command = NULL;
	va_list values;
	int len;

	va_start(values, format);
	len = redisvFormatCommand(&command, format, values);
	va_end(values);
	if (settings && len > 0)
		grown = (struct finloop_redis_settings *)realloc(
			settings, sizeof(*settings) + settings->len + (size_t)len);
	if (grown) {
		memcpy((char *)(grown + 1) + grown->len, command, (size_t)len);
		grown->len += (size_t)len;
		grown->nr_commands++;
	} else {
		free(settings);
	}
	redisFreeCommand(command);
	return grown;
}

/* Returns the settings for a login that has both its strings, or NULL if there is no memory. */
static inline struct finloop_redis_settings *finloop_redis_settings_for(
	const struct fin_hiredis_login *login)
{
	struct finloop_redis_settings *settings;

	settings = (struct finloop_redis_settings *)calloc(1, sizeof(*settings));
	if (login->user[0])
		settings = finloop_redis_add_login(settings, "AUTH %s %s", login->user,
						   login->password);
	else if (login->password[0])
		settings = finloop_redis_add_login(settings, "AUTH %s", login->password);
	if (login->database)
		settings = finloop_redis_add_login(settings, "SELECT %llu",
						   (unsigned long long)login->database);
	return finloop_redis_add_login(settings, "PING");
}

/* From what the caller has typed to a route and a login. */

#define FINLOOP_REDIS_MAX_TARGET 4096

/* Decode a part of a URI in place. Returns false if it has a bad escape. */
static inline bool finloop_redis_unescape(char *text)
{
	char *to = text;

	for (; *text; text++, to++) {
		char digits[3] = { 0 };

		*to = *text;
		if (*text != '%')
			continue;
		if (strspn(text + 1, "0123456789abcdefABCDEF") < 2)
			return false;
		memcpy(digits, text + 1, 2);
		*to = (char)strtol(digits, NULL, 16);
		text += 2;
	}
	*to = '\0';
	return true;
}

/* Cut "[[USER:]PASSWORD@]HOST[/DATABASE]" up, and leave *text at HOST. Returns NULL, or what is wrong. */
static inline const char *finloop_redis_split_uri(char **text, struct fin_hiredis_login *login)
{
	char *at = strrchr(*text, '@'), *path;

	if (at) {
		char *user = at, *password = *text, *colon;

		*at = '\0';
		colon = strchr(*text, ':');
		if (colon) {
			*colon = '\0';
			user = *text;
			password = colon + 1;
		}
		if (!finloop_redis_unescape(user) || !finloop_redis_unescape(password))
			return "a '%' in a URI must be followed by two hexadecimal digits";
		login->user = login->user ? login->user : user;
		login->password = login->password ? login->password : password;
		*text = at + 1;
	}
	path = *text + strcspn(*text, "/?");
	if (*path) {
		size_t digits = strspn(path + 1, "0123456789");

		if (path[1 + digits] && strcmp(path + 1 + digits, "/") != 0)
			return "only the number of a database can follow the host";
		if (!login->database)
			login->database = strtoull(path + 1, NULL, 10);
		*path = '\0';
	}
	return NULL;
}

/* Write @target from @text, which @login may then point into. Returns NULL, or what is wrong. */
static inline const char *finloop_redis_target(char *text, char *target,
					       struct fin_hiredis_login *login)
{
	const char *fault = NULL, *before = "", *after = "", *bracket;

	if (!strncasecmp(text, "redis://", strlen("redis://"))) {
		text += strlen("redis://");
		fault = finloop_redis_split_uri(&text, login);
	} else if (!strncasecmp(text, "rediss://", strlen("rediss://"))) {
		fault = "the adapter for Redis has no TLS";
	} else if (strstr(text, "://") && strncasecmp(text, "unix:", strlen("unix:")) != 0) {
		fault = "a URI must begin with redis://";
	}
	bracket = strrchr(text, ']');
	if (text[0] == '/')
		before = "unix:";
	else if (!strchr(bracket ? bracket : text, ':'))
		after = ":6379";
	if (snprintf(target, FINLOOP_REDIS_MAX_TARGET, "%s%s%s", before, text, after) >=
	    FINLOOP_REDIS_MAX_TARGET)
		return "the target is too long";
	return fault;
}

static inline int fin_hiredis_pool_new(struct fin_loop *loop, struct fin_db **db,
				       const char *target, const struct fin_hiredis_login *login,
				       const struct fin_db_opts *opts)
{
	char text[FINLOOP_REDIS_MAX_TARGET], route[FINLOOP_REDIS_MAX_TARGET], key[FIN_MESSAGE_MAX];
	struct fin_hiredis_login ours;
	int err = target ? fin_opts_read(&ours, sizeof(ours), login) : -FIN_EADDRESS;
	const char *fault;
	size_t len;

	if (err)
		return finloop_db_explain(opts, err, NULL);
	target += strspn(target, FINLOOP_SPACES);
	len = finloop_trim_end(target, strlen(target));
	if (len >= sizeof(text))
		return finloop_db_explain(opts, -EINVAL, "the target is too long");
	memcpy(text, target, len);
	text[len] = '\0';
	fault = finloop_redis_target(text, route, &ours);
	if (fault)
		return finloop_db_explain(opts, -EINVAL, fault);
	ours.user = ours.user ? ours.user : "";
	ours.password = ours.password ? ours.password : "";
	if (snprintf(key, sizeof(key), "%s/%llu", ours.user[0] ? ours.user : "default",
		     (unsigned long long)ours.database) >= (int)sizeof(key))
		return finloop_db_explain(opts, -EINVAL, "the user's name is too long");
	return finloop_db_new(loop, db, finloop_redis_type(), finloop_redis_settings_for(&ours),
			      route, key, opts);
}

/* @command and @len are as hiredis has formatted them: -1 is a lack of memory, and -2 a bad format. */
static inline fin_op finloop_redis_submit(struct fin_db *db, fin_hiredis_cb cb, void *ctx,
					  char *command, long long len)
{
	struct finloop_db *self = finloop_db_of(db);
	struct finloop_redis_request request;
	void *block = NULL;
	int err;

	if (len < 0)
		return finloop_db_refuse(self, len == -1 ? -ENOMEM : -EINVAL);
	request.len = (size_t)len;
	request.effect = finloop_redis_effect_of(command, request.len);
	if (!strncmp(command, "*0\r", 3))
		err = -EINVAL;
	else if (request.effect == FINLOOP_REDIS_UNSUPPORTED)
		err = -EOPNOTSUPP;
	else
		err = finloop_request_new(self, finloop_redis_type(), sizeof(request) + request.len,
					  &block);
	if (!err) {
		memcpy(block, &request, sizeof(request));
		memcpy((char *)block + sizeof(request), command, request.len);
	}
	redisFreeCommand(command);
	if (err)
		return finloop_db_refuse(self, err);
	return finloop_request_submit(self, block, (void (*)(void))cb, ctx);
}

static inline fin_op fin_hiredis_command(struct fin_db *db, fin_hiredis_cb cb, void *ctx,
					 const char *format, ...)
{
	char *command = NULL;
	va_list values;
	int len;

	if (!format)
		return finloop_db_refuse(finloop_db_of(db), -EINVAL);
	va_start(values, format);
	len = redisvFormatCommand(&command, format, values);
	va_end(values);
	return finloop_redis_submit(db, cb, ctx, command, len);
}

static inline fin_op fin_hiredis_command_argv(struct fin_db *db, fin_hiredis_cb cb, void *ctx,
					      int argc, const char *const *argv, const size_t *lens)
{
	char *command = NULL;
	long long len;

	if (argc < 1 || !argv)
		return finloop_db_refuse(finloop_db_of(db), -EINVAL);
	len = redisFormatCommandArgv(&command, argc, (const char **)argv, lens);
	return finloop_redis_submit(db, cb, ctx, command, len);
}

#endif
