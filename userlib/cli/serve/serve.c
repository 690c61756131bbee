// SPDX-License-Identifier: MIT
/* finloop serve: a server and a pool on each worker, and signals and metrics on the main thread. */
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <unistd.h>

#include "cli/serve/serve.h"

#define LOG_GRACE_S 5

struct fin_group *group;
_Thread_local struct worker worker;

static const char *watcher;
static struct fin_http_server *scrape_server;
static struct fin_signal *signals[4];
static atomic_bool requests_were_cut;

/*
 * Print an error without blocking. At most one is printed each second, since what fails for one
 * request may fail for all.
 */
void complain(const char *format, ...)
{
	char line[512];
	va_list args;

	if (fin_now() < worker.quiet_until_ns ||
	    poll(&(struct pollfd){ STDERR_FILENO, POLLOUT, 0 }, 1, 0) < 1)
		return;
	worker.quiet_until_ns = fin_now() + FIN_SEC(1);
	va_start(args, format);
	vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	fprintf(stderr, "finloop: %s\n", line);
}

static void connection_failed(void *ctx, const char *peer, int error)
{
	if (peer)
		complain("TLS with %s: %s", peer, fin_strerror(error));
	else
		complain("not accepting for now: %s", fin_strerror(error));
}

/* The backend of "/" comes after the files. Any other prefix hides the files beneath it. */
static void dispatch(void *ctx, struct fin_exchange *exchange, const struct fin_http_head *head)
{
	bool reads = !strcmp(head->method, "GET") || !strcmp(head->method, "HEAD");
	const struct backend *backend;

	if (head->target[0] == '*')
		fin_exchange_respond(exchange, NULL);
	else if (!route_find(head->target, &backend))
		fin_exchange_reply(exchange, 400, NULL);
	else if (config.root && reads &&
		 (!backend || (!backend->prefix[0] && !asks_for_websocket(exchange, head))))
		files_serve(exchange, head, backend);
	else if (backend)
		proxy_serve(exchange, head, backend);
	else if (config.root)
		fin_exchange_respond(exchange,
				     FIN_OPTS(fin_http_response, .status = 405,
					      .headers = FIN_HEADERS({ "Allow", "GET, HEAD" })));
	else
		fin_exchange_reply(exchange, 404, NULL);
}

static uint32_t share(uint32_t limit, unsigned int index)
{
	return limit / config.workers + (index < limit % config.workers);
}

/* Each backend's uploads get a share of its limit, or of its part of the pool if that is less. */
static int start_proxy(unsigned int index)
{
	struct fin_http_client_opts client = config.client;
	struct fin_pool_opts pool = config.pool;
	uint32_t part;
	int err;

	pool.max_total = share(pool.max_total, index);
	pool.max_per_route = share(pool.max_per_route, index);
	client.pool = &pool;
	err = fin_http_client_new(worker.loop, &worker.client, &client);
	if (err)
		return err;
	part = pool.max_total / (config.nr_backends ?: 1);
	part = part < pool.max_per_route ? part : pool.max_per_route;
	return uploads_start(part) ?: stalls_start(part);
}

/* If the port is 0, the first worker learns which it got, and the others share that. */
static int start_worker(void *ctx, struct fin_loop *loop, unsigned int index)
{
	struct fin_listen_opts listen = { sizeof(listen),
					  .flags = config.workers > 1 ? FIN_BIND_REUSE_PORT : 0 };
	struct fin_http_server_opts server = config.server;
	int err;

	worker.loop = loop;
	server.max_connections = share(config.max_connections, index);
	server.listen = &listen;
	server.on_request = dispatch;
	server.upgrades = config.nr_backends ? WEBSOCKET : NULL;
	server.on_error = connection_failed;
	server.on_done = config.access_log || config.metrics.len ? access_log_add : NULL;
	err = start_proxy(index);
	err = err ?: access_log_start();
	err = err ?: files_start();
	err = err ?: fin_http_listen(loop, &worker.server, &config.listen, &server);
	if (err)
		return err;
	fin_http_server_addr(worker.server, &config.listen);
	watcher = fin_pool_watcher(fin_http_client_pool(worker.client));
	return 0;
}

static void worker_stopped(void *ctx, ssize_t result)
{
	worker.quiet_until_ns = 0;
	if (result < 0) {
		requests_were_cut = true;
		complain("--stop-timeout has passed, so requests in progress were cut off");
	}
	fin_close(worker.client);
	worker.client = NULL;
}

static void stop_worker(void *ctx, struct fin_loop *loop, unsigned int index)
{
	fin_op op = fin_http_server_drain(worker.server, worker_stopped, NULL);

	tunnels_stop();
	if (op > 0)
		fin_op_deadline(loop, op, config.stop_timeout_ns);
	else
		fin_loop_stop(loop);
	requests_were_cut |= op < 0;
}

/*
 * Closing the handles restores the signals' actions, so a second signal ends the process at once.
 */
static void on_signal(void *ctx, int signo)
{
	if (signo == SIGHUP || signo == SIGUSR1) {
		for (unsigned int i = 0; i < config.workers && logs_to_file(); i++)
			fin_group_post(group, i, access_log_reopen, NULL);
		return;
	}
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		fin_close(signals[i]);
	fin_close(scrape_server);
	/* The log is written out last, and its reader may have stalled. */
	if (config.stop_timeout_ns != FIN_NEVER)
		alarm(config.stop_timeout_ns / FIN_SEC(1) + LOG_GRACE_S);
	fin_group_stop(group);
}

static void refuse_address(const char *flag, const struct fin_addr *addr, int err)
{
	const char *cure = "choose another address";
	char text[FIN_ADDR_TEXT_MAX];

	if (addr->sa.sa_family == AF_UNIX)
		cure = err == -EADDRINUSE ? "remove the file if nothing listens there" : cure;
	else if (err == -EADDRINUSE)
		cure = "stop what listens there, or choose another port";
	else if (err == -EACCES)
		cure = "choose a port from 1024 up, or grant CAP_NET_BIND_SERVICE";
	else if (err == -EADDRNOTAVAIL)
		cure = "choose an address of this host";
	die(EXIT_FAILURE, "--%s %s: %s: %s", flag, fin_addr_format(addr, text), fin_strerror(err),
	    cure);
}

/* Workers share their port, and would just as silently share it with another server. */
static void check_port_is_free(void)
{
	int fd = socket(config.listen.sa.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) ||
	    bind(fd, &config.listen.sa, config.listen.len))
		refuse_address("listen", &config.listen, -errno);
	close(fd);
}

static void start(struct fin_loop *loop)
{
	int err = 0;

	if (config.metrics.len)
		err = fin_http_listen(loop, &scrape_server, &config.metrics,
				      FIN_OPTS(fin_http_server_opts, .on_request = scrape_serve,
					       .ctx = loop, .max_connections = MAX_SCRAPERS));
	if (err)
		refuse_address("metrics", &config.metrics, err);
	if (config.listen.sa.sa_family != AF_UNIX)
		check_port_is_free();
	err = fin_group_start(&group,
			      FIN_OPTS(fin_group_opts, .start = start_worker, .stop = stop_worker,
				       .loops = config.workers),
			      NULL);
	if (err == -EMFILE || err == -ENOMEM || err == -EAGAIN)
		die(EXIT_FAILURE, "--workers %u: %s: give fewer, or raise the limit",
		    config.workers, fin_strerror(err));
	if (err == -FIN_ENOMODULE || (err == -EACCES && config.listen.sa.sa_family != AF_UNIX))
		die(EXIT_FAILURE, "FINLOOP_WATCHER: %s: see finloop doctor", fin_strerror(err));
	if (err)
		refuse_address("listen", &config.listen, err);
}

static void announce(const struct fin_loop *loop)
{
	char text[FIN_ADDR_TEXT_MAX];

	printf("listening on %s%s with %u worker%s, engine %s, watcher %s\n",
	       config.listen.sa.sa_family == AF_UNIX ? "" :
	       config.server.tls		     ? "https://" :
						       "http://",
	       fin_addr_format(&config.listen, text), config.workers,
	       config.workers == 1 ? "" : "s", fin_loop_engine(loop), watcher);
	if (fin_loop_ring_error(loop))
		printf("  no ring: %s\n", fin_strerror(fin_loop_ring_error(loop)));
	for (size_t i = 0; i < config.nr_backends; i++)
		printf("  %s -> %s\n",
		       config.backends[i].prefix[0] ? config.backends[i].prefix : "/",
		       config.backends[i].label);
	if (config.root)
		printf("  files from %s%s\n", config.root,
		       config.nr_backends && !config.backends[config.nr_backends - 1].prefix[0] ?
			       ", before the backend of /" :
			       "");
	printf("  up to %u connections\n", config.max_connections);
	if (scrape_server) {
		fin_http_server_addr(scrape_server, &config.metrics);
		printf("  metrics on http://%s/metrics\n", fin_addr_format(&config.metrics, text));
	}
	fflush(stdout);
}

/* The second SIGTERM and the alarm must end the process, however its parent left them. */
static void restore_fatal_signals(void)
{
	sigset_t none;

	signal(SIGTERM, SIG_DFL);
	signal(SIGINT, SIG_DFL);
	signal(SIGALRM, SIG_DFL);
	sigemptyset(&none);
	pthread_sigmask(SIG_SETMASK, &none, NULL);
}

int serve_main(int argc, char **argv)
{
	static const int signos[ARRAY_SIZE(signals)] = { SIGTERM, SIGINT, SIGHUP, SIGUSR1 };
	struct fin_loop *loop;
	int err;

	/* These stay ignored while no handle has them: during the start, and during the stop. */
	signal(SIGHUP, SIG_IGN);
	signal(SIGUSR1, SIG_IGN);
	config_read(argc, argv);
	restore_fatal_signals();
	signal(SIGPIPE, SIG_IGN);
	err = fin_loop_new(&loop, NULL);
	for (size_t i = 0; !err && i < ARRAY_SIZE(signals); i++)
		err = fin_signal_new(loop, &signals[i], signos[i], on_signal, NULL);
	if (err)
		die(EXIT_FAILURE, "%s", fin_strerror(err));
	start(loop);
	announce(loop);

	err = fin_loop_run(loop, FIN_RUN_DEFAULT);
	fin_group_stop(group);
	/* Join the workers first, since they post to the main loop. */
	err = fin_group_join(group) ?: err;
	fin_loop_close(loop);
	config_free();
	if (err < 0)
		die(EXIT_FAILURE, "%s", fin_strerror(err));
	return requests_were_cut ? EXIT_FAILURE : EXIT_SUCCESS;
}
