// SPDX-License-Identifier: MIT
/*
 * incident - load, pause, load, against a backend that closes connections after 5 ms of idleness.
 *
 * Runs once on a pool that is swept every second, and once on finloop's. Neither repeats a request
 * that has been sent. The backend is a child process; it times how long each FIN goes unanswered.
 *
 * incident --stopped - stop a client that has idle connections, then close them from the other end.
 */
#include <errno.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <finloop/finloop.h>

#define BURST		100
#define STOPPED_SOCKETS 200
#define IDLE_TIMEOUT	FIN_MS(5)
#define PAUSE		FIN_MS(500)

/* The backend writes these statistics, and the client reads them. */
static struct {
	struct fin_addr addr;
	size_t answered;
	uint64_t answer_ns[4 * BURST];
} * backend;

static struct fin_loop *loop;

static int64_t must(int64_t result)
{
	if (result < 0) {
		fprintf(stderr, "incident: %s\n", fin_strerror(result));
		exit(1);
	}
	return result;
}

static int must_sys(int result)
{
	return (int)must(result < 0 ? -errno : result);
}

static pid_t spawn(void)
{
	pid_t pid = must_sys(fork());

	if (!pid)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	return pid;
}

static void stop_loop(void *ctx)
{
	fin_loop_stop(loop);
}

static void run_for(uint64_t duration_ns)
{
	struct fin_timer *timer;

	must(fin_timer_new(loop, &timer, stop_loop, NULL));
	fin_timer_start(timer, duration_ns, 0);
	must(fin_loop_run(loop, FIN_RUN_DEFAULT));
	fin_close(timer);
}

/* The kernel's own count, of the sockets connected to @peer. */
static int count_close_wait(const struct fin_addr *peer)
{
	FILE *table = fopen("/proc/net/tcp", "re");
	char line[256], wanted[32];
	int count = 0;

	must(table ? 0 : -errno);
	snprintf(wanted, sizeof(wanted), ":%04X %02X ", fin_addr_port(peer), TCP_CLOSE_WAIT);
	while (fgets(line, sizeof(line), table))
		count += strstr(line, wanted) != NULL;
	fclose(table);
	return count;
}

/* The backend: answers each byte, and hangs up on a client that has been quiet for too long. */

struct backend_conn {
	struct fin_stream *stream;
	struct fin_timer *idle;
	uint64_t fin_sent_ns;
};

static void backend_idle(void *ctx)
{
	struct backend_conn *conn = ctx;

	conn->fin_sent_ns = fin_now();
	fin_stream_shutdown(conn->stream, NULL, NULL);
}

static void backend_read(void *ctx, const void *data, ssize_t len)
{
	struct backend_conn *conn = ctx;

	if (len <= 0) {
		if (conn->fin_sent_ns && backend->answered < 4 * BURST)
			backend->answer_ns[backend->answered++] = fin_now() - conn->fin_sent_ns;
		fin_close(conn->idle);
		fin_close(conn->stream);
	} else if (!conn->fin_sent_ns) {
		fin_stream_write(conn->stream, "!", 1, NULL, NULL);
		fin_timer_start(conn->idle, IDLE_TIMEOUT, 0);
	}
}

static void backend_accept(void *ctx, struct fin_stream *stream, int error)
{
	struct backend_conn *conn = calloc(1, sizeof(*conn));

	must(conn ? error : -ENOMEM);
	conn->stream = stream;
	must(fin_timer_new(loop, &conn->idle, backend_idle, conn));
	fin_on_close(stream, free, conn);
	fin_stream_read(stream, backend_read, conn);
}

static pid_t start_backend(void)
{
	struct fin_listener *listener;
	pid_t pid = spawn();
	int status;

	if (pid) {
		/* It stops itself once it is listening. If it has failed, it has said why. */
		if (waitpid(pid, &status, WUNTRACED) < 0 || !WIFSTOPPED(status))
			exit(1);
		kill(pid, SIGCONT);
		return pid;
	}
	must(fin_loop_new(&loop, NULL));
	must(fin_addr_parse(&backend->addr, "127.0.0.1:0"));
	must(fin_listen(loop, &listener, &backend->addr, NULL, backend_accept, NULL));
	must(fin_listener_addr(listener, &backend->addr));
	raise(SIGSTOP);
	_exit(fin_loop_run(loop, FIN_RUN_DEFAULT));
}

/* The usual pool: a stack of idle connections, and a sweep that closes the dead ones. */

static struct fin_stream *stack[2 * BURST];
static int stacked;

static void sweep(void *ctx)
{
	int kept = 0;
	char byte;

	for (int i = 0; i < stacked; i++) {
		if (recv(fin_stream_fd(stack[i]), &byte, 1, MSG_PEEK | MSG_DONTWAIT) < 0 &&
		    errno == EAGAIN)
			stack[kept++] = stack[i];
		else
			fin_close(stack[i]);
	}
	stacked = kept;
}

/* The client. It uses finloop's pool if there is a route, and else the stack. */

static struct fin_route *route;
static struct fin_stream *done[BURST];
static int nr_done, failed, unanswered;

static void on_response(void *stream, const void *data, ssize_t len)
{
	fin_stream_pause(stream);
	if (len > 0) {
		done[nr_done++] = stream;
	} else {
		failed++;
		fin_close(stream);
	}
	if (!--unanswered)
		fin_loop_stop(loop);
}

static void send_request(void *ctx, struct fin_stream *stream, int error)
{
	must(error);
	must(fin_stream_write(stream, "?", 1, NULL, NULL));
	must(fin_stream_read(stream, on_response, stream));
}

/* BURST requests at once, each on a connection of its own. */
static void load(void)
{
	unanswered = BURST;
	for (int i = 0; i < BURST; i++) {
		if (route)
			must(fin_pool_acquire(route, NULL, send_request, NULL));
		else if (stacked)
			send_request(NULL, stack[--stacked], 0);
		else
			must(fin_connect(loop, &backend->addr, send_request, NULL));
	}
	must(fin_loop_run(loop, FIN_RUN_DEFAULT));
	while (nr_done) {
		if (route)
			fin_pool_release(done[--nr_done]);
		else
			stack[stacked++] = done[--nr_done];
	}
}

static int compare(const void *a, const void *b)
{
	return (*(const uint64_t *)a > *(const uint64_t *)b) -
	       (*(const uint64_t *)a < *(const uint64_t *)b);
}

static void replay(bool with_finloop)
{
	char text[FIN_ADDR_TEXT_MAX], name[64] = "swept once a second";
	pid_t pid = start_backend();
	struct fin_timer *sweeper;
	struct fin_pool *pool;
	uint64_t median_ns;
	int close_wait;

	must(fin_loop_new(&loop, NULL));
	if (with_finloop) {
		must(fin_pool_new(loop, &pool, NULL));
		must(fin_pool_route(pool, &route, fin_addr_format(&backend->addr, text), NULL));
		snprintf(name, sizeof(name), "finloop (%s, %s)", fin_loop_engine(loop),
			 fin_pool_watcher(pool));
	} else {
		must(fin_timer_new(loop, &sweeper, sweep, NULL));
		fin_timer_start(sweeper, FIN_SEC(1), FIN_SEC(1));
	}

	failed = 0;
	load();
	run_for(PAUSE);
	close_wait = count_close_wait(&backend->addr);
	load();
	run_for(PAUSE);
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
	must(fin_loop_close(loop));

	qsort(backend->answer_ns, backend->answered, sizeof(uint64_t), compare);
	median_ns = backend->answer_ns[backend->answered / 2];
	printf("%-26s %10d %9d of %d %16.3f ms\n", name, close_wait, failed, 2 * BURST,
	       (double)median_ns / 1e6);
	fflush(stdout);
	memset(backend, 0, sizeof(*backend));
}

/* The rest is for --stopped. */

static void keep(void *ctx, struct fin_stream *stream, int error)
{
	must(error);
	stack[stacked++] = stream;
}

static void fill_pool_and_stop(const struct fin_addr *addr, enum fin_watcher watcher)
{
	char text[FIN_ADDR_TEXT_MAX];
	struct fin_pool *pool;

	must(fin_loop_new(&loop, NULL));
	must(fin_pool_new(
		loop, &pool,
		FIN_OPTS(fin_pool_opts, .max_per_route = STOPPED_SOCKETS, .watcher = watcher)));
	must(fin_pool_route(pool, &route, fin_addr_format(addr, text), NULL));
	for (int i = 0; i < STOPPED_SOCKETS; i++)
		must(fin_pool_acquire(route, NULL, keep, NULL));
	must(fin_loop_run(loop, FIN_RUN_DEFAULT));
	while (stacked)
		fin_pool_release(stack[--stacked]);
	must(fin_loop_run(loop, FIN_RUN_NOWAIT));
	raise(SIGSTOP);
}

static void close_on_stopped_client(enum fin_watcher watcher, const char *name)
{
	int status, listener = must_sys(socket(AF_INET, SOCK_STREAM, 0));
	struct fin_addr addr;
	pid_t pid;

	must(fin_addr_parse(&addr, "127.0.0.1:0"));
	must_sys(bind(listener, &addr.sa, addr.len));
	must_sys(listen(listener, STOPPED_SOCKETS));
	must_sys(getsockname(listener, &addr.sa, &addr.len));
	pid = spawn();
	if (!pid) {
		fill_pool_and_stop(&addr, watcher);
		_exit(0);
	}
	if (waitpid(pid, &status, WUNTRACED) < 0 || !WIFSTOPPED(status))
		exit(1);

	for (int i = 0; i < STOPPED_SOCKETS; i++)
		close(must_sys(accept(listener, NULL, NULL)));
	usleep(PAUSE / FIN_US(1));
	printf("%-26s %10d\n", name, count_close_wait(&addr));
	fflush(stdout);
	kill(pid, SIGKILL);
	waitpid(pid, NULL, 0);
	close(listener);
}

int main(int argc, char **argv)
{
	if (argc == 2 && !strcmp(argv[1], "--stopped")) {
		printf("The peer closes %d idle connections of a stopped process.\n\n",
		       STOPPED_SOCKETS);
		printf("%-26s %10s\n", "watcher", "CLOSE_WAIT");
		fflush(stdout);
		close_on_stopped_client(FIN_WATCHER_POLL, "poll");
		close_on_stopped_client(FIN_WATCHER_FINWATCH, "finwatch");
		return 0;
	}
	if (argc > 1) {
		fprintf(stderr, "usage: incident [--stopped]\n");
		return 2;
	}
	backend = mmap(NULL, sizeof(*backend), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		       -1, 0);
	must(backend == MAP_FAILED ? -errno : 0);

	printf("%d requests, a pause of 500 ms, %d more. The backend closes after 5 ms idle.\n\n",
	       BURST, BURST);
	printf("%-26s %10s %16s %19s\n", "pool (engine, watcher)", "CLOSE_WAIT", "failed requests",
	       "FIN to close, p50");
	fflush(stdout);
	replay(false);
	replay(true);
	return 0;
}
