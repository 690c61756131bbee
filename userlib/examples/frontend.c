// SPDX-License-Identifier: MIT
/*
 * An ad front end, on every core. SIGTERM or SIGINT stops it cleanly.
 *
 *	frontend 127.0.0.1:8080 http://profiles http://bids host=db redis://cache ./ads clicks.log
 *
 *	GET /ad?user=ID			ask four backends, and answer by 30 ms with what has arrived
 *	POST /click?user=ID&ad=ID	append to the log, and answer once that is on storage
 *	/creatives, /api, /metrics	files, a proxy to the profile backend, and Prometheus's text
 */
#include <time.h>

#include <finloop/adapters/hiredis_pool.h>
#include <finloop/adapters/libpq.h>
#include <finloop/finloop.h>
#include <finloop/http_handlers.h>

#define ID_CHARS     "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
#define PARTS	     4
#define MAX_VALUE    200 /* bytes that an ad takes from each backend */
#define MAX_POSTGRES 8	 /* connections, for all the loops together */

struct ad {
	struct fin_exchange *exchange;
	int pending;
	char text[PARTS * (MAX_VALUE + 16)];
};

/* The loops share these. Only start() changes any, and its calls come one after another. */
static const char *profile_url, *bid_url, *conninfo, *redis_target, *directory, *log_path;
static uint64_t budget_ns;
static struct fin_addr addr;
static struct fin_pool_share *postgres_share;
static struct fin_http_private_files *unserved;
static char cause[FIN_MESSAGE_MAX];

/* Each loop has its own, so nothing is locked. */
static _Thread_local struct fin_http_server *server;
static _Thread_local struct fin_http_client *client;
static _Thread_local struct fin_db *postgres, *redis;
static _Thread_local struct fin_log *clicks;
static _Thread_local struct fin_counter *failures;
static _Thread_local uint64_t quiet_until_ns;

/* Count every failure, and print at most one a second. */
static void report(const char *what, const char *why)
{
	fin_counter_add(failures, 1);
	if (fin_now() < quiet_until_ns)
		return;
	quiet_until_ns = fin_now() + FIN_SEC(1);
	fprintf(stderr, "frontend: %s: %s\n", what, why);
}

/* Get a parameter that is safe in a URL, a key and a log; or answer with 400, and return NULL. */
static const char *require_id(struct fin_exchange *exchange, const char *name)
{
	const char *id;
	char text[80];

	if (!fin_exchange_query(exchange, name, &id) && id[0] && strlen(id) <= 64 &&
	    !id[strspn(id, ID_CHARS)])
		return id;
	snprintf(text, sizeof(text), "%s must be 1 to 64 letters, digits, '-' or '_'\n", name);
	fin_exchange_reply(exchange, 400, text);
	return NULL;
}

/* Each part ends here once. It adds a line to the ad unless it has failed, and the last answers. */
static void end_part(struct ad *ad, const char *name, const char *value, const char *failure)
{
	size_t len = failure ? 0 : strcspn(value, "\r\n");

	if (failure || len > MAX_VALUE)
		report(name, failure ? failure : "the value is too long");
	else
		sprintf(strchr(ad->text, '\0'), "%s: %.*s\n", name, (int)len, value);
	if (!--ad->pending)
		fin_exchange_reply(ad->exchange, 200, ad->text);
}

static const char *failure_of(const struct fin_http_result *result)
{
	if (result->error)
		return result->message;
	return result->head->status == 200 ? NULL : "the status is not 200";
}

static void on_profile(void *ad, const struct fin_http_result *result)
{
	end_part(ad, "profile", result->body, failure_of(result));
}

static void on_bid(void *ad, const struct fin_http_result *result)
{
	end_part(ad, "bid", result->body, failure_of(result));
}

static void on_segment(void *ad, const PGresult *result, const struct fin_db_error *error)
{
	const char *segment = !error && PQntuples(result) ? PQgetvalue(result, 0, 0) : "none";

	end_part(ad, "segment", segment, error ? error->message : NULL);
}

static void on_views(void *ad, const redisReply *reply, const struct fin_db_error *error)
{
	char count[24];

	snprintf(count, sizeof(count), "%lld", error ? 0 : reply->integer);
	end_part(ad, "views", count, error ? error->message : NULL);
}

static void on_ad(void *loop, struct fin_exchange *exchange, const struct fin_http_head *head)
{
	uint64_t deadline_ns = fin_exchange_arrival(exchange) + budget_ns;
	struct ad *ad = fin_exchange_alloc(exchange, sizeof(*ad));
	const char *user = require_id(exchange, "user");
	char target[80];
	struct fin_http_request request = { .size = sizeof(request), .target = target };
	fin_op ops[PARTS];

	if (!user)
		return;
	if (!ad) {
		fin_exchange_reply(exchange, 503, NULL);
		return;
	}
	*ad = (struct ad){ .exchange = exchange, .pending = PARTS };
	snprintf(target, sizeof(target), "/ad?user=%s", user);
	request.url = profile_url;
	ops[0] = fin_http_send(client, &request, on_profile, ad);
	request.url = bid_url;
	ops[1] = fin_http_send(client, &request, on_bid, ad);
	ops[2] = fin_libpq_query(postgres, "select segment from users where id = $1", 1, &user,
				 on_segment, ad);
	ops[3] = fin_hiredis_command(redis, on_views, ad, "INCR views:%s", user);
	/* No callback comes before this function returns, and a call that was refused gets none. */
	for (int i = 0; i < PARTS; i++) {
		if (ops[i] < 0)
			end_part(ad, "ad", "", fin_strerror(ops[i]));
		else
			fin_op_deadline_at(loop, ops[i], deadline_ns);
	}
}

static void end_click(void *exchange, ssize_t result)
{
	if (result < 0)
		report(log_path, fin_strerror(result));
	fin_exchange_reply(exchange, result < 0 ? 503 : 204, NULL);
}

/* Clicks that wait at the same time share one sync. */
static void on_click(void *ctx, struct fin_exchange *exchange, const struct fin_http_head *head)
{
	const char *user = require_id(exchange, "user");
	const char *ad = user ? require_id(exchange, "ad") : NULL;
	char record[160];
	fin_op result;

	if (!ad)
		return;
	snprintf(record, sizeof(record), "%lld %s %s\n", (long long)time(NULL), user, ad);
	result = fin_log_write(clicks, record, strlen(record));
	if (!result)
		result = fin_log_flush(clicks, true, end_click, exchange);
	if (result < 0)
		end_click(exchange, result);
}

static void on_route_error(void *ctx, const char *message)
{
	report("route", message);
}

/* Say what could not be set up, if @err is an error. The databases leave their words in cause[]. */
static int check(const char *what, int err)
{
	if (err)
		fprintf(stderr, "frontend: %s: %s\n", what, cause[0] ? cause : fin_strerror(err));
	return err;
}

/* Nothing connects yet, so the backends need not be up. After a failure the group closes it all. */
static int start(void *where, struct fin_loop *loop, unsigned int index)
{
	struct fin_pool_opts pool = { sizeof(pool), .name = "postgres", .share = postgres_share };
	struct fin_db_opts pg_opts = { sizeof(pg_opts), .pool = &pool, .message = cause };
	struct fin_db_opts redis_opts = { sizeof(redis_opts), .message = cause };
	struct fin_http_files_opts files = { sizeof(files), .private_files = unserved };
	struct fin_listen_opts shared_port = { sizeof(shared_port), .flags = FIN_BIND_REUSE_PORT };
	struct fin_http_router_opts routing = { sizeof(routing), .on_error = on_route_error };
	int fd = open(log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0640);
	struct fin_http_router *router;
	struct fin_url url;

	if (check(log_path, fd < 0 ? -errno : fin_log_new(loop, &clicks, NULL)) ||
	    check(log_path, fin_log_adopt(clicks, fd)) ||
	    check(log_path, fin_http_private_files_refresh(unserved)) ||
	    check("metrics",
		  fin_metrics_counter(loop, &failures, "frontend_failures_total",
				      "Failures of backends, files and the log.", NULL)) ||
	    check(profile_url, fin_url_parse(&url, profile_url)) ||
	    check(bid_url, fin_url_parse(&url, bid_url)) ||
	    check("client", fin_http_client_new(loop, &client, NULL)) ||
	    check("PostgreSQL", fin_libpq_new(loop, &postgres, conninfo, &pg_opts)) ||
	    check("Redis", fin_hiredis_pool_new(loop, &redis, redis_target, NULL, &redis_opts)) ||
	    check("router", fin_http_router_new(loop, &router, &routing)) ||
	    check("/ad", fin_http_route(router, "GET", "/ad", on_ad, loop)) ||
	    check("/click", fin_http_route(router, "POST", "/click", on_click, NULL)) ||
	    check(directory, fin_http_route_files(router, "/creatives", directory, &files)) ||
	    check(profile_url, fin_http_route_proxy(router, "/api", profile_url, NULL)) ||
	    check("/metrics", fin_http_route_metrics(router, "/metrics", NULL)) ||
	    check(where,
		  fin_http_listen(loop, &server, &addr,
				  FIN_OPTS(fin_http_server_opts, .on_request = fin_http_dispatch,
					   .ctx = router, .listen = &shared_port))))
		return -ECANCELED;
	/* If the port is 0, the first loop learns which it got, and the others share that. */
	fin_http_server_addr(server, &addr);
	return 0;
}

/* Once its requests are answered nothing keeps a loop alive, and closing it writes out the log. */
static void stop(void *ctx, struct fin_loop *loop, unsigned int index)
{
	fin_op_deadline(loop, fin_http_server_drain(server, NULL, NULL), budget_ns + FIN_SEC(10));
}

int main(int argc, char **argv)
{
	struct fin_group_opts opts = { sizeof(opts), .start = start, .stop = stop,
				       .flags = FIN_GROUP_STOP_ON_SIGNAL };
	char text[FIN_ADDR_TEXT_MAX], *budget = getenv("FRONTEND_BUDGET_MS"), *rest = "";
	long budget_ms = budget ? strtol(budget, &rest, 10) : 30;
	struct fin_group *group;
	int err;

	if (argc != 8 || *rest || budget_ms < 1 || budget_ms > 3600000) {
		fputs("usage: frontend ADDRESS:PORT PROFILE_URL BID_URL CONNINFO REDIS DIRECTORY LOG\n"
		      "FRONTEND_BUDGET_MS is how long /ad waits, from 1 to 3600000 (30).\n",
		      stderr);
		return 2;
	}
	profile_url = argv[2];
	bid_url = argv[3];
	conninfo = argv[4];
	redis_target = argv[5];
	directory = argv[6];
	log_path = argv[7];
	budget_ns = FIN_MS(budget_ms);
	if (check(argv[1], fin_addr_parse(&addr, argv[1])))
		return 1;
	err = fin_pool_share_new(&postgres_share, MAX_POSTGRES, 0);
	if (!err)
		err = fin_http_private_files_new(&unserved, (const char *[]){ log_path, NULL });
	if (!err)
		err = fin_group_start(&group, &opts, argv[1]);
	if (!err) {
		printf("listening on http://%s\n", fin_addr_format(&addr, text));
		fflush(stdout);
		err = fin_group_join(group);
	}
	if (err != -ECANCELED) /* Otherwise start() has said why. */
		check("cannot run", err);
	fin_http_private_files_free(unserved);
	fin_pool_share_free(postgres_share);
	return err != 0;
}
