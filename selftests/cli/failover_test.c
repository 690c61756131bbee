// SPDX-License-Identifier: GPL-2.0
/* A group of two backends behind the proxy, under load, while one of them comes and goes. */
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include <finloop/http_client.h>

#include "private_port.h"
#include "proxy.h"

#define MAX_POSTS (1 << 20)
#define USERS	  16
#define WINDOW	  500

/* The backends are processes of their own, and share this with the test. */
static struct {
	atomic_char hanging; /* The backend of this name reads requests and does not answer. */
	atomic_bool has_hung;
	atomic_uchar times_processed[MAX_POSTS];
} * shared;

static char backend_name; /* It is the body of each response. */
static struct fin_http_client *client;

static bool is_whole_request(const char *text)
{
	const char *end = strchr(text, '$');

	return end && (!strstr(text, "chunked") || strstr(end, "\r\n0\r\n\r\n"));
}

static bool answer_one(int fd)
{
	char text[1024] = "", response[] = "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n?";

	for (size_t len = 0; !is_whole_request(text);) {
		ssize_t got = recv(fd, text + len, sizeof(text) - 1 - len, 0);

		if (got <= 0)
			return false;
		len += got;
	}
	shared->times_processed[strtoul(strchr(text, '#') + 1, NULL, 10)]++;
	if (shared->hanging == backend_name) {
		shared->has_hung = true;
		return true;
	}
	response[strlen(response) - 1] = backend_name;
	return send(fd, response, strlen(response), MSG_NOSIGNAL) > 0;
}

static void *serve_connection(void *socket)
{
	int fd = (int)(intptr_t)socket;

	while (answer_one(fd))
		continue;
	close(fd);
	return NULL;
}

/* Takes over @listener. */
static pid_t start_backend(int listener, char name)
{
	pthread_t thread;
	pid_t pid = fork_with(listener);

	if (pid)
		return pid;
	backend_name = name;
	for (;;) {
		intptr_t fd = MUST(accept(3, NULL, NULL));

		/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
		CHECK(!pthread_create(&thread, NULL, serve_connection, (void *)fd));
		pthread_detach(thread);
	}
}

static void kill_backend(pid_t pid)
{
	MUST(kill(pid, SIGKILL));
	exit_status(pid);
}

/* A user makes one POST after another. Every second user streams its bodies, in chunks. */
static struct user {
	struct fin_timer *pause;
	fin_op op;
	int number; /* Of its POST in flight, or -1. */
	char body[16];
} users[USERS];

static struct {
	int limit, started, ended;
	int failed, last_failed;
	int answered_by[128];
} posts;

static void post_ended(void *ctx, const struct fin_http_result *result)
{
	struct user *user = ctx;

	if (!result->error && result->head->status == 200) {
		CHECK(shared->times_processed[user->number]);
		posts.answered_by[(int)result->body[0]]++;
	} else {
		posts.failed++;
		posts.last_failed = user->number > posts.last_failed ? user->number :
								       posts.last_failed;
	}
	posts.ended++;
	user->number = -1;
	fin_timer_start(user->pause, FIN_US(random_below(2000)), 0);
}

static void stream_body(void *ctx)
{
	const struct user *user = ctx;

	MUST(fin_http_write(client, user->op, user->body, strlen(user->body)));
	MUST(fin_http_end(client, user->op));
}

static void post(void *ctx)
{
	struct user *user = ctx;
	bool streams = (user - users) % 2;

	if (posts.started >= posts.limit)
		return;
	user->number = posts.started++;
	snprintf(user->body, sizeof(user->body), "#%d$", user->number);
	user->op = MUST(
		fin_http_send(client,
			      FIN_OPTS(fin_http_request, .method = "POST", .url = proxy_url,
				       .body = streams ? NULL : user->body,
				       .body_len = streams ? FIN_HTTP_UNKNOWN : strlen(user->body),
				       .on_writable = streams ? stream_body : NULL),
			      post_ended, user));
}

static void start_users(void)
{
	MUST(fin_http_client_new(loop, &client, NULL));
	posts.limit = MAX_POSTS;
	for (int i = 0; i < USERS; i++) {
		MUST(fin_timer_new(loop, &users[i].pause, post, &users[i]));
		post(&users[i]);
	}
}

static int count_processed_twice(void)
{
	int count = 0;

	for (int i = 0; i < posts.started; i++)
		count += shared->times_processed[i] > 1;
	return count;
}

RIG_FIXTURE_WITH(group, rig_setup_for_proxy);

static bool is_in_flight_before(int number)
{
	for (int i = 0; i < USERS; i++) {
		if (users[i].number >= 0 && users[i].number < number)
			return true;
	}
	return false;
}

/* Run until WINDOW more POSTs and all older ones have ended. Returns how many b has answered. */
static int run_window(void)
{
	int end = posts.started + WINDOW, before = posts.answered_by['b'];

	RUN_UNTIL(posts.started >= end && !is_in_flight_before(end));
	return posts.answered_by['b'] - before;
}

/* A backend that is held up rightly gets fewer, so any one window may fall short. */
static void await_fair_share(void)
{
	while (run_window() <= WINDOW / 4)
		CHECK(posts.started < MAX_POSTS / 2);
}

/* The kernel's table of sockets is long, so this looks at it only now and then. */
static bool is_connecting_to(const struct fin_addr *addr)
{
	char line[256], wanted[32];
	bool found = false;
	FILE *table;

	run_for(FIN_MS(20));
	table = fopen("/proc/net/tcp", "r");
	CHECK(table);
	snprintf(wanted, sizeof(wanted), "%08X:%04X %02X ",
		 ((const struct sockaddr_in *)&addr->sa)->sin_addr.s_addr, fin_addr_port(addr),
		 TCP_SYN_SENT);
	while (!found && fgets(line, sizeof(line), table))
		found = strstr(line, wanted);
	fclose(table);
	return found;
}

TEST_F(group, only_what_is_in_flight_on_a_backend_fails_and_it_gets_its_share_back)
{
	char where[FIN_ADDR_TEXT_MAX], flags[2][32 + FIN_ADDR_TEXT_MAX];
	int started_by_death, hole, filler;
	struct fin_addr addr;
	pid_t pids[2];

	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	ASSERT_NE(MAP_FAILED, shared);
	for (int i = 0; i < 2; i++) {
		pids[i] = start_backend(peer_listen(&addr, private_address("127.0.0.2")), "ab"[i]);
		snprintf(flags[i], sizeof(flags[i]), "--proxy=/=http://%s",
			 fin_addr_format(&addr, where));
	}
	start_proxy((char *[]){ flags[0], flags[1], NULL });
	start_users();
	await_fair_share();
	EXPECT_EQ(0, posts.failed);

	/* The backend hangs first, so that it is sure to die with a request in flight. */
	shared->hanging = 'b';
	POLL_UNTIL(shared->has_hung);
	kill_backend(pids[1]);
	shared->hanging = 0;
	started_by_death = posts.started;
	run_window();

	/* A listener whose backlog is full drops every SYN. */
	hole = peer_listen(&addr, where);
	MUST(listen(hole, 0));
	filler = MUST(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
	CHECK(connect(filler, &addr.sa, addr.len) && errno == EINPROGRESS);
	while (!is_connecting_to(&addr))
		continue;
	EXPECT_EQ(0, run_window());
	close(filler);
	close(hole);

	pids[1] = start_backend(peer_listen(&addr, where), 'b');
	await_fair_share();

	posts.limit = 0;
	RUN_UNTIL(posts.ended == posts.started);
	EXPECT_GT(posts.failed, 0);
	EXPECT_LE(posts.failed, USERS);
	EXPECT_LT(posts.last_failed, started_by_death);
	EXPECT_EQ(0, count_processed_twice());
	fin_close(client);
	run_iterations(2);
	EXPECT_EQ(0, stop_proxy());
	kill_backend(pids[0]);
	kill_backend(pids[1]);
}

TEST_HARNESS_MAIN
