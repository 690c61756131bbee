// SPDX-License-Identifier: GPL-2.0
/* No state that a parent or a service manager hands down changes what the API does. */
#include <pthread.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <kselftest_harness.h>

#include "rig.h"
#include "signals.h"

RIG_FIXTURE(inherited);

/* Returns the limit that it replaces. */
static rlim_t set_limit(int resource, rlim_t value)
{
	struct rlimit limit;

	MUST(getrlimit(resource, &limit));
	MUST(setrlimit(resource, &(struct rlimit){ value, limit.rlim_max }));
	return limit.rlim_cur;
}

/* For what cannot be undone. The child has a loop of its own. */
static int in_child(void (*prepare)(void), void (*check)(void))
{
	pid_t child;

	rig_close_loop();
	child = MUST(fork());
	if (child)
		return exit_status(child);
	prepare();
	rig_reopen(NULL);
	check();
	rig_close_loop();
	_exit(0);
}

static void note_signal(void *outcome, int signo)
{
	record(outcome, signo);
}

static struct fin_signal *watch(int signo, struct outcome *outcome)
{
	struct fin_signal *handle;

	MUST(fin_signal_new(loop, &handle, signo, note_signal, outcome));
	return handle;
}

TEST_F(inherited, a_blocked_signal_reaches_every_handle_each_time_and_stays_blocked)
{
	struct outcome first = { 0 }, second = { 0 };

	block_signal(SIGUSR1);
	watch(SIGUSR1, &first);
	watch(SIGUSR1, &second);
	for (int sent = 1; sent <= 3; sent++) {
		run_iterations(2);
		MUST(kill(getpid(), SIGUSR1));
		RUN_UNTIL(first.calls == sent && second.calls == sent);
	}
	EXPECT_EQ(SIGUSR1, first.result);
	EXPECT_TRUE(signal_is_blocked(SIGUSR1));
}

TEST_F(inherited, a_signal_that_was_pending_before_its_handle_is_reported)
{
	struct outcome seen = { 0 };

	block_signal(SIGUSR1);
	MUST(kill(getpid(), SIGUSR1));
	watch(SIGUSR1, &seen);
	RUN_UNTIL(seen.calls);
	EXPECT_FALSE(signal_is_pending(SIGUSR1));
}

TEST_F(inherited, an_ignored_signal_is_reported_until_its_handle_closes)
{
	struct outcome seen = { 0 };
	struct fin_signal *handle;

	signal(SIGUSR1, SIG_IGN);
	handle = watch(SIGUSR1, &seen);
	MUST(kill(getpid(), SIGUSR1));
	RUN_UNTIL(seen.calls);
	fin_close(handle);
	EXPECT_TRUE(signal(SIGUSR1, SIG_DFL) == SIG_IGN);
}

static ssize_t write_to_broken_pipe(void)
{
	int ends[2];

	MUST(pipe(ends));
	close(ends[0]);
	return AWAIT(fin_fs_write(loop, own(ends[1]), "x", 1, -1, record, &waited));
}

TEST_F(inherited, a_blocked_sigpipe_is_pending_afterwards_only_if_it_was_before)
{
	block_signal(SIGPIPE);
	EXPECT_EQ(-EPIPE, write_to_broken_pipe());
	EXPECT_FALSE(signal_is_pending(SIGPIPE));
	raise(SIGPIPE);
	EXPECT_EQ(-EPIPE, write_to_broken_pipe());
	EXPECT_TRUE(signal_is_pending(SIGPIPE));
	EXPECT_TRUE(signal_is_blocked(SIGPIPE));
}

TEST_F(inherited, a_sigpipe_from_another_process_is_not_lost_during_a_write)
{
	static char more_than_fits[1 << 20];
	struct outcome seen = { 0 };
	int ends[2];
	pid_t child;

	MUST(pipe2(ends, O_NONBLOCK));
	watch(SIGPIPE, &seen);
	MUST(fin_fs_write(loop, own(ends[1]), more_than_fits, sizeof(more_than_fits), -1, NULL,
			  NULL));
	POLL_UNTIL(is_readable(ends[0]));
	child = MUST(fork());
	if (!child) {
		/* The pause only makes it likely that the loop is waiting by then. */
		usleep(50000);
		kill(getppid(), SIGPIPE);
		_exit(read(ends[0], more_than_fits, sizeof(more_than_fits)) <= 0);
	}
	own(ends[0]);
	RUN_UNTIL(seen.calls);
	EXPECT_EQ(0, exit_status(child));
}

static void close_standard_fds(void)
{
	for (int fd = 0; fd < 3; fd++)
		close(fd);
}

static void check_standard_fds_lead_nowhere(void)
{
	struct outcome seen = { 0 };
	uint64_t word = 1;
	int peer;

	watch(SIGUSR1, &seen);
	CHECK(fin_stream_fd(stream_pair(&peer, "127.0.0.1:0")) > 2);
	CHECK(AWAIT(fin_fs_open(loop, "file", O_RDWR | O_CREAT, 0600, record, &waited)) > 2);
	for (int fd = 0; fd < 3; fd++) {
		CHECK(write(fd, &word, sizeof(word)) < 0 && errno == EBADF);
		CHECK(fcntl(fd, F_GETFD) == FD_CLOEXEC);
	}
}

TEST_F(inherited, nothing_takes_the_place_of_a_closed_standard_descriptor)
{
	EXPECT_EQ(0, in_child(close_standard_fds, check_standard_fds_lead_nowhere));
}

static void check_descriptor_0(void)
{
	struct fin_stream *stream;
	struct sink sink = { 0 };

	close(0);
	CHECK(!AWAIT(fin_fs_open(loop, "file", O_RDWR | O_CREAT, 0600, record, &waited)));
	CHECK(AWAIT(fin_fs_write(loop, 0, "zero", 4, 0, record, &waited)) == 4);
	MUST(fin_stream_adopt(loop, &stream, 0));
	MUST(fin_stream_read(stream, collect, &sink));
	RUN_UNTIL(sink.ends);
	CHECK(!strcmp(sink.text, "zero"));
	rig_close_loop();
	CHECK(fcntl(0, F_GETFD) < 0);
}

TEST_F(inherited, descriptor_0_is_like_any_other)
{
	EXPECT_EQ(0, in_child(close_standard_fds, check_descriptor_0));
}

TEST_F(inherited, a_read_of_a_pipe_with_o_nonblock_waits_and_leaves_the_flag)
{
	struct outcome got = { 0 };
	int ends[2];
	char byte;

	MUST(pipe2(ends, O_NONBLOCK));
	MUST(fin_fs_read(loop, own(ends[0]), &byte, 1, -1, record, &got));
	run_iterations(4);
	EXPECT_EQ(0, got.calls);
	MUST(write(own(ends[1]), "x", 1));
	RUN_UNTIL(got.calls);
	EXPECT_EQ(1, got.result);
	EXPECT_TRUE(fcntl(ends[0], F_GETFL) & O_NONBLOCK);
}

static ssize_t measure_stack(void *ctx)
{
	pthread_attr_t attr;
	size_t size;

	CHECK(!pthread_getattr_np(pthread_self(), &attr));
	pthread_attr_getstacksize(&attr, &size);
	pthread_attr_destroy(&attr);
	return (ssize_t)size;
}

/* The C library reads RLIMIT_STACK once, at the start, to set this same default. */
static ssize_t worker_stack_under(size_t stack_limit)
{
	pthread_attr_t attr;

	pthread_attr_init(&attr);
	CHECK(!pthread_attr_setstacksize(&attr, stack_limit));
	CHECK(!pthread_setattr_default_np(&attr));
	pthread_attr_destroy(&attr);
	return AWAIT(fin_work(loop, measure_stack, record, &waited));
}

TEST_F(inherited, a_tiny_stack_limit_leaves_workers_their_room)
{
	EXPECT_LE(7 << 20, worker_stack_under(256 << 10));
}

TEST_F(inherited, a_large_stack_limit_is_followed)
{
	EXPECT_LE(31 << 20, worker_stack_under(32 << 20));
}

TEST_F(inherited, a_stack_limit_too_large_to_map_does_not_stop_workers)
{
	EXPECT_LE(7 << 20, worker_stack_under(SIZE_MAX / 2 + 1));
}

static rlim_t process_limit;

static void allow_threads(void *ctx)
{
	set_limit(RLIMIT_NPROC, process_limit);
}

/* Older kernels wait until they can start a worker, so the limit does not last. */
static ssize_t sync_without_new_threads(void)
{
	int fd = MUST(open(".", O_RDONLY));
	struct fin_timer *timer;
	ssize_t result;

	process_limit = set_limit(RLIMIT_NPROC, 0);
	MUST(fin_timer_new(loop, &timer, allow_threads, NULL));
	fin_timer_start(timer, FIN_MS(500), 0);
	result = AWAIT(fin_fs_fsync(loop, fd, record, &waited));
	allow_threads(NULL);
	return result;
}

static void check_sync_with_a_file_worker(void)
{
	CHECK(AWAIT(fin_fs_truncate(loop, "missing", 0, record, &waited)) == -ENOENT);
	CHECK(!sync_without_new_threads());
}

TEST_F(inherited, a_file_worker_stands_in_for_a_kernel_worker_that_cannot_start)
{
	EXPECT_EQ(0, in_child(become_nobody, check_sync_with_a_file_worker));
}

static void check_sync_with_no_worker(void)
{
	ssize_t result = sync_without_new_threads();

	CHECK(!result || result == -EAGAIN);
}

TEST_F(inherited, a_lack_of_threads_is_not_reported_as_a_cancel)
{
	EXPECT_EQ(0, in_child(become_nobody, check_sync_with_no_worker));
}

static void forbid_locked_memory(void)
{
	become_nobody();
	set_limit(RLIMIT_MEMLOCK, 0);
	unsetenv("FINLOOP_ENGINE");
}

static void check_stream_receives(void)
{
	struct sink sink = { 0 };
	int peer;

	MUST(fin_stream_read(stream_pair(&peer, "127.0.0.1:0"), collect, &sink));
	MUST(write(peer, "x", 1));
	RUN_UNTIL(sink.len);
}

TEST_F(inherited, a_loop_needs_no_locked_memory)
{
	EXPECT_EQ(0, in_child(forbid_locked_memory, check_stream_receives));
}

static void record_contents(void *outcome, const char *data, ssize_t len)
{
	record(outcome, len);
}

TEST_F(inherited, a_low_descriptor_limit_is_left_alone)
{
	rlim_t low = count_fds() + 16;

	file_write("file", "text", 4);
	set_limit(RLIMIT_NOFILE, low);
	rig_reopen(NULL);
	EXPECT_EQ(4, AWAIT(fin_fs_read_file(loop, "file", 0, record_contents, &waited)));
	EXPECT_EQ(low, set_limit(RLIMIT_NOFILE, low));
}

TEST_F(inherited, the_umask_applies_to_workers_that_started_before_it_was_set)
{
	struct stat st;

	MUST(AWAIT(fin_fs_mkdir(loop, "before", 0777, record, &waited)));
	umask(027);
	MUST(AWAIT(fin_fs_mkdir(loop, "after", 0777, record, &waited)));
	MUST(stat("after", &st));
	EXPECT_EQ(0750, st.st_mode & 0777);
}

TEST_HARNESS_MAIN
