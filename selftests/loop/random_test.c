// SPDX-License-Identifier: GPL-2.0
/* Seeded chaos: callbacks start, cancel and close at random, while allocations fail. */
#include <sys/eventfd.h>
#include <sys/wait.h>

#include <kselftest_harness.h>

#include "framing.h"
#include "rig.h"

FILE_FIXTURE(random);

#define MAX_OPS 4000
#define SLOTS	8

enum kind {
	STREAM,
	TIMER,
	LOG,
	MONITOR,
	UDP,
	POOL,
	POLLER,
	PROCESS,
	NR_KINDS
};

/* Its buffer is freed in its callback, so a sanitizer sees any later use. */
static struct ticket {
	fin_op op;
	int calls;
	char *buf;
} tickets[MAX_OPS];

static struct slot {
	void *handle;
	struct fin_route *route;
	bool leased;
	int fd; /* What a poller polls, or 0. */
} slots[NR_KINDS][SLOTS];

static struct fin_listener *listener;
static struct fin_addr addr;
static char target[FIN_ADDR_TEXT_MAX];
static int nr_tickets, opened, closed, file, succeeded, refused;
static bool in_call, is_resting;

static void act(void);

static void ended(void *ctx, ssize_t result)
{
	struct ticket *ticket = ctx;

	CHECK(!in_call && ticket->op > 0 && !ticket->calls++);
	succeeded += result >= 0;
	free(ticket->buf);
	act();
}

static void event(void *ctx)
{
	CHECK(!in_call);
	act();
}

static void handle_closed(void *ctx)
{
	struct slot *slot = ctx;

	closed++;
	if (slot->fd)
		close(slot->fd);
	*slot = (struct slot){ 0 };
	event(NULL);
}

static struct slot *keep(enum kind kind, void *handle)
{
	for (struct slot *slot = slots[kind]; slot < slots[kind] + SLOTS; slot++) {
		if (!slot->handle) {
			slot->handle = handle;
			fin_on_close(handle, handle_closed, slot);
			opened++;
			return slot;
		}
	}
	fin_close(handle);
	return NULL;
}

static void stream_read(void *stream, const void *data, ssize_t len)
{
	CHECK(!fin_is_closing(stream));
	if (len <= 0)
		fin_close(stream);
	event(NULL);
}

static void accepted(void *ctx, struct fin_stream *stream, int error)
{
	if (stream && keep(STREAM, stream))
		fin_stream_read(stream, stream_read, stream);
	event(NULL);
}

static void connected(void *ticket, struct fin_stream *stream, int error)
{
	if (stream)
		keep(STREAM, stream);
	ended(ticket, error);
}

static void acquired(void *ticket, struct fin_stream *stream, int error)
{
	struct slot *slot = stream ? keep(STREAM, stream) : NULL;

	if (slot)
		slot->leased = true;
	ended(ticket, error);
}

static void file_opened(void *ticket, ssize_t fd)
{
	if (fd >= 0 && fin_fs_close(loop, (int)fd, NULL, NULL) < 0)
		close((int)fd);
	ended(ticket, fd);
}

static void file_contents(void *ticket, const char *data, ssize_t len)
{
	ended(ticket, len);
}

static void datagram(void *ctx, const void *data, ssize_t len, const struct fin_addr *from)
{
	event(NULL);
}

static ssize_t work(void *ctx)
{
	return 0;
}

static void *any(enum kind kind)
{
	return slots[kind][random_below(SLOTS)].handle;
}

static fin_op start_on_stream(struct ticket *ticket, struct fin_stream *stream, size_t len)
{
	switch (random_below(9)) {
	case 8:
		return fin_stream_write_fds(stream, ticket->buf, len, &file, 1, ended, ticket);
	case 0:
	case 1:
		return fin_stream_write(stream, ticket->buf, len, ended, ticket);
	case 2:
		return fin_stream_write_copy(stream, ticket->buf, len, ended, ticket);
	case 3:
		return fin_stream_writev(
			stream, (struct iovec[]){ { ticket->buf, 1 }, { ticket->buf, len } }, 2,
			ended, ticket);
	case 4:
		return fin_stream_send_file(stream, file, 0, len, ended, ticket);
	case 5:
		return random_below(4) ? -EAGAIN : fin_stream_shutdown(stream, ended, ticket);
	default:
		return fin_stream_read_into(stream, ticket->buf, len, ended, ticket);
	}
}

static fin_op start(struct ticket *ticket, size_t len)
{
	struct slot *pool = &slots[POOL][0];
	void *handle;

	switch (random_below(20)) {
	case 0:
		return fin_immediate(loop, ended, ticket);
	case 1:
		return fin_fs_read(loop, file, ticket->buf, len, 0, ended, ticket);
	case 2:
		return fin_fs_write(loop, file, ticket->buf, len, 0, ended, ticket);
	case 3:
		return fin_fs_open(loop, "file", O_RDONLY, 0, file_opened, ticket);
	case 4:
		return fin_fs_read_file(loop, "file", 0, file_contents, ticket);
	case 5:
		return random_below(20) ? fin_fs_realpath(loop, "file", file_contents, ticket) :
					  fin_fs_write_file(loop, "whole", ticket->buf, len, 0600,
							    ended, ticket);
	case 6:
		return fin_work(loop, work, ended, ticket);
	case 7:
		return random_below(2) ? fin_connect(loop, &addr, connected, ticket) :
					 fin_connect_name(loop, target, connected, ticket);
	case 8:
		if (pool->route && !random_below(30))
			return fin_pool_drain(pool->handle, ended, ticket);
		if (pool->route && !random_below(10))
			fin_route_set_limits(pool->route, random_below(4), random_below(3));
		return pool->route ? fin_pool_acquire(pool->route, NULL, acquired, ticket) :
				     -EAGAIN;
	case 9:
		handle = any(LOG);
		return !handle	       ? -EAGAIN :
		       random_below(2) ? fin_log_flush(handle, false, ended, ticket) :
					 fin_log_open(handle, "log", ended, ticket);
	case 10:
		handle = any(UDP);
		return handle ? fin_udp_send(handle, NULL, ticket->buf, len % 1000, ended, ticket) :
				-EAGAIN;
	default:
		handle = any(STREAM);
		return handle ? start_on_stream(ticket, handle, len) : -EAGAIN;
	}
}

static void start_ticket(void)
{
	struct ticket *ticket = &tickets[nr_tickets++];
	size_t len = 200 + random_below(random_below(10) ? 1000 : 300000);

	*ticket = (struct ticket){ .buf = calloc(1, len) };
	ticket->op = ticket->buf ? start(ticket, len) : -EAGAIN;
	refused += ticket->op == -ENOMEM;
	if (ticket->op < 0)
		free(ticket->buf);
	else
		fin_op_deadline(loop, ticket->op, random_below(FIN_MS(20)));
}

static void prepare(void *ctx, struct fin_stream *stream)
{
	if (random_below(10))
		fin_pool_prepared(stream, random_below(10) ? 0 : -EACCES);
	else if (random_below(2))
		fin_close(stream);
	event(NULL);
}

static enum fin_verdict judge(void *ctx, struct fin_stream *stream, const void *data, size_t len)
{
	event(NULL);
	return random_below(3);
}

/* An eventfd is always writable, so a poller that did not stop would never let the loop rest. */
static void polled(void *poller, ssize_t events)
{
	CHECK(events > 0 && !fin_is_closing(*(void **)poller));
	if (!random_below(3))
		fin_poller_stop(*(void **)poller);
	event(NULL);
}

static void open_poller(struct slot *slot)
{
	struct fin_poller *poller;

	if (fin_poller_new(loop, &poller, polled, &slot->handle))
		return;
	slot->handle = poller;
	fin_on_close(poller, handle_closed, slot);
	opened++;
}

/* Its descriptor is closed right after the stop, and the next one is likely to get its number. */
static void meddle_with_poller(struct slot *slot)
{
	if (!slot->handle) {
		open_poller(slot);
		return;
	}
	if (slot->fd && !random_below(3)) {
		fin_poller_stop(slot->handle);
		close(slot->fd);
		slot->fd = 0;
	}
	if (!slot->fd)
		slot->fd = MUST(eventfd(random_below(2), 0));
	fin_poller_start(slot->handle, slot->fd,
			 (random_below(2) ? POLLIN : 0) | (random_below(2) ? POLLOUT : 0));
}

static int changes;

static void changed(void *slot, const struct fin_change *change)
{
	CHECK(!fin_is_closing(((struct slot *)slot)->handle));
	if (change->fd >= 0)
		MUST(close(change->fd));
	changes++;
	event(NULL);
}

/* Other operations write to these files and replace them. */
static void open_monitor(struct slot *slot)
{
	static const char *const paths[] = { ".", "file", "whole", "log", "absent/file" };
	struct fin_monitor *monitor;

	if (slot->handle ||
	    fin_monitor_new(loop, &monitor, paths[random_below(5)], random_below(8), changed, slot))
		return;
	slot->handle = monitor;
	fin_on_close(monitor, handle_closed, slot);
	opened++;
}

/* Nobody takes the descriptors that pass between these two. */
static void open_unix_pair(void)
{
	struct fin_stream *stream;
	int pair[2];

	MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
	for (int i = 0; i < 2; i++) {
		if (fin_stream_adopt(loop, &stream, pair[i]))
			close(pair[i]);
		else if (keep(STREAM, stream) && random_below(4))
			fin_stream_accept_fds(stream);
	}
}

static void process_ended(void *ctx, struct fin_process *process, const struct fin_process_end *end)
{
	CHECK(!fin_is_closing(process) && (!end->error || end->error == -ENOENT));
	if (random_below(2))
		fin_close(process);
	event(NULL);
}

/* The child reads until its input is closed, so it ends with the loop at the latest. */
static void meddle_with_process(struct fin_process *process)
{
	const char *args[] = { random_below(4) ? "wc" : "/absent", "-c", NULL };
	struct fin_stream *input, *output;
	const struct fin_child_fd fds[] = {
		{ .number = 0, .kind = FIN_CHILD_SOCKET, .stream = &input },
		{ .number = 1, .kind = FIN_CHILD_OUTPUT, .stream = &output },
		{ .number = 3, .kind = FIN_CHILD_INHERIT, .fd = file },
	};

	if (process && random_below(2)) {
		fin_process_kill(process, SIGKILL);
	} else if (process) {
		fin_close(process);
	} else if (!fin_process_spawn(
			   loop, &process,
			   FIN_OPTS(fin_process_opts, .args = args, .fds = fds, .nr_fds = 3),
			   process_ended, NULL)) {
		keep(PROCESS, process);
		keep(STREAM, input);
		keep(STREAM, output);
	}
}

/* Children that outlive their handles are waited for in the background, which takes descriptors. */
static void await_children(void)
{
	uint64_t limit_ns = fin_now() + WAIT_LIMIT_NS;
	siginfo_t info;

	while (!waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) ||
	       count_threads("finloop-child")) {
		CHECK(fin_now() < limit_ns);
		usleep(200);
	}
}

static void open_handle(void)
{
	struct fin_addr any_port = { .in = { AF_INET, 0, addr.in.sin_addr }, .len = addr.len };
	struct fin_timer *timer;
	struct fin_pool *pool;
	struct fin_log *log;
	struct fin_udp *udp;
	char text[FIN_ADDR_TEXT_MAX];

	if (!fin_timer_new(loop, &timer, event, NULL) && keep(TIMER, timer))
		fin_timer_start(timer, random_below(FIN_MS(1)), 0);
	open_monitor(&slots[MONITOR][random_below(SLOTS)]);
	if (!random_below(8))
		open_unix_pair();
	if (!random_below(40))
		meddle_with_process(slots[PROCESS][0].handle);
	if (!any(LOG) && !fin_log_new(loop, &log, NULL))
		keep(LOG, log);
	if (!any(UDP) && !fin_udp_new(loop, &udp, &any_port, 0) && keep(UDP, udp)) {
		fin_udp_addr(udp, &any_port);
		fin_udp_connect(udp, &any_port);
		fin_udp_receive(udp, datagram, NULL);
	}
	if (!slots[POOL][0].handle &&
	    !fin_pool_new(loop, &pool,
			  FIN_OPTS(fin_pool_opts, .max_total = 3, .judge = judge,
				   .prepare = prepare, .idle_timeout_ns = FIN_MS(5),
				   .lifetime_ns = FIN_MS(20), .connect_timeout_ns = FIN_MS(10))))
		fin_pool_route(pool, &keep(POOL, pool)->route, fin_addr_format(&addr, text), NULL);
}

static void meddle_with_stream(struct slot *slot)
{
	switch (slot->handle ? random_below(10) : 10) {
	case 0:
	case 1:
		fin_stream_read(slot->handle, stream_read, slot->handle);
		break;
	case 2:
		fin_stream_pause(slot->handle);
		break;
	case 3:
		fin_stream_resume(slot->handle);
		break;
	case 4:
		fin_stream_set_timeouts(slot->handle, random_below(FIN_MS(9)),
					random_below(FIN_MS(9)));
		break;
	case 5:
		if (!random_below(3))
			framing_push(slot->handle);
		break;
	case 6:
		fin_stream_end(slot->handle);
		break;
	default:
		if (slot->leased) {
			fin_pool_release(slot->handle);
			*slot = (struct slot){ 0 };
			closed++;
		}
	}
}

static void act(void)
{
	in_call = true;
	for (int n = random_below(5); n && nr_tickets < MAX_OPS && !is_resting; n--) {
		uint32_t choice = random_below(35);
		struct fin_log *log = any(LOG);

		if (choice < 20)
			start_ticket();
		else if (choice < 23 && nr_tickets)
			fin_op_cancel(loop, tickets[nr_tickets - 1 -
						    random_below(nr_tickets < 20 ? nr_tickets : 20)]
						    .op);
		else if (choice < 24)
			fin_close(any(random_below(NR_KINDS)));
		else if (choice < 26)
			open_handle();
		else if (choice < 27 && log)
			fin_log_write(log, "record\n", 7);
		else if (choice < 28)
			(random_below(2) ? fin_next_tick : fin_microtask)(loop, event, NULL);
		else if (choice < 31)
			meddle_with_poller(&slots[POLLER][random_below(SLOTS)]);
		else
			meddle_with_stream(&slots[STREAM][random_below(SLOTS)]);
	}
	in_call = false;
}

/*
 * Start nothing more, and sleep on the descriptor alone. Every operation has a deadline, so each has
 * to end, and then the descriptor has to stop being readable.
 */
static void come_to_rest(void)
{
	is_resting = true;
	for (int i = 0; i < nr_tickets; i++)
		RUN_UNTIL(tickets[i].op < 0 || tickets[i].calls);
	RUN_UNTIL(!is_readable(fin_loop_fd(loop)));
	is_resting = false;
}

static void run_seed(int seed)
{
	int limit;

	random_state = seed;
	limit = 1 + random_below(MAX_OPS);
	nr_tickets = 0;
	rig_reopen(FIN_OPTS(fin_loop_opts, .ring_entries = 8 << random_below(6),
			    .buffer_count = 1 << random_below(4)));
	MUST(fin_addr_parse(&addr, "127.0.0.1:0"));
	MUST(fin_listen(loop, &listener, &addr, NULL, accepted, NULL));
	MUST(fin_listener_addr(listener, &addr));
	snprintf(target, sizeof(target), "app.test:%u", fin_addr_port(&addr));

	fail_allocations(seed % 3 ? 3 + random_below(30) : 0);
	while (nr_tickets < limit) {
		act();
		if (!rig_is_embedded)
			MUST(fin_loop_run(loop, FIN_RUN_NOWAIT));
		else if (run_as_host(loop, 0) && !random_below(4))
			come_to_rest();
	}
	rig_close_loop();
	fail_allocations(0);
	await_children();
}

static bool has_covered_enough(int count)
{
	return changes > count && succeeded > 100 * count && refused > count;
}

/* What a seed covers depends on timing, so more follow until there has been enough of each kind. */
static void run_seeds(struct __test_metadata *_metadata, int count)
{
	int fds;

	/* Thousands of connections end in TIME_WAIT. If possible, they take no other program's ports. */
	enter_namespace(CLONE_NEWNET);
	file_write("file", tickets, sizeof(tickets));
	file = own(open("file", O_RDWR));
	set_test_name("127.0.0.1 127.0.0.1");
	rig_close_loop();
	fds = count_fds();
	for (int seed = 1; seed <= count || !has_covered_enough(count); seed++) {
		ASSERT_LT(seed, count + 1000);
		run_seed(seed);
		for (int i = 0; i < nr_tickets; i++) {
			ASSERT_EQ(tickets[i].op > 0, tickets[i].calls);
		}
		ASSERT_EQ(opened, closed);
		ASSERT_EQ(0, framings_open);
		ASSERT_TRUE(await_fd_count(fds));
	}
}

TEST_F_TIMEOUT(random, every_callback_comes_once_and_nothing_leaks, 300)
{
	run_seeds(_metadata, rounds(96));
}

TEST_F_TIMEOUT(random, an_embedded_loop_loses_no_wake_up_and_does_not_spin, 300)
{
	rig_is_embedded = true;
	run_seeds(_metadata, rounds(32));
}

TEST_HARNESS_MAIN
