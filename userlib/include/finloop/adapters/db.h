/* SPDX-License-Identifier: MIT */
/*
 * A pool of connections to a database, on which a query is one operation. libpq.h and hiredis_pool.h
 * create one and run queries on it, and this is what they have in common.
 */
#ifndef FINLOOP_ADAPTERS_DB_H
#define FINLOOP_ADAPTERS_DB_H

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <finloop/adapters/db_link.h>
#include <finloop/extend.h>
#include <finloop/handle.h>

struct fin_db;

/**
 * struct fin_db_opts - Options of fin_libpq_new() and fin_hiredis_pool_new().
 * @size: see FIN_OPTS()
 * @pool: the options of its pool, with no hooks; or NULL. By default it has no acquire timeout.
 * @timeout_ns: the deadline that each query starts with; then -ETIME (30 s)
 * @flags: FIN_DB_RETRY_UNREAD does for every query what fin_db_retry_unread() does for one
 * @message: FIN_MESSAGE_MAX bytes, which receive the cause if the call fails; or NULL
 */
struct fin_db_opts {
	size_t size;
	const struct fin_pool_opts *pool;
	uint64_t timeout_ns;
	uint64_t flags;
	char *message;
};

#define FIN_DB_RETRY_UNREAD 0x1U

/**
 * enum fin_db_fate - What became of a query that has failed.
 * @FIN_DB_NOT_SENT: no byte of it was sent, so it has not run
 * @FIN_DB_UNREAD: fin_conn_check_unread() found that the server had closed before it arrived. That
 *	is strong evidence and not proof.
 * @FIN_DB_UNKNOWN: it may have run, and may still be running
 * @FIN_DB_ANSWERED: the server has answered it, and the callback gets that answer
 */
enum fin_db_fate {
	FIN_DB_NOT_SENT,
	FIN_DB_UNREAD,
	FIN_DB_UNKNOWN,
	FIN_DB_ANSWERED,
};

/**
 * struct fin_db_error - Why a query has failed. It is valid until the callback returns.
 * @code: -EREMOTEIO if the answer is an error, or tells that a commit did not take effect;
 *	-ETIME or -ECANCELED; an error of fin_conn_acquire(),
 *	such as -ECONNREFUSED for a refused login; -FIN_EHANGUP if the connection was lost; -EPROTO;
 *	-ENOMEM; -EOPNOTSUPP for a COPY; or -EINVAL if it began a transaction or changed its
 *	connection outside a session
 * @fate: whether it has run
 * @message: one line, never empty, in the words of the server or its library where there are any
 */
struct fin_db_error {
	int code;
	enum fin_db_fate fate;
	const char *message;
};

/**
 * fin_db_session() - Create a session, a handle whose queries all run on one connection.
 * @db: the database
 * @session: receives it. It takes the place of @db in the calls that run queries.
 *
 * Its first query leases a connection, and fin_close() ends the lease. A transaction that is still open
 * is rolled back. The connection is closed if a query has changed its settings.
 *
 * Queries run in the order of their calls, each after the callback of the one before, and they end in
 * that order. So the deadline or the cancel of one also ends those before it. When one fails,
 * those that wait behind it fail unsent, with -ECANCELED. If it was refused or got no answer, the
 * session refuses further queries with -ENOTCONN, so no transaction goes on with a part missing.
 *
 * Return: 0; -EINVAL if @db is a session; -ENOMEM, -FIN_ECLOSED or -FIN_EFORKED.
 */
static inline int fin_db_session(struct fin_db *db, struct fin_db **session);

/**
 * fin_db_retry_unread() - Have a query repeated, once, if its fate would be FIN_DB_UNREAD.
 * @db: the database or session that it was given to
 * @op: the query. In a session only the first one can be repeated.
 *
 * Return: 0, or -ENOENT if it has ended.
 */
static inline int fin_db_retry_unread(struct fin_db *db, fin_op op);

/**
 * fin_db_pool() - Get a database's pool, for its metrics, its limits and fin_pool_drain().
 * @db: the database, or one of its sessions
 *
 * Closing or draining the pool closes the database. The pool's close callback is in use for that, so
 * give fin_on_close() the database.
 *
 * Return: the pool, valid as long as @db is open.
 */
static inline struct fin_pool *fin_db_pool(const struct fin_db *db);

/**
 * fin_db_route() - Get a database's route, for its statistics and fin_route_set_limits().
 * @db: the database, or one of its sessions
 *
 * Return: the route, valid as long as @db is open.
 */
static inline struct fin_route *fin_db_route(const struct fin_db *db);

/* The rest of this file is not for programs to name. */

#define FINLOOP_SPACES " \t\r\n"

struct finloop_node {
	struct finloop_node *prev, *next;
};

/* The data of a database's handle, or of a session's. Its queries and sessions hold the handle. */
struct finloop_db {
	struct finloop_node in_parent;
	struct finloop_node queries, sessions;
	const struct finloop_db_type *type;
	const struct fin_op_type *query_type; /* Each source file has a copy; this one is in use. */
	struct fin_loop *loop;
	void *handle;
	struct fin_pool *pool;
	struct fin_route *route;
	uint64_t timeout_ns, flags;
	void *settings; /* The adapter's, from malloc(). */
	/* These are for a session. A query takes the link for as long as it runs. */
	struct finloop_db *parent;
	struct finloop_link *link;
	bool is_broken;
};

enum finloop_query_state {
	FINLOOP_QUERY_QUEUED,
	FINLOOP_QUERY_ACQUIRING,
	FINLOOP_QUERY_RUNNING,
	FINLOOP_QUERY_CHECKING,
	FINLOOP_QUERY_FINISHED,
};

/* The adapter's request follows this in the same block. */
struct finloop_query {
	struct finloop_node in_db;
	struct finloop_db *db;
	enum finloop_query_state state;
	fin_op op;
	fin_op step; /* The acquire, or the check for an unread request. */
	struct finloop_link *link;
	int64_t offset; /* How much had been written to the link before, or an error. */
	bool may_retry, retries_unread, is_skipped;
	int aborted;
	enum fin_acquire_stage stage;
	struct fin_db_error error;
	char message[FIN_MESSAGE_MAX];
	void *answer;
	void (*cb)(void);
	void *ctx;
};

static inline void finloop_list_init(struct finloop_node *list)
{
	list->prev = list->next = list;
}

static inline void finloop_list_append(struct finloop_node *list, struct finloop_node *node)
{
	node->prev = list->prev;
	node->next = list;
	list->prev->next = node;
	list->prev = node;
}

static inline void finloop_list_remove(struct finloop_node *node)
{
	node->prev->next = node->next;
	node->next->prev = node->prev;
}

static inline struct finloop_db *finloop_db_of(const struct fin_db *db)
{
	return (struct finloop_db *)fin_handle_data((const void *)db);
}

/* A query, from its end back to its start. */

static inline const char *finloop_db_strerror(int error)
{
	return error == -ETIME ? "The deadline has passed" : fin_strerror(error);
}

/* The query's fate must be up to date. An empty @message stands for the text of @code. */
static inline void finloop_query_finish(struct finloop_query *query, int code, const char *message)
{
	query->state = FINLOOP_QUERY_FINISHED;
	query->error.code = code;
	if (code)
		finloop_set_message(query->message,
				    message[0] ? message : finloop_db_strerror(code));
	fin_op_finish(query->db->loop, query->op, 0);
}

static inline void finloop_query_answered(struct finloop_query *query)
{
	struct finloop_link *link = query->link;
	const char *error = link->type->failure(link);

	query->answer = link->answer;
	link->answer = NULL;
	query->error.fate = FIN_DB_ANSWERED;
	if (error)
		finloop_query_finish(query, -EREMOTEIO, error);
	else if (!query->db->parent && (link->in_transaction || link->is_changed))
		finloop_query_finish(query, -EINVAL,
				     "a transaction, or a change to a connection, needs a session");
	else
		finloop_query_finish(query, 0, "");
	if (query->db->parent)
		query->db->link = link;
	else
		finloop_link_release(link);
}

static inline void finloop_query_acquire(struct finloop_query *query, uint64_t flags);

/* The link has failed, and the query's fate is known as well as it can be. */
static inline void finloop_query_retry_or_fail(struct finloop_query *query)
{
	struct finloop_link *link = query->link;
	enum fin_db_fate fate = query->error.fate;

	if (fate == FIN_DB_UNKNOWN && !link->has_input)
		fin_conn_unanswered(link->conn);
	if (query->aborted) {
		finloop_query_finish(query, query->aborted, "");
	} else if (query->may_retry &&
		   (fate == FIN_DB_NOT_SENT || (fate == FIN_DB_UNREAD && query->retries_unread))) {
		query->may_retry = false;
		finloop_query_acquire(query, FIN_ACQUIRE_NEW);
	} else {
		finloop_query_finish(query, query->error.code, link->message);
	}
	finloop_link_discard(link);
}

static inline void finloop_query_checked(void *ctx, ssize_t is_unread)
{
	struct finloop_query *query = (struct finloop_query *)ctx;

	if (is_unread == 1)
		query->error.fate = FIN_DB_UNREAD;
	finloop_query_retry_or_fail(query);
}

static inline void finloop_query_lost(struct finloop_query *query, int error)
{
	struct finloop_link *link = query->link;

	query->error.code = error;
	/* The login has been written, so a count of 0 comes from a kernel that keeps none. */
	if (query->offset > 0 && link->type->written(link) == query->offset) {
		query->error.fate = FIN_DB_NOT_SENT;
	} else if (query->offset > 0 && error == -FIN_EHANGUP) {
		query->state = FINLOOP_QUERY_CHECKING;
		query->step = fin_conn_check_unread(link->conn, (uint64_t)query->offset,
						    finloop_query_checked, query);
		if (query->step > 0)
			return;
	}
	finloop_query_retry_or_fail(query);
}

static inline void finloop_query_exchanged(void *ctx, ssize_t error)
{
	if (error)
		finloop_query_lost((struct finloop_query *)ctx, (int)error);
	else
		finloop_query_answered((struct finloop_query *)ctx);
}

static inline void finloop_query_run(struct finloop_query *query, struct finloop_link *link)
{
	query->state = FINLOOP_QUERY_RUNNING;
	query->link = link;
	query->offset = link->type->written(link);
	query->error.fate = FIN_DB_UNKNOWN;
	finloop_link_exchange(link, query + 1, finloop_query_exchanged, query);
}

static inline void finloop_query_not_acquired(struct finloop_query *query, int error)
{
	const char *doing = query->stage == FIN_STAGE_ROOM    ? "waiting for a connection" :
			    query->stage == FIN_STAGE_RESOLVE ? "looking up the server" :
								"connecting";
	char message[FIN_MESSAGE_MAX];

	if (query->message[0])
		memcpy(message, query->message, sizeof(message));
	else
		snprintf(message, sizeof(message), "%s, while %s", finloop_db_strerror(error),
			 doing);
	finloop_query_finish(query, error, message);
}

static inline void finloop_query_acquired(void *ctx, struct fin_conn *conn, int error)
{
	struct finloop_query *query = (struct finloop_query *)ctx;

	if (conn && !query->aborted) {
		finloop_query_run(query, finloop_link_lease(conn, query->db->loop));
		return;
	}
	if (conn)
		fin_conn_release(conn);
	finloop_query_not_acquired(query, query->aborted ? query->aborted : error);
}

static inline void finloop_query_acquire(struct finloop_query *query, uint64_t flags)
{
	struct finloop_db *db = query->db;
	struct fin_acquire_opts opts;

	memset(&opts, 0, sizeof(opts));
	opts.size = sizeof(opts);
	opts.flags = flags;
	opts.stage = &query->stage;
	opts.message = query->message;
	query->state = FINLOOP_QUERY_ACQUIRING;
	query->error.fate = FIN_DB_NOT_SENT;
	query->step = fin_conn_acquire(db->route, &opts, finloop_query_acquired, query);
	if (query->step < 0)
		finloop_query_not_acquired(query, (int)query->step);
	else
		fin_op_unref(db->loop, query->step);
}

static inline void finloop_query_start(struct finloop_query *query)
{
	struct finloop_link *link = query->db->link;

	if (query->aborted) {
		finloop_query_finish(query, query->aborted, "");
		return;
	}
	query->db->link = NULL;
	query->may_retry = !link;
	if (link)
		finloop_query_run(query, link);
	else
		finloop_query_acquire(query, 0);
}

/* Unlike a cancel, a deadline counts as a timeout, and lets a late answer keep its connection. */
static inline void finloop_op_abort(struct fin_loop *loop, fin_op op, int reason)
{
	if (reason == -ETIME)
		fin_op_deadline(loop, op, 0);
	else
		fin_op_cancel(loop, op);
}

/* A query that waits in its session ends in its turn, so those before it have to end now. */
static inline void finloop_query_abort_earlier(const struct finloop_query *query)
{
	struct finloop_db *db = query->db;

	for (struct finloop_node *at = query->in_db.prev; at != &db->queries; at = at->prev) {
		struct finloop_query *earlier = (struct finloop_query *)at;

		if (earlier->aborted)
			return;
		if (earlier->state == FINLOOP_QUERY_QUEUED)
			earlier->aborted = query->aborted;
		else
			finloop_op_abort(db->loop, earlier->op, query->aborted);
	}
}

static inline void finloop_query_abort(void *ctx, ssize_t reason)
{
	struct finloop_query *query = (struct finloop_query *)ctx;

	query->aborted = (int)reason;
	if (query->state == FINLOOP_QUERY_QUEUED) {
		finloop_query_abort_earlier(query);
	} else if (query->state == FINLOOP_QUERY_RUNNING) {
		finloop_query_finish(query, query->aborted, "");
		if (reason == -ETIME)
			finloop_link_await_late(query->link);
		else
			finloop_link_discard(query->link);
	} else {
		finloop_op_abort(query->db->loop, query->step, query->aborted);
	}
}

/* A query of a session has failed, and its callback is next. */
static inline void finloop_query_skip_followers(struct finloop_query *query)
{
	struct finloop_db *db = query->db;

	if (query->error.fate != FIN_DB_ANSWERED)
		db->is_broken = true;
	for (struct finloop_node *at = query->in_db.next; at != &db->queries; at = at->next) {
		struct finloop_query *follower = (struct finloop_query *)at;

		if (follower->state != FINLOOP_QUERY_QUEUED)
			continue;
		follower->is_skipped = true;
		finloop_query_finish(follower, follower->aborted ? follower->aborted : -ECANCELED,
				     "an earlier query of the session has failed");
	}
}

static inline void finloop_query_done(void *ctx, ssize_t unused)
{
	struct finloop_query *query = (struct finloop_query *)ctx;
	struct finloop_db *db = query->db;

	(void)unused;
	if (db->parent && query->error.code && !query->is_skipped)
		finloop_query_skip_followers(query);
	finloop_list_remove(&query->in_db);
	if (query->cb)
		db->type->call(query->cb, query->ctx, query->answer,
			       query->error.code ? &query->error : NULL);
	if (query->answer)
		db->type->free_answer(query->answer);
	fin_block_put(db->loop, query);
	query = (struct finloop_query *)db->queries.next;
	if (db->queries.next != &db->queries && query->state == FINLOOP_QUERY_QUEUED)
		finloop_query_start(query);
	fin_handle_put(db->handle);
}

/* Every refusal of a query passes through here, since a session must not go on without it. */
static inline fin_op finloop_db_refuse(struct finloop_db *db, int error)
{
	if (db->parent)
		db->is_broken = true;
	return error;
}

/* Get room for a request of @size bytes, for the adapter to fill in and submit. */
static inline int finloop_request_new(struct finloop_db *db, const struct finloop_db_type *type,
				      size_t size, void **request)
{
	struct finloop_query *query;

	if (strcmp(db->type->name, type->name) != 0)
		return -EINVAL;
	if (fin_is_closing(db->handle))
		return -FIN_ECLOSED;
	if (db->is_broken)
		return -ENOTCONN;
	query = (struct finloop_query *)fin_block_get(db->loop, sizeof(*query) + size);
	if (!query)
		return -ENOMEM;
	memset(query, 0, sizeof(*query));
	*request = query + 1;
	return 0;
}

static inline fin_op finloop_request_submit(struct finloop_db *db, void *request, void (*cb)(void),
					    void *ctx)
{
	struct finloop_query *query = (struct finloop_query *)request - 1;
	fin_op op = fin_op_new(db->loop, db->query_type, query);

	if (op < 0) {
		fin_block_put(db->loop, query);
		return finloop_db_refuse(db, (int)op);
	}
	query->db = db;
	query->op = op;
	query->retries_unread = db->flags & FIN_DB_RETRY_UNREAD;
	query->error.message = query->message;
	query->cb = cb;
	query->ctx = ctx;
	fin_op_deadline(db->loop, op, db->timeout_ns);
	fin_handle_hold(db->handle);
	finloop_list_append(&db->queries, &query->in_db);
	if (!db->parent || db->queries.next == &query->in_db)
		finloop_query_start(query);
	return op;
}

static inline int fin_db_retry_unread(struct fin_db *db, fin_op op)
{
	const struct finloop_db *self = finloop_db_of(db);
	void *query = fin_op_ctx(self->loop, op, self->query_type);

	if (!query)
		return -ENOENT;
	((struct finloop_query *)query)->retries_unread = true;
	return 0;
}

/* Databases and sessions. */

static inline void finloop_db_stop(void *data)
{
	struct finloop_db *db = (struct finloop_db *)data;
	struct finloop_node *at;

	for (at = db->queries.next; at != &db->queries; at = at->next)
		fin_op_cancel(db->loop, ((struct finloop_query *)at)->op);
	while (db->sessions.next != &db->sessions)
		fin_close(((struct finloop_db *)db->sessions.next)->handle);
	if (db->link)
		finloop_link_release(db->link);
	db->link = NULL;
	if (db->parent)
		finloop_list_remove(&db->in_parent);
	else
		fin_close(db->pool);
}

static inline void finloop_db_destroy(void *data)
{
	free(((struct finloop_db *)data)->settings);
}

static inline int finloop_db_new_handle(struct fin_loop *loop, const struct finloop_db_type *type,
					struct finloop_db **result)
{
	static const struct fin_handle_type handle_type = {
		sizeof(handle_type), "database",	 sizeof(struct finloop_db),
		finloop_db_stop,     finloop_db_destroy, NULL
	};
	static const struct fin_op_type query_type = { sizeof(query_type), "query",
						       finloop_query_abort, finloop_query_done };
	struct finloop_db *db;
	void *handle;
	int err = fin_handle_new(loop, &handle, &handle_type);

	if (err)
		return err;
	db = (struct finloop_db *)fin_handle_data(handle);
	finloop_list_init(&db->queries);
	finloop_list_init(&db->sessions);
	db->type = type;
	db->query_type = &query_type;
	db->loop = loop;
	db->handle = handle;
	*result = db;
	return 0;
}

static inline int fin_db_session(struct fin_db *db, struct fin_db **session)
{
	struct finloop_db *parent = finloop_db_of(db), *self;
	int err;

	if (parent->parent)
		return -EINVAL;
	if (fin_is_closing(parent->handle))
		return -FIN_ECLOSED;
	err = finloop_db_new_handle(parent->loop, parent->type, &self);
	if (err)
		return err;
	self->parent = parent;
	self->pool = parent->pool;
	self->route = parent->route;
	self->timeout_ns = parent->timeout_ns;
	self->flags = parent->flags;
	finloop_list_append(&parent->sessions, &self->in_parent);
	*session = (struct fin_db *)self->handle;
	return 0;
}

static inline void finloop_db_open(void *ctx, struct fin_conn *conn, const struct fin_addr *addr)
{
	const struct finloop_db *db = (const struct finloop_db *)ctx;

	finloop_link_open(conn, db->loop, db->type, db->settings, addr);
}

static inline void finloop_db_pool_closed(void *ctx)
{
	struct finloop_db *db = (struct finloop_db *)ctx;

	fin_close(db->handle);
	fin_handle_put(db->handle);
}

static inline int finloop_db_add_pool(struct finloop_db *db, const struct fin_pool_opts *user_opts)
{
	struct fin_conn_hooks hooks;
	struct fin_pool_opts opts;
	int err = fin_opts_read(&opts, sizeof(opts), user_opts);

	if (err || opts.conn_hooks)
		return err ? err : -EINVAL;
	memset(&hooks, 0, sizeof(hooks));
	hooks.size = sizeof(hooks);
	hooks.open = finloop_db_open;
	hooks.close = finloop_link_close;
	hooks.flags = FIN_CONN_MOVABLE;
	opts.size = sizeof(opts);
	opts.conn_hooks = &hooks;
	opts.ctx = db;
	/* A query has a deadline of its own, which covers the acquire. */
	if (!opts.acquire_timeout_ns)
		opts.acquire_timeout_ns = FIN_NEVER;
	err = fin_pool_new(db->loop, &db->pool, &opts);
	if (err)
		return err;
	/* A connection that is opening uses the settings until the pool has closed it. */
	fin_handle_hold(db->handle);
	fin_on_close(db->pool, finloop_db_pool_closed, db);
	return 0;
}

/* Tell the caller of an adapter's constructor why it has failed. Returns @error. */
static inline int finloop_db_explain(const struct fin_db_opts *user_opts, int error,
				     const char *message)
{
	struct fin_db_opts opts;

	if (!fin_opts_read(&opts, sizeof(opts), user_opts) && opts.message)
		finloop_set_message(opts.message, message ? message : fin_strerror(error));
	return error;
}

static inline int finloop_db_explain_route(const struct fin_db_opts *user_opts, int error,
					   const char *target)
{
	char message[FIN_MESSAGE_MAX];
	const char *at = strrchr(target, '@');

	if (error == -EINVAL)
		return finloop_db_explain(user_opts, error,
					  "the pool's options have hooks, a bad value, limits "
					  "beside a share, or a share that streams or HTTP use");
	/* What comes before an '@' may be a password. */
	snprintf(message, sizeof(message), "%s: %.160s", fin_strerror(error), at ? at : target);
	return finloop_db_explain(user_opts, error, error == -FIN_EADDRESS ? message : NULL);
}

/* The length of the first @len bytes of @text without the spaces at their end. */
static inline size_t finloop_trim_end(const char *text, size_t len)
{
	while (len && strchr(FINLOOP_SPACES, text[len - 1]))
		len--;
	return len;
}

/* This takes over @settings, also if it fails. If they are NULL, there was no memory for them. */
static inline int finloop_db_new(struct fin_loop *loop, struct fin_db **result,
				 const struct finloop_db_type *type, void *settings,
				 const char *target, const char *key,
				 const struct fin_db_opts *user_opts)
{
	struct fin_db_opts opts;
	struct finloop_db *db;
	int err = settings ? fin_opts_read(&opts, sizeof(opts), user_opts) : -ENOMEM;

	if (!err && (opts.flags & ~(uint64_t)FIN_DB_RETRY_UNREAD))
		err = -EINVAL;
	if (!err)
		err = finloop_db_new_handle(loop, type, &db);
	if (err) {
		free(settings);
		return finloop_db_explain(user_opts, err, NULL);
	}
	db->settings = settings;
	db->timeout_ns = opts.timeout_ns ? opts.timeout_ns : FIN_SEC(30);
	db->flags = opts.flags;
	err = finloop_db_add_pool(db, opts.pool);
	if (!err)
		err = fin_pool_route(db->pool, &db->route, target, key);
	if (err) {
		fin_close(db->handle);
		return finloop_db_explain_route(user_opts, err, target);
	}
	*result = (struct fin_db *)db->handle;
	return 0;
}

static inline struct fin_pool *fin_db_pool(const struct fin_db *db)
{
	return finloop_db_of(db)->pool;
}

static inline struct fin_route *fin_db_route(const struct fin_db *db)
{
	return finloop_db_of(db)->route;
}

#endif
