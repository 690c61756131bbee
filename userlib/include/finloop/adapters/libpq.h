/* SPDX-License-Identifier: MIT */
/* Queries on a pool of libpq's connections to PostgreSQL. Link with -lpq. */
#ifndef FINLOOP_ADAPTERS_LIBPQ_H
#define FINLOOP_ADAPTERS_LIBPQ_H

#include <fcntl.h>
#include <strings.h>
#include <unistd.h>

#include <libpq-fe.h>

#include <finloop/adapters/db.h>

/**
 * fin_libpq_new() - Create a pool of connections to PostgreSQL, which is a handle.
 * @loop: the loop
 * @db: receives it
 * @conninfo: as for PQconnectdb(), such as "host=db1,db2 user=app" or "postgresql://app@db1/ads".
 *	libpq's variables, such as PGHOST, supply the rest. With no host, the server's socket is in
 *	/var/run/postgresql. Each host is a backend of the pool.
 * @opts: options, or NULL
 *
 * Nothing connects until the first query. fin_close() cancels the queries, and closes the sessions
 * and the pool.
 *
 * Return: 0; -EINVAL for @conninfo, which the message of @opts explains; or an error of
 * fin_pool_new() or fin_pool_route().
 */
static inline int fin_libpq_new(struct fin_loop *loop, struct fin_db **db, const char *conninfo,
				const struct fin_db_opts *opts);

/**
 * typedef fin_libpq_cb - The end of a query.
 * @ctx: the pointer that was given with it
 * @result: the server's answer, valid until this returns; NULL if there is none
 * @error: why the query has failed, or NULL
 */
typedef void (*fin_libpq_cb)(void *ctx, const PGresult *result, const struct fin_db_error *error);

/**
 * fin_libpq_query() - Run one statement.
 * @db: from fin_libpq_new(), or one of its sessions
 * @sql: the statement, with $1, $2 and so on for its parameters; copied
 * @nr_params: how many there are
 * @params: the text of each, or NULL for SQL's null; copied
 * @cb: gets the result
 * @ctx: its argument
 *
 * The deadline covers the wait for a connection, the connect and the statement. If its connection
 * fails before any of it is sent, it is tried once more on a new one. fin_op_cancel() closes the
 * connection. A COPY from or to the client fails with -EOPNOTSUPP.
 *
 * Return: the operation; -EINVAL; or -ENOTCONN, as fin_db_session() describes.
 */
static inline fin_op fin_libpq_query(struct fin_db *db, const char *sql, int nr_params,
				     const char *const *params, fin_libpq_cb cb, void *ctx);

/* The rest of this file is not for programs to name. */

#define FINLOOP_PQ_SOCKET     "/.s.PGSQL."
#define FINLOOP_PQ_MAX_PARAMS 65535
#define FINLOOP_PQ_MAX_TARGET 4096

/* This is F_DUPFD_CLOEXEC, which strict C11 hides. */
#define FINLOOP_DUPFD_CLOEXEC 1030

/*
 * By default a statement goes on running after its client has closed. PostgreSQL 14 and later can
 * look out for that. A cancel request would need a second connection, and PQcancel() blocks.
 */
#define FINLOOP_PQ_LOGIN                                                                  \
	"select pg_catalog.set_config('client_connection_check_interval', '100', false) " \
	"where pg_catalog.current_setting('client_connection_check_interval', true) = '0'"

/* The conninfo follows this in the same allocation. */
struct finloop_pq_settings {
	bool has_one_host;
	bool prefers_gssapi;
};

/* What a statement does to its connection. */
enum finloop_pq_effect {
	FINLOOP_PQ_NONE,
	FINLOOP_PQ_COMMITS,
	FINLOOP_PQ_CHANGES,
};

/* The parameters' pointers follow this in the same block, and then all the text. */
struct finloop_pq_request {
	const char *sql;
	const char **params;
	int nr_params;
	enum finloop_pq_effect effect;
};

struct finloop_pq {
	struct finloop_link link;
	PGconn *pg;
	/* Once this is set, link.fd is a duplicate, since libpq closes its own at the end of input. */
	bool is_connected;
	enum finloop_pq_effect effect;
};

/* Telling the effect of a statement from its first words. */

/* Skip spaces and comments. */
static inline const char *finloop_pq_next_word(const char *sql)
{
	for (int depth = 0; *sql; sql++) {
		if (!strncmp(sql, "/*", 2) || (depth && !strncmp(sql, "*/", 2)))
			depth += *sql++ == '/' ? 1 : -1;
		else if (!depth && !strncmp(sql, "--", 2))
			sql += strcspn(sql, "\n") - 1;
		else if (!depth && !strchr(FINLOOP_SPACES, *sql))
			break;
	}
	return sql;
}

/* Whether a statement begins with @words, which have one space between them. */
static inline bool finloop_pq_begins(const char *sql, const char *words)
{
	while (*words) {
		size_t len = strcspn(words, " ");

		sql = finloop_pq_next_word(sql);
		if (strncasecmp(sql, words, len) != 0 ||
		    strcspn(sql, FINLOOP_SPACES "/-;\"'") != len)
			return false;
		sql += len;
		words += len + (words[len] == ' ');
	}
	return true;
}

static inline enum finloop_pq_effect finloop_pq_effect_of(const char *sql)
{
	static const struct {
		const char *words;
		enum finloop_pq_effect effect;
	} rules[] = {
		{ "set local", FINLOOP_PQ_NONE },
		{ "set transaction", FINLOOP_PQ_NONE },
		{ "set constraints", FINLOOP_PQ_NONE },
		{ "set", FINLOOP_PQ_CHANGES },
		{ "reset", FINLOOP_PQ_CHANGES },
		{ "discard", FINLOOP_PQ_CHANGES },
		{ "listen", FINLOOP_PQ_CHANGES },
		{ "load", FINLOOP_PQ_CHANGES },
		{ "commit", FINLOOP_PQ_COMMITS },
		{ "end", FINLOOP_PQ_COMMITS },
		{ "prepare transaction", FINLOOP_PQ_COMMITS },
		{ "prepare", FINLOOP_PQ_CHANGES },
		{ "declare", FINLOOP_PQ_CHANGES },
		{ "create temp", FINLOOP_PQ_CHANGES },
		{ "create temporary", FINLOOP_PQ_CHANGES },
		{ "create local", FINLOOP_PQ_CHANGES },
		{ "create global", FINLOOP_PQ_CHANGES },
	};

	sql = finloop_pq_next_word(sql);
	for (size_t i = 0; i < sizeof(rules) / sizeof(rules[0]); i++) {
		if ((*sql | ' ') == rules[i].words[0] && finloop_pq_begins(sql, rules[i].words))
			return rules[i].effect;
	}
	return FINLOOP_PQ_NONE;
}

/* An exchange. */

static inline const char *finloop_pq_error_in(const void *answer)
{
	const PGresult *result = (const PGresult *)answer;
	const char *primary = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
	ExecStatusType status = PQresultStatus(result);

	if (status != PGRES_FATAL_ERROR && status != PGRES_BAD_RESPONSE)
		return NULL;
	return primary ? primary : PQresultErrorMessage(result);
}

/* The server answers the commit of a transaction that has failed with no error, but another tag. */
static inline const char *finloop_pq_failure(const struct finloop_link *link)
{
	if (((const struct finloop_pq *)link)->effect == FINLOOP_PQ_COMMITS &&
	    !strcmp(PQcmdStatus((PGresult *)link->answer), "ROLLBACK"))
		return "the transaction had failed, and has been rolled back";
	return finloop_pq_error_in(link->answer);
}

/* The server's last words say more than libpq's report that it has closed. */
static inline int finloop_pq_lost(struct finloop_pq *pq)
{
	const char *words = pq->link.answer ? finloop_pq_error_in(pq->link.answer) : NULL;

	return finloop_link_fail(&pq->link, -FIN_EHANGUP, words ? words : PQerrorMessage(pq->pg));
}

static inline int finloop_pq_complete(struct finloop_pq *pq)
{
	PGnotify *notify;

	if (PQstatus(pq->pg) != CONNECTION_OK || !pq->link.answer)
		return finloop_pq_lost(pq);
	while ((notify = PQnotifies(pq->pg)))
		PQfreemem(notify);
	pq->link.in_transaction = PQtransactionStatus(pq->pg) != PQTRANS_IDLE;
	if (pq->effect == FINLOOP_PQ_CHANGES && !finloop_pq_error_in(pq->link.answer))
		pq->link.is_changed = true;
	return 0;
}

/* Send what is left, and go through what has been read. A commit can fail after a good result. */
static inline int finloop_pq_advance(struct finloop_pq *pq)
{
	int unsent = PQflush(pq->pg);

	while (unsent >= 0 && !PQisBusy(pq->pg)) {
		PGresult *result = PQgetResult(pq->pg);
		ExecStatusType status = PQresultStatus(result);

		if (!result)
			return finloop_pq_complete(pq);
		if (pq->link.answer && finloop_pq_error_in(pq->link.answer)) {
			PQclear(result);
			continue;
		}
		finloop_link_drop_answer(&pq->link);
		pq->link.answer = result;
		if (status == PGRES_COPY_IN || status == PGRES_COPY_OUT ||
		    status == PGRES_COPY_BOTH)
			return finloop_link_fail(
				&pq->link, -EOPNOTSUPP,
				"a pooled query cannot COPY from or to the client");
	}
	if (unsent < 0)
		return finloop_pq_lost(pq);
	return unsent ? POLLIN | POLLOUT : POLLIN;
}

static inline int finloop_pq_send(struct finloop_link *link, const void *data)
{
	const struct finloop_pq_request *request = (const struct finloop_pq_request *)data;
	struct finloop_pq *pq = (struct finloop_pq *)link;

	pq->effect = request->effect;
	if (!PQsendQueryParams(pq->pg, request->sql, request->nr_params, NULL, request->params,
			       NULL, NULL, 0))
		return finloop_pq_lost(pq);
	return finloop_pq_advance(pq);
}

static inline int finloop_pq_roll_back(struct finloop_link *link)
{
	const struct finloop_pq_request request = { "rollback", NULL, 0, FINLOOP_PQ_NONE };

	return finloop_pq_send(link, &request);
}

/* This is OpenSSL's, which libpq has loaded if it uses it. The program need not link with that. */
extern int finloop_ssl_pending(const void *ssl) __asm__("SSL_pending") __attribute__((weak));

/* libpq can leave the rest of a record of more than 8 KiB inside TLS, where no poll sees it. */
static inline bool finloop_pq_has_hidden_input(PGconn *pg)
{
	const void *ssl = PQsslStruct(pg, "OpenSSL");

	return ssl && finloop_ssl_pending && finloop_ssl_pending(ssl);
}

static inline int finloop_pq_receive(struct finloop_link *link, int events)
{
	struct finloop_pq *pq = (struct finloop_pq *)link;

	if (events & ~POLLOUT) {
		do {
			if (!PQconsumeInput(pq->pg))
				return finloop_pq_lost(pq);
		} while (finloop_pq_has_hidden_input(pq->pg));
		link->has_input = true;
	}
	return finloop_pq_advance(pq);
}

static inline int64_t finloop_pq_written(const struct finloop_link *link)
{
	return fin_conn_offset(link->conn);
}

static inline void finloop_pq_call(void (*cb)(void), void *ctx, const void *answer,
				   const struct fin_db_error *error)
{
	((fin_libpq_cb)cb)(ctx, (const PGresult *)answer, error);
}

static inline void finloop_pq_free_answer(void *answer)
{
	PQclear((PGresult *)answer);
}

/* Connecting. */

/* libpq passes on a goodbye that follows an answer as a notice. It would print the others. */
static inline void finloop_pq_notice(void *link, const PGresult *notice)
{
	const char *severity = PQresultErrorField(notice, PG_DIAG_SEVERITY_NONLOCALIZED);

	if (severity && (!strcmp(severity, "FATAL") || !strcmp(severity, "PANIC")))
		((struct finloop_link *)link)->is_unusable = true;
}

static inline int finloop_pq_continue_connect(struct finloop_pq *pq,
					      PostgresPollingStatusType status)
{
	const struct finloop_pq_request login = { FINLOOP_PQ_LOGIN, NULL, 0, FINLOOP_PQ_NONE };

	if (status == PGRES_POLLING_FAILED || PQstatus(pq->pg) == CONNECTION_BAD)
		return finloop_link_fail(&pq->link, -ECONNREFUSED, PQerrorMessage(pq->pg));
	pq->link.fd = PQsocket(pq->pg);
	if (status != PGRES_POLLING_OK)
		return status == PGRES_POLLING_READING ? POLLIN : POLLOUT;
	if (PQsetnonblocking(pq->pg, 1))
		return finloop_pq_lost(pq);
	pq->link.fd = fcntl(pq->link.fd, FINLOOP_DUPFD_CLOEXEC, 0);
	if (pq->link.fd < 0)
		return -errno;
	pq->is_connected = true;
	return finloop_pq_send(&pq->link, &login);
}

static inline int finloop_pq_log_in(struct finloop_link *link, int events)
{
	struct finloop_pq *pq = (struct finloop_pq *)link;

	if (pq->is_connected)
		return finloop_pq_receive(link, events);
	return finloop_pq_continue_connect(pq, PQconnectPoll(pq->pg));
}

/* Cut "HOST:PORT", "[HOST]:PORT" or "unix:DIRECTORY/.s.PGSQL.PORT" in two, and return the host. */
static inline const char *finloop_pq_split(char *text, bool is_unix, const char **port)
{
	char *last = strrchr(text, is_unix ? '/' : ':');

	*port = last + (is_unix ? strlen(FINLOOP_PQ_SOCKET) : 1);
	*last = '\0';
	if (is_unix)
		return text + strlen("unix:");
	if (text[0] != '[')
		return text;
	last[-1] = '\0';
	return text + 1;
}

/* With an address in "hostaddr", libpq looks nothing up. It needs "host" to check a certificate. */
static inline int finloop_pq_connect(struct finloop_link *link, const void *data,
				     const struct fin_addr *addr)
{
	static const char *const keys[] = {
		"dbname", "host", "hostaddr", "port", "gssencmode", NULL
	};
	const struct finloop_pq_settings *settings = (const struct finloop_pq_settings *)data;
	struct finloop_pq *pq = (struct finloop_pq *)link;
	bool is_unix = addr->sa.sa_family == AF_UNIX;
	char address[FIN_ADDR_TEXT_MAX], name[512];
	const char *values[6] = { NULL }, *port;

	snprintf(name, sizeof(name), "%s", fin_conn_target(link->conn));
	values[0] = (const char *)(settings + 1);
	values[1] = settings->has_one_host ? NULL : finloop_pq_split(name, is_unix, &port);
	values[2] = finloop_pq_split(fin_addr_format(addr, address), is_unix, &values[3]);
	if (is_unix)
		values[2] = NULL;
	/* GSSAPI can block while it asks for a ticket, so it is used only if it is required. */
	values[4] = settings->prefers_gssapi ? "disable" : NULL;
	pq->pg = PQconnectStartParams(keys, values, 1);
	if (!pq->pg)
		return -ENOMEM;
	PQsetNoticeReceiver(pq->pg, finloop_pq_notice, link);
	return finloop_pq_continue_connect(pq, PGRES_POLLING_WRITING);
}

static inline void finloop_pq_disconnect(struct finloop_link *link)
{
	struct finloop_pq *pq = (struct finloop_pq *)link;

	PQfinish(pq->pg);
	if (pq->is_connected)
		close(link->fd);
}

static inline const struct finloop_db_type *finloop_pq_type(void)
{
	static const struct finloop_db_type type = {
		"libpq",
		sizeof(struct finloop_pq),
		finloop_pq_connect,
		finloop_pq_log_in,
		finloop_pq_send,
		finloop_pq_receive,
		finloop_pq_roll_back,
		finloop_pq_written,
		finloop_pq_disconnect,
		finloop_pq_failure,
		finloop_pq_call,
		finloop_pq_free_answer,
	};

	return &type;
}

/* From a conninfo to a route. */

struct finloop_pq_options {
	PQconninfoOption *given, *defaults;
};

static inline const char *finloop_pq_find(const PQconninfoOption *option, const char *keyword)
{
	for (; option->keyword; option++) {
		if (!strcmp(option->keyword, keyword))
			return option->val;
	}
	return NULL;
}

static inline const char *finloop_pq_option(const struct finloop_pq_options *options,
					    const char *keyword)
{
	const char *value = finloop_pq_find(options->given, keyword);

	if (!value)
		value = finloop_pq_find(options->defaults, keyword);
	return value ? value : "";
}

static inline int finloop_pq_count(const char *list)
{
	int count = 1;

	for (; *list; list++)
		count += *list == ',';
	return count;
}

/* Returns the length of *item, which is the next of a list. The last one repeats. */
static inline int finloop_pq_next_item(const char **list, const char **item, const char *if_empty)
{
	size_t len;

	*item = *list + strspn(*list, " ");
	len = strcspn(*item, ",");
	if ((*item)[len])
		*list = *item + len + 1;
	len = finloop_trim_end(*item, len);
	if (!len)
		*item = if_empty;
	return (int)(len ? len : strlen(if_empty));
}

static inline bool finloop_pq_is_port(const char *text, int len)
{
	char *end;
	long port = strtol(text, &end, 10);

	return port >= 1 && port <= 65535 && end == text + len;
}

/* Write the hosts and ports as fin_pool_route() takes them. Returns NULL, or what is wrong. */
static inline const char *finloop_pq_target(const struct finloop_pq_options *options, char *target)
{
	const char *hosts = finloop_pq_option(options, "host");
	const char *addresses = finloop_pq_option(options, "hostaddr");
	const char *ports = finloop_pq_option(options, "port");
	int count = finloop_pq_count(addresses[0] ? addresses : hosts), len = 0;

	if (finloop_pq_find(options->given, "service"))
		return "a service can be named only in PGSERVICE";
	if (addresses[0] && strchr(hosts, ','))
		return "hostaddr cannot be given with several hosts";
	if (strchr(ports, ',') && finloop_pq_count(ports) != count)
		return "there must be one port, or as many as there are hosts";
	for (int i = 0; i < count; i++) {
		const char *host, *port, *before = "", *between = ":";
		int host_len = addresses[0] ?
				       finloop_pq_next_item(&addresses, &host, "") :
				       finloop_pq_next_item(&hosts, &host, "/var/run/postgresql");
		int port_len = finloop_pq_next_item(&ports, &port, "5432");
		const char *colon = (const char *)memchr(host, ':', (size_t)host_len);

		if (!finloop_pq_is_port(port, port_len))
			return "a port must be a number from 1 to 65535";
		if (host[0] == '/' || host[0] == '@') {
			before = "unix:";
			between = FINLOOP_PQ_SOCKET;
		} else if (colon &&
			   !memchr(colon + 1, ':', (size_t)(host + host_len - colon - 1))) {
			return "a host cannot include its port, which goes in port=";
		} else if (colon) {
			before = "[";
			between = "]:";
		}
		len += snprintf(target + len, (size_t)(FINLOOP_PQ_MAX_TARGET - len),
				"%s%s%.*s%s%.*s", i ? "," : "", before, host_len, host, between,
				port_len, port);
		if (len >= FINLOOP_PQ_MAX_TARGET)
			return "the list of hosts is too long";
	}
	return NULL;
}

/*
 * Pools that share their limits exchange the connections of routes with the same key. So it has a
 * hash of the settings, but for the passwords, since a key shows in the metrics.
 */
static inline void finloop_pq_key(const struct finloop_pq_options *options, char *key, size_t size)
{
	const char *user = finloop_pq_option(options, "user");
	const char *dbname = finloop_pq_option(options, "dbname");
	uint32_t hash = 2166136261U; /* FNV-1a */

	for (const PQconninfoOption *option = options->given; option->keyword; option++) {
		const char *value = finloop_pq_option(options, option->keyword);

		if (option->dispchar[0] == '*')
			continue;
		do
			hash = (hash ^ (unsigned char)*value) * 16777619U;
		while (*value++);
	}
	snprintf(key, size, "%.63s/%.63s#%08x", user, dbname[0] ? dbname : user,
		 (unsigned int)hash);
}

static inline int finloop_pq_new(struct fin_loop *loop, struct fin_db **db, const char *conninfo,
				 const struct finloop_pq_options *options,
				 const struct fin_db_opts *opts)
{
	const char *host = finloop_pq_option(options, "host");
	char target[FINLOOP_PQ_MAX_TARGET], key[144];
	const char *fault = finloop_pq_target(options, target);
	struct finloop_pq_settings *settings;

	if (fault)
		return finloop_db_explain(opts, -EINVAL, fault);
	finloop_pq_key(options, key, sizeof(key));
	settings = (struct finloop_pq_settings *)malloc(sizeof(*settings) + strlen(conninfo) + 1);
	if (settings) {
		settings->has_one_host = host[0] && !strchr(host, ',');
		settings->prefers_gssapi = !strcmp(finloop_pq_option(options, "gssencmode"),
						   "prefer");
		memcpy(settings + 1, conninfo, strlen(conninfo) + 1);
	}
	return finloop_db_new(loop, db, finloop_pq_type(), settings, target, key, opts);
}

/*
 * Returns a copy from malloc(). libpq would take the spaces or the slash at the end of a URI for a part
 * of the database's name, and it knows a scheme only in lower case.
 */
static inline char *finloop_pq_tidy(const char *conninfo)
{
	const char *text = conninfo + strspn(conninfo, FINLOOP_SPACES);
	size_t len = strlen(text), scheme_len = strcspn(text, ":=");
	char *copy = (char *)malloc(len + 1);

	if (!copy)
		return NULL;
	memcpy(copy, text, len + 1);
	if (strncmp(text + scheme_len, "://", 3) != 0)
		return copy;
	for (size_t i = 0; i < scheme_len; i++)
		copy[i] |= copy[i] >= 'A' && copy[i] <= 'Z' ? ' ' : 0;
	len = finloop_trim_end(text, len);
	copy[len - (text[len - 1] == '/' && len > scheme_len + 3 && !strchr(text, '?'))] = '\0';
	return copy;
}

/* libpq quotes the text that it cannot parse, and that may be or include a password. */
static inline const char *finloop_pq_hide_password(char *fault, const char *conninfo)
{
	char *quote = strchr(fault, '"');

	if (!strchr(conninfo, '@') && !strstr(conninfo, "password"))
		return fault;
	while (quote && quote[1] && strchr("=]", quote[1]) && quote[2] == '"')
		quote = strchr(quote + 3, '"');
	if (quote && strlen(quote) >= 3)
		memcpy(quote, "...", 4);
	return fault;
}

static inline int fin_libpq_new(struct fin_loop *loop, struct fin_db **db, const char *conninfo,
				const struct fin_db_opts *opts)
{
	char *text = finloop_pq_tidy(conninfo ? conninfo : ""), *fault = NULL;
	struct finloop_pq_options options;
	int err;

	options.given = text ? PQconninfoParse(text, &fault) : NULL;
	options.defaults = PQconndefaults();
	if (options.given && options.defaults)
		err = finloop_pq_new(loop, db, text, &options, opts);
	else if (fault)
		err = finloop_db_explain(opts, -EINVAL, finloop_pq_hide_password(fault, text));
	else
		err = finloop_db_explain(opts, -ENOMEM, NULL);
	free(text);
	PQfreemem(fault);
	PQconninfoFree(options.given);
	PQconninfoFree(options.defaults);
	return err;
}

/* Copy @text to *room, and move that past it. */
static inline const char *finloop_pq_copy(char **room, const char *text)
{
	size_t size = strlen(text) + 1;

	*room += size;
	return (const char *)memcpy(*room - size, text, size);
}

static inline fin_op fin_libpq_query(struct fin_db *db, const char *sql, int nr_params,
				     const char *const *params, fin_libpq_cb cb, void *ctx)
{
	struct finloop_db *self = finloop_db_of(db);
	struct finloop_pq_request *request;
	size_t size = sizeof(*request);
	void *block;
	char *room;
	int err;

	if (!sql || nr_params < 0 || nr_params > FINLOOP_PQ_MAX_PARAMS || (nr_params && !params))
		return finloop_db_refuse(self, -EINVAL);
	for (int i = 0; i < nr_params; i++)
		size += sizeof(params[i]) + (params[i] ? strlen(params[i]) + 1 : 0);
	err = finloop_request_new(self, finloop_pq_type(), size + strlen(sql) + 1, &block);
	if (err)
		return finloop_db_refuse(self, err);
	request = (struct finloop_pq_request *)block;
	request->params = (const char **)(request + 1);
	request->nr_params = nr_params;
	request->effect = finloop_pq_effect_of(sql);
	room = (char *)(request->params + nr_params);
	request->sql = finloop_pq_copy(&room, sql);
	for (int i = 0; i < nr_params; i++)
		request->params[i] = params[i] ? finloop_pq_copy(&room, params[i]) : NULL;
	return finloop_request_submit(self, request, (void (*)(void))cb, ctx);
}

#endif
