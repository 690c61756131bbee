// SPDX-License-Identifier: GPL-2.0
/*
 * Seeded races between a loop, its workers and threads that post. Traffic would make up for a lost
 * wake-up, so it comes in short bursts, and each must end before the next begins.
 *
 * FINLOOP_TEST_SEED sets the first seed. A seed fixes a loop's options, but not the scheduling.
 */
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <kselftest_harness.h>

#include "hand_off.h"

#define MAX_CALLS  256
#define CALL_BYTES 64
#define NR_POSTERS 2
#define NR_BURSTS  30

FIXTURE(race){};
FIXTURE_VARIANT(race)
{
	bool is_embedded;
	bool has_one_cpu;
};
FIXTURE_VARIANT_ADD(race, native){ false, false };
FIXTURE_VARIANT_ADD(race, embedded){ true, false };
FIXTURE_VARIANT_ADD(race, native_on_one_cpu){ false, true };
FIXTURE_VARIANT_ADD(race, embedded_on_one_cpu){ true, true };

FIXTURE_SETUP(race)
{
	if (variant->has_one_cpu)
		stay_on_this_cpu();
	hand_off_setup();
	rig_is_embedded = variant->is_embedded;
}

FIXTURE_TEARDOWN(race)
{
	rig_teardown();
}

static bool one_in(uint32_t count)
{
	return !random_below(count);
}

/* Up to twice the time of a spin, of a wake-up or of the watchdog, or next to none. */
static uint64_t pause_from(uint32_t random)
{
	static const uint32_t limits_us[] = { 1,  1,  1,  1,  4,  4,  24, 24,
					      24, 24, 50, 50, 50, 80, 80, 1000 };

	return (random >> 4) % FIN_US(limits_us[random % 16]);
}

static uint64_t draw_pause(void)
{
	return pause_from(random_below(UINT32_MAX));
}

/* A sleep is too coarse for the short ones. */
static void pause_for(uint64_t ns)
{
	uint64_t ends_ns = boot_time_ns() + ns;

	if (ns > FIN_US(100))
		usleep(ns / FIN_US(1));
	while (boot_time_ns() < ends_ns)
		continue;
}

/*
 * The gaps around the library's locks and wake-ups are too short for chance to hit, so some seeds
 * widen them. This uses nothing that would order two threads, and so hide a race from TSan.
 */
static atomic_bool has_jitter;

static void jitter(void)
{
	uint32_t random;

	if (!atomic_load_explicit(&has_jitter, memory_order_relaxed))
		return;
	random = boot_time_ns() * 0x9e3779b97f4a7c15 >> 32;
	if (random % 16 == 0)
		pause_for(pause_from(random / 16));
}

int __real_pthread_mutex_lock(pthread_mutex_t *mutex);
int __real_pthread_mutex_unlock(pthread_mutex_t *mutex);
int __real_eventfd_write(int fd, eventfd_t value);

int __wrap_pthread_mutex_lock(pthread_mutex_t *mutex)
{
	jitter();
	return __real_pthread_mutex_lock(mutex);
}

int __wrap_pthread_mutex_unlock(pthread_mutex_t *mutex)
{
	int err = __real_pthread_mutex_unlock(mutex);

	jitter();
	return err;
}

/* It fails if the loop has been freed under the caller. */
int __wrap_eventfd_write(int fd, eventfd_t value)
{
	jitter();
	MUST(__real_eventfd_write(fd, value));
	jitter();
	return 0;
}

enum kind {
	READ,
	WRITE,
	READ_FILE,
	STAT,
	ACCESS,
	READLINK,
	CHMOD,
	FSYNC,
	FDATASYNC,
	WORK,
	SLOW_WORK,
	POSTING_WORK,
	NR_FREE_KINDS,
	/* These wait at the barrier, which opens once all else has called back. */
	BLOCKED_TRUNCATE = NR_FREE_KINDS,
	BLOCKED_WORK,
	/* A shutdown abandons the worker of this one. */
	LOOKUP,
};

struct call {
	enum kind kind;
	fin_op op;
	ssize_t expected;
	uint64_t pause_ns;
	bool is_cancelled;
	bool has_deadline;
	bool has_ended;
	bool has_post_come;
	/* A worker writes these. They are not atomic, so that TSan checks their way back. */
	int runs;
	bool has_posted;
	char buf[CALL_BYTES];
};

struct poster {
	pthread_t thread;
	sem_t orders;	   /* One for each post, and a last one to end. */
	atomic_int nr_due; /* Orders for a post that it has yet to take. */
	uint32_t random;
	uintptr_t nr_received;
};

static struct call calls[MAX_CALLS];
static int nr_calls, nr_to_chain;
static int nr_free, nr_blocked, nr_posts; /* The callbacks that are due. */
static struct poster posters[NR_POSTERS];
static struct fin_loop_opts opts;
static struct barrier barrier;
static int source, sink;
static bool is_closing;

static void start_call(enum kind kind);
static void disturb(void);

static size_t offset_of(const struct call *call)
{
	return (call - calls) * CALL_BYTES;
}

static bool is_work(const struct call *call)
{
	return (call->kind >= WORK && call->kind <= POSTING_WORK) || call->kind == BLOCKED_WORK;
}

static int *count_of(const struct call *call)
{
	return call->kind == BLOCKED_TRUNCATE || call->kind == BLOCKED_WORK ? &nr_blocked :
									      &nr_free;
}

static void check_result(struct call *call, ssize_t result)
{
	bool has_run = result == call->expected;

	CHECK(has_run || (result == -ECANCELED && (call->is_cancelled || is_closing)) ||
	      (result == -ETIME && call->has_deadline));
	CHECK(call->runs == (has_run && is_work(call)));
	CHECK(call->has_post_come == call->has_posted);
	if (has_run && call->kind == WRITE)
		CHECK(pread(sink, call->buf, CALL_BYTES, offset_of(call)) == CALL_BYTES);
	if (has_run && (call->kind == READ || call->kind == WRITE))
		CHECK(pattern_matches(call->buf, CALL_BYTES, offset_of(call)));
}

static void ended(void *ctx, ssize_t result)
{
	struct call *call = ctx;

	CHECK(!call->has_ended);
	call->has_ended = true;
	check_result(call, result);
	--*count_of(call);
	if (is_closing || !nr_to_chain)
		return;
	nr_to_chain--;
	start_call(one_in(8) || call->kind >= NR_FREE_KINDS ? random_below(NR_FREE_KINDS) :
							      call->kind);
	if (one_in(16))
		disturb();
}

static void got_text(void *call, const char *text, ssize_t len)
{
	CHECK(len < 0 || !strcmp(text, "text"));
	ended(call, len);
}

static void got_stat(void *call, const struct statx *stat, int error)
{
	ended(call, error ?: (ssize_t)stat->stx_size);
}

static void got_addrs(void *call, const struct fin_addr *addrs, ssize_t count)
{
	ended(call, count);
}

static void note_post(void *ctx)
{
	struct call *call = ctx;

	CHECK(!call->has_post_come);
	call->has_post_come = true;
}

static ssize_t work(void *ctx)
{
	struct call *call = ctx;

	call->runs++;
	if (call->kind == BLOCKED_WORK)
		MUST(truncate(barrier.path, 0));
	if (call->kind == POSTING_WORK) {
		int err = fin_post(loop, note_post, call);

		CHECK(!err || err == -FIN_ECLOSED);
		call->has_posted = !err;
	}
	if (call->kind == SLOW_WORK)
		pause_for(call->pause_ns);
	return call->expected;
}

static fin_op submit(struct call *call)
{
	switch (call->kind) {
	case READ:
		call->expected = CALL_BYTES;
		return fin_fs_read(loop, source, call->buf, CALL_BYTES, offset_of(call), ended,
				   call);
	case WRITE:
		call->expected = CALL_BYTES;
		CHECK(pwrite(sink, call->buf, CALL_BYTES, offset_of(call)) == CALL_BYTES);
		pattern_fill(call->buf, CALL_BYTES, offset_of(call));
		return fin_fs_write(loop, sink, call->buf, CALL_BYTES, offset_of(call), ended,
				    call);
	case READ_FILE:
		call->expected = 4;
		return fin_fs_read_file(loop, "text", 0, got_text, call);
	case STAT:
		call->expected = 4;
		return fin_fs_stat(loop, "text", got_stat, call);
	case ACCESS:
		call->expected = -ENOENT;
		return fin_fs_access(loop, "missing", F_OK, ended, call);
	case READLINK:
		call->expected = 4;
		return fin_fs_readlink(loop, "link", got_text, call);
	case CHMOD:
		return fin_fs_fchmod(loop, sink, 0600, ended, call);
	case FSYNC:
		return fin_fs_fsync(loop, sink, ended, call);
	case FDATASYNC:
		return fin_fs_fdatasync(loop, sink, ended, call);
	case BLOCKED_TRUNCATE:
		return fin_fs_truncate(loop, barrier.path, 0, ended, call);
	case LOOKUP:
		call->expected = -FIN_ENONAME;
		return fin_resolve(loop, "app.test:1", got_addrs, call);
	default:
		call->expected = 1 + random_below(1000);
		call->pause_ns = draw_pause();
		return fin_work(loop, work, ended, call);
	}
}

static void start_call(enum kind kind)
{
	struct call *call = &calls[nr_calls];

	CHECK(nr_calls++ < MAX_CALLS);
	*call = (struct call){ .kind = kind };
	++*count_of(call);
	call->op = MUST(submit(call));
}

/* The argument of a post is a number: its place in the order, times NR_POSTERS, plus its poster. */
static void receive_post(void *ctx)
{
	uintptr_t number = (uintptr_t)ctx;

	CHECK(number / NR_POSTERS == posters[number % NR_POSTERS].nr_received++);
	nr_posts--;
}

static void *run_poster(void *ctx)
{
	struct poster *poster = ctx;

	for (uintptr_t number = poster - posters;; number += NR_POSTERS) {
		take_semaphore(&poster->orders);
		if (!poster->nr_due--)
			return NULL;
		pause_for(pause_from(rand_r(&poster->random)));
		MUST(fin_post(loop, receive_post,
			      (void *)number)); /* NOLINT(performance-no-int-to-ptr) */
	}
}

static void order_posts(int count)
{
	struct poster *poster = &posters[random_below(NR_POSTERS)];

	nr_posts += count;
	poster->nr_due += count;
	while (count--)
		sem_post(&poster->orders);
}

static void start_posters(void)
{
	for (struct poster *poster = posters; poster < posters + NR_POSTERS; poster++) {
		*poster = (struct poster){ .random = random_below(UINT32_MAX) };
		MUST(sem_init(&poster->orders, 0, 0));
		CHECK(!pthread_create(&poster->thread, NULL, run_poster, poster));
	}
}

static void join_posters(void)
{
	for (struct poster *poster = posters; poster < posters + NR_POSTERS; poster++) {
		sem_post(&poster->orders);
		CHECK(!pthread_join(poster->thread, NULL));
		sem_destroy(&poster->orders);
	}
}

/*
 * The child must take none of the parent's wake-ups, and no lock that a worker held at the fork. It
 * ends without the leak check, which cannot see what the parent's threads point to.
 */
static void fork_and_try_the_loop(void)
{
	pid_t child = MUST(fork());

	if (!child) {
		restart_alarm();
		for (int i = 0; i < nr_calls; i++)
			fin_op_cancel(loop, calls[i].op);
		CHECK(fin_work(loop, NULL, NULL, NULL) == -FIN_EFORKED);
		CHECK(fin_loop_renew_workers(loop) == -FIN_EFORKED);
		CHECK(fin_loop_run(loop, FIN_RUN_NOWAIT) == -FIN_EFORKED);
		syscall(SYS_exit_group, 0);
	}
	CHECK(!exit_status(child));
}

static void disturb(void)
{
	struct call *call = &calls[random_below(nr_calls)];
	int expected = call->has_ended ? -ENOENT : 0;
	uint32_t choice = random_below(64);

	if (choice < 24) {
		pause_for(draw_pause());
	} else if (choice < 44) {
		call->is_cancelled = true;
		CHECK(fin_op_cancel(loop, call->op) == expected);
	} else if (choice < 52) {
		call->has_deadline = true;
		CHECK(fin_op_deadline(loop, call->op, draw_pause()) == expected);
	} else if (choice < 60) {
		order_posts(1 + (int)random_below(4));
	} else if (choice < 63) {
		MUST(fin_loop_renew_workers(loop));
	} else if (one_in(4)) {
		fork_and_try_the_loop();
	}
}

/* A pool keeps one worker for the calls that are not blocked. */
static void start_burst(void)
{
	int count = 1 + (int)random_below(one_in(3) ? MAX_CALLS / 4 : 3);
	uint32_t spare_file_workers = opts.file_workers - 1,
		 spare_cpu_workers = opts.cpu_workers - 1;
	bool is_mixed = one_in(3), blocks = one_in(2), is_calm = one_in(2);
	enum kind kind = random_below(NR_FREE_KINDS);

	restart_alarm();
	barrier_shut(&barrier);
	nr_calls = 0;
	nr_to_chain = one_in(2) ? (int)random_below(2 * count + 4) : 0;
	for (int left = count; left; left--) {
		start_call(is_mixed ? random_below(NR_FREE_KINDS) : kind);
		if (blocks && spare_file_workers && one_in(left)) {
			spare_file_workers--;
			start_call(BLOCKED_TRUNCATE);
		}
		if (blocks && spare_cpu_workers && one_in(left)) {
			spare_cpu_workers--;
			start_call(BLOCKED_WORK);
		}
		if (!is_calm && random_below(count) < 3)
			disturb();
		if (!is_calm && one_in(2 * count))
			MUST(fin_loop_run(loop, FIN_RUN_NOWAIT));
	}
}

static void finish_burst(void)
{
	if (one_in(4))
		pause_for(draw_pause());
	SLEEP_UNTIL(!nr_free && !nr_posts);
	barrier_open(&barrier);
	SLEEP_UNTIL(!nr_free && !nr_posts && !nr_blocked);
	if (one_in(2))
		pause_for(draw_pause());
}

static void close_during_burst(void)
{
	start_burst();
	nr_to_chain = 0;
	if (one_in(2))
		start_call(LOOKUP);
	if (one_in(2))
		MUST(fin_loop_run(loop, FIN_RUN_NOWAIT));
	join_posters();
	barrier_open(&barrier);
	pause_for(draw_pause());
	is_closing = true;
	rig_close_loop();
	is_closing = false;
}

static void run_seed(long seed)
{
	static const uint32_t sizes[] = { 1, 2, 3, 8, 32 };

	snprintf(hang_message, sizeof(hang_message), "# Seed %ld hangs\n", seed);
	random_state = seed * 0x9e3779b97f4a7c15;
	opts.size = sizeof(opts);
	opts.file_workers = sizes[random_below(ARRAY_SIZE(sizes))];
	opts.cpu_workers = sizes[random_below(ARRAY_SIZE(sizes))];
	opts.flags = one_in(2) ? FIN_LOOP_FILES_ON_WORKERS : 0;
	clock_divisor = one_in(3) ? SLOW_CLOCK : 1;
	has_jitter = one_in(2);
	open_loop(&opts);
	start_posters();
	for (int left = (int)random_below(2 * NR_BURSTS); left; left--) {
		start_burst();
		finish_burst();
	}
	close_during_burst();
}

TEST_F_TIMEOUT(race, every_callback_comes_once_and_no_wake_up_is_lost, 300)
{
	long first = strtol(getenv("FINLOOP_TEST_SEED") ?: "1", NULL, 10);
	static char pattern[MAX_CALLS * CALL_BYTES];

	pattern_fill(pattern, sizeof(pattern), 0);
	file_write("source", pattern, sizeof(pattern));
	file_write("text", "text", 4);
	MUST(symlink("text", "link"));
	source = own(open("source", O_RDONLY | O_CLOEXEC));
	/* Syncs of a disk would take most of the time. */
	sink = own(memfd_create("sink", MFD_CLOEXEC));
	barrier_init(&barrier);
	for (long seed = first; seed < first + 4 + rounds(16); seed++) {
		run_seed(seed);
		ASSERT_EQ(0, nr_free);
		ASSERT_EQ(0, nr_blocked);
		ASSERT_EQ(0, nr_posts);
	}
}

static void *post_once(void *outcome)
{
	MUST(fin_post(loop, count_call, outcome));
	return NULL;
}

/* The poster may still be on its way out of fin_post(). A sanitizer sees it touch the loop. */
TEST_F(race, a_loop_can_be_closed_as_soon_as_the_last_post_has_run)
{
	has_jitter = true;
	for (int i = 0; i < rounds(40); i++) {
		struct outcome posted = { 0 };
		pthread_t thread;

		restart_alarm();
		open_loop(NULL);
		ASSERT_EQ(0, pthread_create(&thread, NULL, post_once, &posted));
		SLEEP_UNTIL(posted.calls);
		rig_close_loop();
		ASSERT_EQ(0, pthread_join(thread, NULL));
	}
}

/* Echoes aim at the few instructions between a loop's last look for mail and its sleep. */
static atomic_int nr_echoes;
static atomic_bool has_last_echo_come;

static void echo(void *ctx)
{
	atomic_store_explicit(&nr_echoes, nr_echoes + 1, memory_order_release);
}

static void end_echoes(void *ctx)
{
	has_last_echo_come = true;
}

/* Left to itself, the scheduler tends to run a thread and the one that it wakes on the same CPU. */
static void separate_from(pthread_t thread)
{
	cpu_set_t others;

	MUST(sched_getaffinity(0, sizeof(others), &others));
	stay_on_this_cpu();
	CPU_CLR(sched_getcpu(), &others);
	CHECK(!CPU_COUNT(&others) || !pthread_setaffinity_np(thread, sizeof(others), &others));
}

/*
 * Where the two threads cannot run at once, each echo is slow and shows little, so time ends this. It
 * waits for one echo at least, and so outlasts separate_from().
 */
static void *post_after_each_echo(void *ctx)
{
	uint64_t ends_ns = boot_time_ns() + FIN_MS(rounds(*(int *)ctx));

	for (int count = 1; count == 1 || boot_time_ns() < ends_ns; count++) {
		MUST(fin_post(loop, echo, NULL));
		for (int spins = 0; nr_echoes < count; spins++) {
			if (spins > 20000)
				usleep(1);
		}
		for (volatile uint32_t left = random_below(1 << random_below(12)); left; left--)
			continue;
	}
	MUST(fin_post(loop, end_echoes, NULL));
	return NULL;
}

TEST_F(race, a_post_wakes_a_loop_that_is_falling_asleep)
{
	int duration_ms = variant->has_one_cpu ? 20 : 300;
	pthread_t thread;

	open_loop(NULL);
	ASSERT_EQ(0, pthread_create(&thread, NULL, post_after_each_echo, &duration_ms));
	separate_from(thread);
	SLEEP_UNTIL(has_last_echo_come);
	EXPECT_EQ(0, pthread_join(thread, NULL));
}

TEST_HARNESS_MAIN
