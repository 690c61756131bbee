// SPDX-License-Identifier: MIT
/*
 * postgres TARGET[,TARGET...] - run each line of input as a query, on pooled connections of libpq.
 *
 * A target is HOST:PORT, or a socket such as unix:/run/postgresql/.s.PGSQL.5432. The rest comes from
 * libpq's variables, such as PGUSER and PGPASSWORD. A line that ends with "&" lets the next one start
 * at once, and an empty line prints the pool's statistics. Results begin with their line's number.
 */
#include <errno.h>
#include <inttypes.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <finloop/finloop.h>
#include <libpq-fe.h>

#define SOCKET_NAME "/.s.PGSQL."

struct query {
	unsigned int number;
	bool in_background, has_failed;
	char text[];
};

/* The object of a pooled connection. */
struct session {
	struct fin_conn *conn;
	PGconn *pg;
	/* libpq may close or replace its socket in any call that uses it, so this is stopped first. */
	struct fin_poller *poller;
	struct query *query; /* It is NULL unless the connection is leased. */
	bool said_goodbye;
};

static struct fin_loop *loop;
static struct fin_route *route;
static struct fin_stream *input;
static char line[4096];
static size_t line_len;
static bool has_failed;

static void on_ready(void *ctx, ssize_t events);
static void read_byte(void);

/* Opening and closing: the pool's hooks. */

/* With an address in "hostaddr", libpq looks nothing up. It needs "host" to check a certificate. */
static int start_connect(struct session *session, const struct fin_addr *addr)
{
	/* GSSAPI is turned off because it can block while it asks for a ticket. */
	static const char *const keys[] = { "host", "hostaddr", "port", "gssencmode", NULL };
	char host[NI_MAXHOST], hostaddr[NI_MAXHOST] = "", port[NI_MAXSERV];
	const char *target = fin_conn_target(session->conn);

	if (addr->sa.sa_family == AF_UNIX) {
		char *name = strstr(fin_addr_format(addr, host), SOCKET_NAME);

		if (!name) {
			fprintf(stderr, "postgres: %s does not end in " SOCKET_NAME "PORT\n", host);
			return -EINVAL;
		}
		snprintf(port, sizeof(port), "%s", name + strlen(SOCKET_NAME));
		*name = '\0';
		memmove(host, host + strlen("unix:"), name - host);
	} else {
		getnameinfo(&addr->sa, addr->len, hostaddr, sizeof(hostaddr), port, sizeof(port),
			    NI_NUMERICHOST | NI_NUMERICSERV);
		snprintf(host, sizeof(host), "%s", target[0] == '[' ? hostaddr : target);
		if (target[0] != '[')
			*strrchr(host, ':') = '\0';
	}
	session->pg = PQconnectStartParams(keys,
					   (const char *[]){ host, hostaddr, port, "disable" }, 0);
	return session->pg ? 0 : -ENOMEM;
}

static void continue_connect(struct session *session, PostgresPollingStatusType status)
{
	int fd = PQsocket(session->pg), err;

	if (PQstatus(session->pg) == CONNECTION_BAD) {
		fprintf(stderr, "postgres: %s", PQerrorMessage(session->pg));
		fin_conn_opened(session->conn, -ECONNREFUSED);
	} else if (status == PGRES_POLLING_OK) {
		fin_conn_opened(session->conn, PQsetnonblocking(session->pg, 1) ? -EIO : fd);
	} else {
		err = fin_poller_start(session->poller, fd,
				       status == PGRES_POLLING_READING ? POLLIN : POLLOUT);
		if (err)
			fin_conn_opened(session->conn, err);
	}
}

/* Between queries, libpq passes on the server's last words as a notice. */
static void on_notice(void *ctx, const PGresult *notice)
{
	const char *severity = PQresultErrorField(notice, PG_DIAG_SEVERITY_NONLOCALIZED);
	struct session *session = ctx;

	fputs(PQresultErrorMessage(notice), stderr);
	if (severity && (!strcmp(severity, "FATAL") || !strcmp(severity, "PANIC")))
		session->said_goodbye = true;
}

static void open_session(void *ctx, struct fin_conn *conn, const struct fin_addr *addr)
{
	struct session *session = calloc(1, sizeof(*session));
	int err = -ENOMEM;

	fin_conn_set_object(conn, session);
	if (!session)
		goto fail;
	session->conn = conn;
	err = fin_poller_new(loop, &session->poller, on_ready, session);
	if (err)
		goto fail;
	err = start_connect(session, addr);
	if (err)
		goto fail;
	PQsetNoticeReceiver(session->pg, on_notice, session);
	continue_connect(session, PGRES_POLLING_WRITING);
	return;
fail:
	fin_conn_opened(conn, err);
}

static void close_session(void *ctx, struct fin_conn *conn)
{
	struct session *session = fin_conn_object(conn);

	if (session) {
		fin_close(session->poller);
		PQfinish(session->pg);
		free(session->query);
		free(session);
	}
	fin_conn_closed(conn);
}

/* Go through what libpq has read besides results. Returns whether the session can be used again. */
static bool digest_input(struct session *session)
{
	PGnotify *notify;

	while ((notify = PQnotifies(session->pg))) {
		printf("notification on %s: %s\n", notify->relname, notify->extra);
		PQfreemem(notify);
	}
	return !session->said_goodbye && PQtransactionStatus(session->pg) == PQTRANS_IDLE;
}

static enum fin_verdict read_idle_input(void *ctx, struct fin_conn *conn)
{
	struct session *session = fin_conn_object(conn);

	if (PQconsumeInput(session->pg) && digest_input(session))
		return FIN_VERDICT_KEEP;
	return FIN_VERDICT_EVICT;
}

/* A query, from its acquire to its release. */

/* A lost connection repeats the error that came before it, so only the first is printed. */
static void print_error(struct query *query, const char *message)
{
	if (!query->has_failed)
		printf("%u: error: %.*s\n", query->number, (int)strcspn(message, "\n"), message);
	query->has_failed = true;
	has_failed = true;
}

static void end_query(struct query *query, const char *error)
{
	if (error)
		print_error(query, error);
	if (!query->in_background)
		read_byte();
	free(query);
}

static void end_lease(struct session *session, const char *error)
{
	if (!error && PQtransactionStatus(session->pg) != PQTRANS_IDLE)
		error = "a transaction must end on the line that begins it";
	end_query(session->query, error);
	session->query = NULL;
	if (!error && digest_input(session))
		fin_conn_release(session->conn);
	else
		fin_conn_discard(session->conn);
}

static void print_result(const struct session *session, PGresult *result)
{
	if (PQresultStatus(result) == PGRES_FATAL_ERROR) {
		print_error(session->query, PQresultErrorMessage(result));
		return;
	}
	for (int row = 0; row < PQntuples(result); row++) {
		printf("%u: ", session->query->number);
		for (int column = 0; column < PQnfields(result); column++)
			printf("%s%s", column ? "|" : "", PQgetvalue(result, row, column));
		putchar('\n');
	}
	printf("%u: %s (%s connection to %s)\n", session->query->number, PQcmdStatus(result),
	       fin_conn_was_idle(session->conn) ? "reused" : "new", fin_conn_target(session->conn));
}

static void continue_query(struct session *session)
{
	int unsent = PQconsumeInput(session->pg) ? PQflush(session->pg) : -1, err;

	if (unsent < 0) {
		end_lease(session, PQerrorMessage(session->pg));
		return;
	}
	while (!PQisBusy(session->pg)) {
		PGresult *result = PQgetResult(session->pg);
		ExecStatusType status = PQresultStatus(result);

		if (!result || status == PGRES_COPY_IN || status == PGRES_COPY_OUT ||
		    status == PGRES_COPY_BOTH) {
			end_lease(session, result ? "this example cannot COPY" : NULL);
			PQclear(result);
			return;
		}
		print_result(session, result);
		PQclear(result);
	}
	err = fin_poller_start(session->poller, PQsocket(session->pg),
			       unsent ? POLLIN | POLLOUT : POLLIN);
	if (err)
		end_lease(session, fin_strerror(err));
}

static void on_ready(void *ctx, ssize_t events)
{
	struct session *session = ctx;

	fin_poller_stop(session->poller);
	if (events < 0 && session->query)
		end_lease(session, fin_strerror((int)events));
	else if (events < 0)
		fin_conn_opened(session->conn, (int)events);
	else if (session->query)
		continue_query(session);
	else
		continue_connect(session, PQconnectPoll(session->pg));
}

static void on_acquired(void *query, struct fin_conn *conn, int error)
{
	struct session *session;

	if (!conn) {
		end_query(query, fin_strerror(error));
		return;
	}
	session = fin_conn_object(conn);
	session->query = query;
	if (PQsendQuery(session->pg, session->query->text))
		continue_query(session);
	else
		end_lease(session, PQerrorMessage(session->pg));
}

/* Standard input. */

static void print_statistics(void)
{
	struct fin_pool_stats stats = { .size = sizeof(stats) };

	fin_route_get_stats(route, &stats);
	printf("pool: %" PRIu64 " leased, %" PRIu64 " idle, %" PRIu64 " opened, %" PRIu64
	       " reused, %" PRIu64 " closed by the server\n",
	       stats.leased, stats.available + stats.held_back, stats.opened, stats.reused,
	       stats.closed[FIN_CLOSED_FIN] + stats.closed[FIN_CLOSED_RESET] +
		       stats.closed[FIN_CLOSED_STRAY]);
}

static void give_up(const char *why)
{
	fprintf(stderr, "postgres: standard input: %s\n", why);
	has_failed = true;
}

static void run_line(size_t len)
{
	static unsigned int number;
	struct query *query;
	fin_op op;

	number++;
	if (!len) {
		print_statistics();
		read_byte();
		return;
	}
	query = calloc(1, sizeof(*query) + len + 1);
	if (!query) {
		give_up(fin_strerror(-ENOMEM));
		return;
	}
	query->number = number;
	query->in_background = line[len - 1] == '&';
	memcpy(query->text, line, len - query->in_background);
	if (query->in_background)
		read_byte();
	op = fin_conn_acquire(route, NULL, on_acquired, query);
	if (op < 0)
		end_query(query, fin_strerror((int)op));
}

static void on_byte(void *ctx, ssize_t result)
{
	size_t len = line_len;

	line_len = 0;
	if (result < 0) {
		give_up(fin_strerror((int)result));
	} else if (!result) {
		if (len)
			run_line(len);
	} else if (line[len] == '\n') {
		run_line(len);
	} else if (len + 1 == sizeof(line)) {
		give_up("a line is too long");
	} else {
		line_len = len + 1;
		read_byte();
	}
}

/* Input is read a byte at a time, so that nothing of the next line is consumed. */
static void read_byte(void)
{
	fin_stream_read_into(input, line + line_len, 1, on_byte, NULL);
}

int main(int argc, char **argv)
{
	const struct fin_conn_hooks *hooks = FIN_OPTS(fin_conn_hooks, .open = open_session,
						      .close = close_session,
						      .input = read_idle_input);
	struct fin_pool *pool;
	int err;

	if (argc != 2) {
		fprintf(stderr, "usage: postgres HOST:PORT[,HOST:PORT...] <queries\n");
		return 2;
	}
	unsetenv("PGHOSTADDR"); /* libpq would prefer it to a Unix socket. */
	setlinebuf(stdout);
	err = fin_loop_new(&loop, NULL);
	if (err)
		goto out;
	err = fin_pool_new(loop, &pool,
			   FIN_OPTS(fin_pool_opts, .max_per_route = 8, .conn_hooks = hooks));
	if (err)
		goto out;
	err = fin_pool_route(pool, &route, argv[1], NULL);
	if (err)
		goto out;
	err = fin_stream_adopt(loop, &input, dup(STDIN_FILENO));
	if (err)
		goto out;
	read_byte();
	err = fin_loop_run(loop, FIN_RUN_DEFAULT);
	print_statistics();
out:
	if (err)
		fprintf(stderr, "postgres: %s: %s\n", argv[1], fin_strerror(err));
	fin_loop_close(loop);
	return err || has_failed;
}
