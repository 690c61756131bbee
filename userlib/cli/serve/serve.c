// SPDX-License-Identifier: MIT
/* finloop serve: a server and a pool on each worker, and signals and metrics on the main thread. */
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "cli/serve/address_space.h"
#include "cli/serve/serve.h"

#define LOG_GRACE_S 5

struct fin_group *group;
_Thread_local struct worker worker;

static const char *watcher;
static struct fin_http_server *scrape_server;
static struct fin_signal *signals[4];
static atomic_bool requests_were_cut;

static void connection_failed(void *ctx, const char *peer, int error)
{
	if (peer)
		complain("TLS with %s: %s", peer, fin_strerror(error));
	else
		complain("not accepting for now: %s", fin_strerror(error));
}

static int start_worker(void *ctx, struct fin_loop *loop, unsigned int index)
{
	struct fin_http_server_opts server = config.server;
	struct fin_http_router *router = NULL;
	int err;

	worker.loop = loop;
	err = counts_start();
	err = err ?: fin_http_client_new(loop, &worker.client, &config.client);
	err = err ?: access_log_start();
	err = err ?: site_route(&router);
	server.max_connections = config.max_connections / config.workers +
				 (index < config.max_connections % config.workers);
	server.on_request = fin_http_dispatch;
	server.ctx = router;
	server.on_error = connection_failed;
	server.on_done = config.access_log || config.metrics.len ? access_log_add : NULL;
	err = err ?: fin_http_server_new(loop, &worker.server, &server);
	err = err ?: sockets_give(worker.server, index);
	if (err)
		return err;
	watcher = fin_pool_watcher(fin_http_client_pool(worker.client));
	return 0;
}

static void worker_stopped(void *ctx, ssize_t result)
{
	if (result < 0 && !atomic_exchange(&requests_were_cut, true))
		report("--stop-timeout has passed, so requests in progress were cut off");
	fin_close(worker.client);
}

static void stop_worker(void *ctx, struct fin_loop *loop, unsigned int index)
{
	fin_op op = fin_http_server_drain(worker.server, worker_stopped, NULL);

	if (op > 0)
		fin_op_deadline(loop, op, config.stop_timeout_ns);
	else
		fin_loop_stop(loop);
	requests_were_cut |= op < 0;
}

/*
 * Closing the handles restores the signals' actions, so a second signal ends the process at once.
 */
static void on_signal(void *loop, int signo)
{
	if (signo == SIGHUP || signo == SIGUSR1) {
		for (unsigned int i = 0; i < config.workers && logs_to_file(); i++)
			fin_group_post(group, i, access_log_reopen, NULL);
		if (signo == SIGHUP)
			certificates_reload(loop);
		return;
	}
	systemd_notify_stopping();
	socket_files_remove();
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		fin_close(signals[i]);
	fin_close(scrape_server);
	/* The log is written out last, and its reader may have stalled. */
	if (config.stop_timeout_ns != FIN_NEVER)
		alarm(config.stop_timeout_ns / FIN_SEC(1) + LOG_GRACE_S);
	fin_group_stop(group);
}

/* Keep a socket or the log from taking the number of a standard descriptor that is closed. */
static void fill_standard_fds(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
		if (fcntl(fd, F_GETFD) < 0 && open("/", O_PATH) < 0)
			die(EXIT_FAILURE, "%s", strerror(errno));
	}
}

/* Root's part of the start. No thread or ring exists yet, so none can keep root's rights. */
static void open_and_drop_root(void)
{
	fill_standard_fds();
	user_find();
	sockets_open();
	access_log_open_as_root();
	if (fin_http_private_files_new(&config.files.private_files, config.private_paths))
		must_have(NULL);
	user_become();
}

static void start(struct fin_loop *loop)
{
	struct fin_loop_opts worker_opts = { .size = sizeof(worker_opts) };
	int err;

	site_check_values(loop);
	address_space_divide(&worker_opts);
	err = fin_group_start(&group,
			      FIN_OPTS(fin_group_opts, .start = start_worker, .stop = stop_worker,
				       .loop = &worker_opts, .loops = config.workers),
			      NULL);
	if (err == -EMFILE || err == -ENOMEM || err == -EAGAIN)
		die(EXIT_FAILURE, "--workers %u: %s: give fewer, or raise the limit",
		    config.workers, fin_strerror(err));
	if (err == -FIN_ENOMODULE || err == -EACCES)
		die(EXIT_FAILURE, "FINLOOP_WATCHER: %s: see finloop doctor", fin_strerror(err));
	if (err)
		die(EXIT_FAILURE, "cannot start a worker: %s", fin_strerror(err));
	access_log_started();
	err = config.metrics.len ? scrape_server_start(loop, &scrape_server) : 0;
	if (err)
		die(EXIT_FAILURE, "--metrics: %s", fin_strerror(err));
}

static const char *scheme_of(size_t which)
{
	if (sockets_addr(which)->sa.sa_family == AF_UNIX)
		return "";
	return sockets_is_secure(which) ? "https://" : "http://";
}

static void announce(const struct fin_loop *loop)
{
	char text[FIN_ADDR_TEXT_MAX];

	printf("listening on %s%s with %u worker%s, engine %s, watcher %s\n", scheme_of(0),
	       fin_addr_format(sockets_addr(0), text), config.workers,
	       config.workers == 1 ? "" : "s", fin_loop_engine(loop), watcher);
	for (size_t i = 1; i < sockets_count(); i++)
		printf("  and on %s%s\n", scheme_of(i), fin_addr_format(sockets_addr(i), text));
	if (config.user)
		printf("  as user %u, group %u\n", getuid(), getgid());
	if (fin_loop_ring_error(loop))
		printf("  no ring: %s\n", fin_strerror(fin_loop_ring_error(loop)));
	for (size_t i = 0; i < config.nr_upstreams; i++)
		printf("  %s -> %s\n",
		       config.upstreams[i].prefix[0] ? config.upstreams[i].prefix : "/",
		       config.upstreams[i].backends);
	if (config.root)
		printf("  files from %s%s\n", config.root,
		       config.nr_upstreams && !config.upstreams[config.nr_upstreams - 1].prefix[0] ?
			       ", before the backend of /" :
			       "");
	if (config.https_port)
		printf("  plain requests are redirected to https on port %u\n", config.https_port);
	printf("  up to %u connection%s\n", config.max_connections,
	       config.max_connections == 1 ? "" : "s");
	if (scrape_server) {
		fin_http_server_addr(scrape_server, &config.metrics);
		printf(config.metrics.sa.sa_family == AF_UNIX ? "  metrics on %s, at /metrics\n" :
								"  metrics on http://%s/metrics\n",
		       fin_addr_format(&config.metrics, text));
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
	open_and_drop_root();
	systemd_open_notifier();
	config_finish();
	err = fin_loop_new(&loop, NULL);
	for (size_t i = 0; !err && i < ARRAY_SIZE(signals); i++)
		err = fin_signal_new(loop, &signals[i], signos[i], on_signal, loop);
	if (err)
		die(EXIT_FAILURE, "%s", fin_strerror(err));
	start(loop);
	announce(loop);
	systemd_notify_ready();

	err = fin_loop_run(loop, FIN_RUN_DEFAULT);
	fin_group_stop(group);
	/* Join the workers first, since they post to the main loop. */
	err = fin_group_join(group) ?: err;
	fin_loop_close(loop);
	sockets_free();
	config_free();
	if (err < 0)
		die(EXIT_FAILURE, "%s", fin_strerror(err));
	return requests_were_cut ? EXIT_FAILURE : EXIT_SUCCESS;
}
