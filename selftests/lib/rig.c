// SPDX-License-Identifier: GPL-2.0
#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "rig.h"

struct fin_loop *loop;
struct outcome waited;
uint32_t rig_loop_flags;
bool rig_is_embedded;

/* Once the test has returned, the outcomes on its stack are gone. */
static bool test_is_over;

static struct fin_timer *watchdog;
static uint64_t wait_ends_ns;
static unsigned int polls;
static int fds_at_start, owned[4096], nr_owned;

static void do_nothing(void *ctx)
{
}

void rig_close_loop(void)
{
	MUST(fin_loop_close(loop));
	loop = NULL;
}

void rig_reopen(const struct fin_loop_opts *opts)
{
	struct fin_loop_opts flagged = opts ? *opts :
					      (struct fin_loop_opts){ .size = sizeof(flagged) };

	flagged.flags |= rig_loop_flags;
	rig_close_loop();
	MUST(fin_loop_new(&loop, &flagged));
	MUST(fin_timer_new(loop, &watchdog, do_nothing, NULL));
	if (rig_is_embedded)
		MUST(fin_loop_fd(loop));
}

void rig_setup(void)
{
	rig_is_embedded |= !!getenv("FINLOOP_TEST_EMBEDDED");
	limit_fds(-1);
	scratch_enter();
	fds_at_start = count_fds();
	rig_reopen(NULL);
}

void rig_teardown(void)
{
	test_is_over = true;
	fail_allocations(0);
	limit_fds(-1);
	rig_close_loop();
	while (nr_owned)
		MUST(close(owned[--nr_owned]));
	scratch_remove();
	CHECK(await_fd_count(fds_at_start));
}

int own(int fd)
{
	CHECK(fd >= 0 && nr_owned < 4096);
	owned[nr_owned++] = fd;
	return fd;
}

void count_call(void *outcome)
{
	if (!test_is_over)
		((struct outcome *)outcome)->calls++;
}

void record(void *outcome, ssize_t result)
{
	count_call(outcome);
	if (!test_is_over)
		((struct outcome *)outcome)->result = result;
}

void record_stream(void *outcome, struct fin_stream *stream, int error)
{
	CHECK(!stream == !!error);
	record(outcome, error);
	if (!test_is_over)
		((struct outcome *)outcome)->stream = stream;
}

void collect(void *ctx, const void *data, ssize_t len)
{
	struct sink *sink = ctx;

	CHECK(!sink->ends);
	if (len <= 0) {
		sink->ends++;
		sink->end = len;
		return;
	}
	if (sink->pattern) {
		CHECK(pattern_matches(data, len, sink->len));
	} else {
		CHECK(sink->len + len < sizeof(sink->text));
		memcpy(sink->text + sink->len, data, len);
	}
	sink->len += len;
}

/* Starting a timer would make an embedded loop's descriptor readable, and so hide a lost wake-up. */
void rig_wait_begin(void)
{
	wait_ends_ns = boot_time_ns() + WAIT_LIMIT_NS;
	polls = 0;
	if (!rig_is_embedded)
		fin_timer_start(watchdog, WAIT_LIMIT_NS, 0);
}

bool rig_wait_on(bool done, bool polling, const char *what, const char *file, int line)
{
	must(boot_time_ns() >= wait_ends_ns ? -ETIME : 0, what, file, line);
	/* Leave the CPU to whatever is awaited, but seldom enough not to slow a transfer. */
	if (polling && !done && ++polls % 16 == 0)
		usleep(100);
	if (done)
		fin_timer_stop(watchdog);
	else if (rig_is_embedded)
		run_as_host(loop, polling ? 0 : WAIT_LIMIT_NS);
	else
		MUST(fin_loop_run(loop, polling ? FIN_RUN_NOWAIT : FIN_RUN_ONCE));
	return !done;
}

ssize_t await_result(fin_op op)
{
	if (op < 0)
		return op;
	CHECK(!waited.calls);
	RUN_UNTIL(waited.calls);
	CHECK(waited.calls == 1);
	waited.calls = 0;
	return waited.result;
}

void run_for(uint64_t duration_ns)
{
	struct outcome fired = { 0 };
	struct fin_timer *timer;

	MUST(fin_timer_new(loop, &timer, count_call, &fired));
	fin_timer_start(timer, duration_ns, 0);
	RUN_UNTIL(fired.calls);
	fin_close(timer);
}

void run_iterations(int count)
{
	while (count--)
		MUST(fin_loop_run(loop, FIN_RUN_NOWAIT));
}

uint64_t iterations_during(uint64_t duration_ns)
{
	struct fin_loop_stats before = { .size = sizeof(before) }, after = before;

	fin_loop_get_stats(loop, &before);
	run_for(duration_ns);
	fin_loop_get_stats(loop, &after);
	return after.iterations - before.iterations;
}

struct fin_stream *stream_pair(int *peer, const char *where)
{
	struct fin_addr addr;
	int listener = peer_listen(&addr, where);

	MUST(AWAIT(fin_connect(loop, &addr, record_stream, &waited)));
	*peer = MUST(accept4(listener, NULL, NULL, SOCK_CLOEXEC));
	close(listener);
	return waited.stream;
}

bool peer_drain(int fd, size_t *offset)
{
	static char buf[64 << 10];
	ssize_t len = recv(fd, buf, sizeof(buf), MSG_DONTWAIT);

	if (len > 0) {
		CHECK(pattern_matches(buf, len, *offset));
		*offset += len;
		/* A sender with a tiny buffer would wait for each delayed ACK. A Unix socket has none. */
		setsockopt(fd, IPPROTO_TCP, TCP_QUICKACK, &(int){ 1 }, sizeof(int));
	}
	return len > 0 || (len < 0 && errno == EAGAIN);
}

bool peer_receives(int fd, const char *text)
{
	ssize_t len = (ssize_t)strlen(text);
	char buf[256];

	POLL_UNTIL(recv(fd, buf, len, MSG_PEEK | MSG_DONTWAIT) == len);
	return recv(fd, buf, len, 0) == len && !memcmp(buf, text, len);
}
