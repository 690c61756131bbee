/* SPDX-License-Identifier: GPL-2.0 */
/* Numbered POSTs through finloop serve, to backends that count how often each is processed. */
#ifndef SELFTESTS_CLI_POSTS_H
#define SELFTESTS_CLI_POSTS_H

#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <finloop/http_client.h>
#include <kselftest_harness.h>

#include "rig.h"

#define MAX_POSTS (1 << 20)
#define MAX_USERS 50

struct backend_opts {
	char name;			/* It is the body of each response. */
	unsigned int least_ms, most_ms; /* The idle timeout is between these, or 0 for none. */
};

/* The backends are processes of their own, and share this with the test. */
static atomic_uchar *times_processed;
static struct backend_opts backend_opts;

static inline bool is_whole_request(const char *text)
{
	const char *end = strchr(text, '$');

	return end && (!strstr(text, "chunked") || strstr(end, "\r\n0\r\n\r\n"));
}

static inline bool answer_one(int fd)
{
	char text[1024] = "", response[] = "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n?";

	for (size_t len = 0; !is_whole_request(text);) {
		ssize_t got = recv(fd, text + len, sizeof(text) - 1 - len, 0);

		if (got <= 0)
			return false;
		len += got;
	}
	times_processed[strtoul(strchr(text, '#') + 1, NULL, 10)]++;
	response[strlen(response) - 1] = backend_opts.name;
	return send(fd, response, strlen(response), MSG_NOSIGNAL) > 0;
}

static inline void *serve_connection(void *socket)
{
	struct pollfd connection = { .fd = (int)(intptr_t)socket, .events = POLLIN };
	unsigned int spread_ms = backend_opts.most_ms - backend_opts.least_ms;

	while (answer_one(connection.fd) &&
	       poll(&connection, 1,
		    spread_ms ? (int)(backend_opts.least_ms + random() % spread_ms) : -1) > 0)
		continue;
	close(connection.fd);
	return NULL;
}

/* Start a process that ends with the test, and has none of its descriptors but @fd, as number 3. */
static inline pid_t fork_with(int fd)
{
	pid_t pid = MUST(fork());

	if (pid) {
		close(fd);
		return pid;
	}
	MUST(prctl(PR_SET_PDEATHSIG, SIGKILL));
	MUST(dup2(fd, 3));
	closefrom(4);
	return 0;
}

/* Takes over @listener. */
static inline pid_t start_backend(int listener, struct backend_opts opts)
{
	pthread_t thread;
	pid_t pid;

	times_processed = times_processed ?:
					    mmap(NULL, MAX_POSTS, PROT_READ | PROT_WRITE,
						 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(times_processed != MAP_FAILED);
	pid = fork_with(listener);
	if (pid)
		return pid;
	backend_opts = opts;
	for (;;) {
		intptr_t fd = MUST(accept(3, NULL, NULL));

		/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
		CHECK(!pthread_create(&thread, NULL, serve_connection, (void *)fd));
		pthread_detach(thread);
	}
}

static inline void kill_backend(pid_t pid)
{
	MUST(kill(pid, SIGKILL));
	exit_status(pid);
}

static char command[PATH_MAX], proxy_url[64];
static struct fin_http_client *client;
static FILE *proxy_output;
static pid_t proxy;

static inline void posts_setup(void)
{
	CHECK(realpath("finloop", command));
	rig_setup();
	MUST(fin_http_client_new(loop, &client, NULL));
}

/* @flags is a list that ends with NULL. */
static inline void start_proxy(char *const *flags)
{
	char *args[16 + 2 * MAX_USERS] = { command, "serve", "--listen=127.0.0.1:0",
					   "--workers=1" };
	int output[2];

	for (int i = 0; flags[i]; i++)
		args[4 + i] = flags[i];
	MUST(pipe(output));
	proxy = fork_with(output[1]);
	if (!proxy) {
		MUST(dup2(3, STDOUT_FILENO));
		MUST(execv(command, args));
	}
	proxy_output = fdopen(output[0], "r");
	CHECK(fscanf(proxy_output, "listening on %63s", proxy_url) == 1);
}

/* Returns its exit status, which under the sanitizers also tells of leaks. */
static inline int stop_proxy(void)
{
	int status;

	fin_close(client);
	run_iterations(2);
	MUST(kill(proxy, SIGTERM));
	status = exit_status(proxy);
	fclose(proxy_output);
	return status;
}

/* A user makes one POST after another. Every second user streams its bodies, in chunks. */
static struct user {
	struct fin_timer *pause;
	fin_op op;
	int number; /* Of its POST in flight, or -1. */
	char url[80], body[16];
} users[MAX_USERS];

static struct {
	int limit, started, ended;
	int failed, last_failed;
	int answered_by[128];
	unsigned int least_pause_ms, most_pause_ms;
} posts;

static inline void post_ended(void *ctx, const struct fin_http_result *result)
{
	unsigned int spread_us = 1000 * (posts.most_pause_ms - posts.least_pause_ms);
	struct user *user = ctx;

	if (!result->error && result->head->status == 200) {
		CHECK(times_processed[user->number]);
		posts.answered_by[(int)result->body[0]]++;
	} else {
		posts.failed++;
		posts.last_failed = user->number > posts.last_failed ? user->number :
								       posts.last_failed;
	}
	posts.ended++;
	user->number = -1;
	fin_timer_start(user->pause, FIN_MS(posts.least_pause_ms) + FIN_US(random_below(spread_us)),
			0);
}

static inline void stream_body(void *ctx)
{
	const struct user *user = ctx;

	MUST(fin_http_write(client, user->op, user->body, strlen(user->body)));
	MUST(fin_http_end(client, user->op));
}

static inline void post(void *ctx)
{
	struct user *user = ctx;
	bool streams = (user - users) % 2;

	if (posts.started >= posts.limit)
		return;
	user->number = posts.started++;
	snprintf(user->body, sizeof(user->body), "#%d$", user->number);
	user->op = MUST(
		fin_http_send(client,
			      FIN_OPTS(fin_http_request, .method = "POST", .url = user->url,
				       .body = streams ? NULL : user->body,
				       .body_len = streams ? FIN_HTTP_UNKNOWN : strlen(user->body),
				       .on_writable = streams ? stream_body : NULL),
			      post_ended, user));
}

/* User N posts to the path /N. */
static inline void start_users(int count)
{
	for (int i = 0; i < count; i++) {
		snprintf(users[i].url, sizeof(users[i].url), "%s/%d", proxy_url, i);
		MUST(fin_timer_new(loop, &users[i].pause, post, &users[i]));
		post(&users[i]);
	}
}

static inline int count_processed_twice(void)
{
	int count = 0;

	for (int i = 0; i < posts.started; i++)
		count += times_processed[i] > 1;
	return count;
}

#endif
