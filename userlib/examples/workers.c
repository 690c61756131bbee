// SPDX-License-Identifier: MIT
/*
 * workers [ADDRESS:PORT] - hand each connection to one of four child processes, in turn.
 *
 * A worker greets its client with its process ID and hangs up. One that dies is replaced, and all
 * of them end when the parent does.
 */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <finloop/finloop.h>

#define NR_WORKERS 4
#define CHANNEL_FD 3
/* This keeps a worker that cannot start from taking a whole core. */
#define RESTART_DELAY_NS FIN_MS(100)

static struct worker {
	struct fin_stream *channel; /* It is NULL while the worker is down. */
	struct fin_timer *restart;
	int pid;
} workers[NR_WORKERS];

static struct fin_loop *loop;
static struct fin_listener *listener;

static void greet(int fd)
{
	struct fin_stream *client;
	char text[32];
	int len = snprintf(text, sizeof(text), "worker %d\n", getpid());

	if (fin_stream_adopt(loop, &client, fd)) {
		close(fd);
		return;
	}
	fin_stream_write_copy(client, text, len, NULL, NULL);
	fin_stream_end(client);
}

/* Each byte comes with one connection. */
static void on_channel(void *channel, const void *data, ssize_t len)
{
	for (ssize_t i = 0; i < len; i++) {
		int fd = fin_stream_take_fd(channel);

		if (fd >= 0)
			greet(fd);
	}
	if (len <= 0)
		fin_close(channel);
}

static int start_as_worker(void)
{
	struct fin_stream *channel;
	int err;

	err = fin_stream_adopt(loop, &channel, CHANNEL_FD);
	if (err)
		return err;
	err = fin_stream_accept_fds(channel);
	if (err)
		return err;
	return fin_stream_read(channel, on_channel, channel);
}

/* A worker that is still alive then serves what it has been given, and exits. */
static void close_channel(struct worker *worker)
{
	fin_close(worker->channel);
	worker->channel = NULL;
	for (int i = 0; i < NR_WORKERS; i++) {
		if (workers[i].channel)
			return;
	}
	/* With no worker, new connections wait in the kernel. */
	fin_listener_pause(listener);
}

static void hand_over(struct fin_stream *client);

/* If the worker has just died, another gets the connection. */
static void on_handed_over(void *client, ssize_t result)
{
	if (result < 0)
		hand_over(client);
	else
		fin_close(client);
}

static void hand_over(struct fin_stream *client)
{
	static unsigned int turn;
	int fd = fin_stream_fd(client);

	for (int tries = 0; tries < NR_WORKERS; tries++) {
		struct worker *worker = &workers[turn++ % NR_WORKERS];
		fin_op op;

		if (!worker->channel)
			continue;
		op = fin_stream_write_fds(worker->channel, "c", 1, &fd, 1, on_handed_over, client);
		if (op > 0)
			return;
		/* Once a write has failed, a stream refuses all others. */
		fprintf(stderr, "workers: worker %d: %s\n", worker->pid, fin_strerror(op));
		close_channel(worker);
	}
	fin_close(client);
}

static void on_accept(void *ctx, struct fin_stream *client, int error)
{
	if (client)
		hand_over(client);
	else
		fprintf(stderr, "workers: not accepting for now: %s\n", fin_strerror(error));
}

static void on_start(void *ctx, ssize_t pid)
{
	struct worker *worker = ctx;

	worker->pid = (int)pid;
	printf("worker %d started\n", worker->pid);
}

static void on_end(void *ctx, struct fin_process *process, const struct fin_process_end *end)
{
	struct worker *worker = ctx;

	if (end->error)
		fprintf(stderr, "workers: %s: %s\n", end->step, fin_strerror(end->error));
	else if (end->signal)
		printf("worker %d died of signal %d\n", worker->pid, end->signal);
	else
		printf("worker %d exited with %d\n", worker->pid, end->status);
	fin_close(process);
	close_channel(worker);
	fin_timer_start(worker->restart, RESTART_DELAY_NS, 0);
}

static void spawn_worker(void *ctx)
{
	struct worker *worker = ctx;
	const char *args[] = { "workers", "--worker", NULL };
	const struct fin_child_fd fds[] = {
		{ .number = STDERR_FILENO, .kind = FIN_CHILD_INHERIT, .fd = STDERR_FILENO },
		{ .number = CHANNEL_FD, .kind = FIN_CHILD_SOCKET, .stream = &worker->channel },
	};
	struct fin_process *process;
	int err = fin_process_spawn(loop, &process,
				    FIN_OPTS(fin_process_opts, .program = "/proc/self/exe",
					     .args = args, .fds = fds, .nr_fds = 2,
					     .on_start = on_start),
				    on_end, worker);

	if (err) {
		fprintf(stderr, "workers: cannot start a worker: %s\n", fin_strerror(err));
		fin_timer_start(worker->restart, RESTART_DELAY_NS, 0);
	} else {
		fin_listener_resume(listener);
	}
}

static int start_as_parent(const char *where)
{
	char text[FIN_ADDR_TEXT_MAX];
	struct fin_addr addr;
	int err;

	err = fin_addr_parse(&addr, where);
	if (err)
		return err;
	err = fin_listen(loop, &listener, &addr, NULL, on_accept, NULL);
	if (err)
		return err;
	err = fin_listener_addr(listener, &addr);
	if (err)
		return err;
	for (int i = 0; i < NR_WORKERS; i++) {
		err = fin_timer_new(loop, &workers[i].restart, spawn_worker, &workers[i]);
		if (err)
			return err;
		spawn_worker(&workers[i]);
	}
	printf("listening on %s\n", fin_addr_format(&addr, text));
	return 0;
}

int main(int argc, char **argv)
{
	const char *arg = argc > 1 ? argv[1] : "127.0.0.1:7000";
	int err;

	setlinebuf(stdout);
	signal(SIGCHLD, SIG_DFL);
	err = fin_loop_new(&loop, NULL);
	if (err)
		goto out;
	if (!strcmp(arg, "--worker"))
		err = start_as_worker();
	else
		err = start_as_parent(arg);
	if (err)
		goto out;
	err = fin_loop_run(loop, FIN_RUN_DEFAULT);
out:
	if (err)
		fprintf(stderr, "workers: %s: %s\n", arg, fin_strerror(err));
	fin_loop_close(loop);
	return err != 0;
}
