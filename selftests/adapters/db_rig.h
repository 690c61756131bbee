/* SPDX-License-Identifier: GPL-2.0 */
/* For tests of pooled queries against a real server, which the including file supplies. */
#ifndef SELFTESTS_DB_RIG_H
#define SELFTESTS_DB_RIG_H

#include <netinet/tcp.h>

#include <finloop/adapters/db.h>

#include "server.h"

#define LIMIT 8

/* What a query's callback has reported. The text is that of the answer's first value. */
struct reply {
	int calls, code;
	enum fin_db_fate fate;
	char text[64], message[FIN_MESSAGE_MAX];
	size_t len;
	void (*then)(struct reply *reply);
};

static int port;
static struct fin_db *db;

/* Each database supplies these. Those that take no database act through a blocking connection. */
static bool start_server(void);
static void stop_server(void);
static void kill_connections(void);
/* Fill in the server's processes, and return how many there are. */
static int list_processes(pid_t *pids);
static struct fin_db *open_db(struct fin_loop *on, const struct fin_db_opts *opts);
static fin_op echo(struct fin_db *on, struct reply *reply, const char *text);
/* Its answer is a number that tells the connection from any other. */
static fin_op identify(struct fin_db *on, struct reply *reply);
static fin_op answer_after_25_ms(struct fin_db *on, struct reply *reply);
static fin_op be_rejected(struct fin_db *on, struct reply *reply);
static fin_op be_malformed(struct fin_db *on);
static fin_op begin(struct fin_db *on, struct reply *reply);
static fin_op commit(struct fin_db *on, struct reply *reply);
/* The server counts how often the query with each number has taken effect. */
static fin_op count(struct fin_db *on, struct reply *reply, int number);
static int runs_of(int number);
/* This query waits for open_gate(), and then answers with as many bytes as that says. */
static fin_op wait_at_gate(struct fin_db *on, struct reply *reply);
static int count_at_gate(void);
static void open_gate(size_t len);

static inline void note_reply(struct reply *reply, const char *text, size_t len,
			      const struct fin_db_error *error)
{
	CHECK(!reply->calls++);
	CHECK(!error || (error->code < 0 && error->message[0] && !strchr(error->message, '\n')));
	reply->code = error ? error->code : 0;
	reply->fate = error ? error->fate : FIN_DB_ANSWERED;
	reply->len = len;
	snprintf(reply->text, sizeof(reply->text), "%s", text);
	snprintf(reply->message, sizeof(reply->message), "%s", error ? error->message : "");
	if (reply->then)
		reply->then(reply);
}

static inline int await_reply(const struct reply *reply)
{
	RUN_UNTIL(reply->calls);
	return reply->code;
}

/* Start a query with `&last` as its reply, and run until it has its code. */
static struct reply last;
#define ASK(op) (last = (struct reply){ 0 }, MUST(op), await_reply(&last))

static inline long connection_of(struct fin_db *on)
{
	MUST(ASK(identify(on, &last)));
	return strtol(last.text, NULL, 10);
}

static inline struct fin_db *new_session(void)
{
	struct fin_db *session = NULL;

	MUST(fin_db_session(db, &session));
	return session;
}

static inline struct fin_pool_stats stats(void)
{
	struct fin_pool_stats result = { .size = sizeof(result) };

	fin_pool_get_stats(fin_db_pool(db), &result);
	return result;
}

/* A learned timeout would hold idle connections back, and a stall must not end a late wait. */
#define POOL_OPTS(...) FIN_OPTS(fin_pool_opts, .flags = FIN_POOL_NO_LEARNING, __VA_ARGS__)
#define USUAL_POOL     POOL_OPTS(.max_per_route = LIMIT, .late_timeout_ns = FIN_SEC(1000))

static inline void reopen_db(const struct fin_pool_opts *pool, uint64_t flags)
{
	fin_close(db);
	db = open_db(loop, FIN_OPTS(fin_db_opts, .pool = pool, .flags = flags));
}

static inline int count_close_waits(void)
{
	int found = 0;

	for (int fd = 0; fd < 256; fd++) {
		struct tcp_info info;

		if (!getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) }))
			found += info.tcpi_state == TCP_CLOSE_WAIT;
	}
	return found;
}

/* Returns the most that any socket has. */
static inline int count_unread_bytes(void)
{
	int most = 0;

	for (int fd = 0; fd < 256; fd++) {
		struct tcp_info info;
		int queued;

		if (!getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) }) &&
		    !ioctl(fd, FIONREAD, &queued) && queued > most)
			most = queued;
	}
	return most;
}

/* The processes stand still while this is open. A child wakes them, so a failed test leaves none. */
static int freezer = -1;
static pid_t waker;

static inline bool is_stopped(pid_t pid)
{
	char path[32], text[512] = "";

	snprintf(path, sizeof(path), "/proc/%d/stat", pid);
	file_read(path, text, sizeof(text));
	return strstr(text, ") T ");
}

static inline void freeze_server(void)
{
	pid_t pids[4 * LIMIT];
	int nr_pids = list_processes(pids), ends[2];

	MUST(pipe2(ends, O_CLOEXEC));
	waker = MUST(fork());
	if (!waker) {
		setsid();
		dup2(ends[0], STDIN_FILENO);
		close_range(1, ~0U, 0);
		while (read(STDIN_FILENO, ends, 1))
			continue;
		while (nr_pids--)
			kill(pids[nr_pids], SIGCONT);
		syscall(SYS_exit_group, 0);
	}
	close(ends[0]);
	freezer = ends[1];
	for (int i = 0; i < nr_pids; i++) {
		MUST(kill(pids[i], SIGSTOP));
		POLL_UNTIL(is_stopped(pids[i]));
	}
}

static inline void thaw_server(void)
{
	if (freezer < 0)
		return;
	close(freezer);
	freezer = -1;
	exit_status(waker);
}

/* This gets the socket of the next send, which is between the pool's last check and the request. */
static void (*before_next_send)(int fd);

ssize_t send(int fd, const void *buf, size_t len, int flags)
{
	void (*hook)(int fd) = before_next_send;

	if (hook) {
		before_next_send = NULL;
		hook(fd);
	}
	return syscall(SYS_sendto, fd, buf, len, flags, NULL, 0);
}

/* An emulated kernel may leave the newer members of TCP_INFO at zero. */
static bool hides_byte_counts;

int getsockopt(int fd, int level, int name, void *value, socklen_t *len)
{
	const size_t kept = offsetof(struct tcp_info, tcpi_total_retrans);
	int result = (int)syscall(SYS_getsockopt, fd, level, name, value, len);

	if (!result && hides_byte_counts && level == IPPROTO_TCP && name == TCP_INFO && *len > kept)
		memset((char *)value + kept, 0, *len - kept);
	return result;
}

FIXTURE(pooled){};

FIXTURE_SETUP(pooled)
{
	rig_setup();
	port = reserve_port();
	if (!start_server()) {
		rig_teardown();
		SKIP(return, "needs the server, from scripts/fetch.sh");
	}
	reopen_db(USUAL_POOL, 0);
}

FIXTURE_TEARDOWN(pooled)
{
	thaw_server();
	rig_close_loop();
	stop_server();
	rig_teardown();
}

#endif
