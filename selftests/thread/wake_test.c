// SPDX-License-Identifier: GPL-2.0
/* A loop and its workers wake each other whenever a job or a result would wait, and only then. */
#include <dirent.h>
#include <linux/futex.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/syscall.h>

#include <kselftest_harness.h>

#include "hand_off.h"

#define MAX_WORKERS 8
#define BATCH	    64
#define QUIET_MS    100

static bool uses_files;
static struct barrier barriers[MAX_WORKERS];
static int nr_quick, nr_blocking; /* The callbacks that are due. */

static void set_up(bool is_embedded, bool has_one_cpu)
{
	if (has_one_cpu)
		stay_on_this_cpu();
	hand_off_setup();
	rig_is_embedded = is_embedded;
	for (int i = 0; i < MAX_WORKERS; i++)
		barrier_init(&barriers[i]);
}

FIXTURE(wake){};
FIXTURE_VARIANT(wake)
{
	bool uses_files;
	bool is_embedded;
	bool has_one_cpu;
};
FIXTURE_VARIANT_ADD(wake, work){ false, false, false };
FIXTURE_VARIANT_ADD(wake, work_on_one_cpu){ false, false, true };
FIXTURE_VARIANT_ADD(wake, work_embedded){ false, true, false };
FIXTURE_VARIANT_ADD(wake, files){ true, false, false };
FIXTURE_VARIANT_ADD(wake, files_on_one_cpu){ true, false, true };
FIXTURE_VARIANT_ADD(wake, files_embedded){ true, true, false };

FIXTURE_SETUP(wake)
{
	uses_files = variant->uses_files;
	set_up(variant->is_embedded, variant->has_one_cpu);
}

FIXTURE_TEARDOWN(wake)
{
	rig_teardown();
}

static void set_up_native(void)
{
	set_up(false, false);
}

RIG_FIXTURE_WITH(pool, set_up_native);

static void count_down(void *count, ssize_t result)
{
	CHECK(result >= 0);
	--*(int *)count;
}

static void blocking_job_ended(void *barrier, ssize_t result)
{
	count_down(&nr_blocking, result);
}

static void quick_call_ended(void *ctx, ssize_t result)
{
	count_down(&nr_quick, result == -ENOENT ? 0 : -1);
}

/* The file call has no form but a worker's, and fails before it reaches a file system. */
static void start_quick(int count)
{
	for (nr_quick += count; count; count--)
		MUST(uses_files ? fin_fs_chmod(loop, "", 0, quick_call_ended, NULL) :
				  fin_work(loop, NULL, count_down, &nr_quick));
}

static ssize_t wait_at(void *barrier)
{
	return truncate(((struct barrier *)barrier)->path, 0);
}

static void start_blocking(struct barrier *barrier)
{
	nr_blocking++;
	MUST(uses_files ? fin_fs_truncate(loop, barrier->path, 0, blocking_job_ended, barrier) :
			  fin_work(loop, wait_at, blocking_job_ended, barrier));
}

static void release_blocking(int nr_barriers)
{
	for (int i = 0; i < nr_barriers; i++)
		barrier_open(&barriers[i]);
	SLEEP_UNTIL(!nr_blocking);
}

/* A lease that a call waits for shows as what it has to become. */
static void await_job_at(const struct barrier *barrier)
{
	while (MUST(fcntl(barrier->fd, F_GETLEASE)) != F_UNLCK)
		usleep(100);
}

/* After this, the pool expects that one worker will soon be through whatever is queued. */
static void run_quick_jobs(void)
{
	restart_alarm();
	start_quick(BATCH);
	SLEEP_UNTIL(!nr_quick);
}

static void open_pool(uint32_t size, unsigned int divisor)
{
	rig_close_loop();
	clock_divisor = divisor;
	open_loop(FIN_OPTS(fin_loop_opts, .cpu_workers = size, .file_workers = size));
}

/* Run @round both at once, while a watchdog may be due, and after a pause in which all can sleep. */
static void after_quick_jobs(uint32_t least_size, void (*round)(uint32_t size))
{
	for (uint32_t size = least_size; size <= MAX_WORKERS; size *= 2) {
		for (unsigned int divisor = 1; divisor <= SLOW_CLOCK; divisor *= SLOW_CLOCK) {
			open_pool(size, divisor);
			for (int i = 0; i < 2 + rounds(8); i++) {
				run_quick_jobs();
				if (i % 2)
					usleep(2000);
				barrier_shut(barriers);
				round(size);
				release_blocking(1);
			}
		}
	}
}

static void queue_behind_blocking_job(uint32_t size)
{
	start_quick((int)random_below(2) * BATCH);
	start_blocking(barriers);
	start_quick(1 + (int)random_below(3));
	SLEEP_UNTIL(!nr_quick);
	CHECK(nr_blocking == 1);
}

TEST_F(wake, a_job_that_blocks_holds_up_none_behind_it)
{
	after_quick_jobs(2, queue_behind_blocking_job);
}

/* Only blocking jobs follow, so no later result brings these along. */
static void queue_before_blocking_jobs(uint32_t size)
{
	int count = random_below(2) ? 1 : 4 * BATCH;

	start_quick(1 + (int)random_below(BATCH));
	for (int i = 0; i < count; i++)
		start_blocking(barriers);
	SLEEP_UNTIL(!nr_quick);
	CHECK(nr_blocking == count);
}

TEST_F(wake, a_job_that_blocks_holds_up_no_result_before_it)
{
	after_quick_jobs(1, queue_before_blocking_jobs);
}

static void block_every_worker(uint32_t size)
{
	for (uint32_t i = 1; i < size; i++)
		barrier_shut(&barriers[i]);
	for (uint32_t i = 0; i < size; i++)
		start_blocking(&barriers[i]);
	if (uses_files)
		run_iterations(1);
	for (uint32_t i = 0; i < size; i++)
		await_job_at(&barriers[i]);
	for (uint32_t i = 1; i < size; i++)
		barrier_open(&barriers[i]);
}

TEST_F(wake, as_many_jobs_as_the_limit_block_at_once)
{
	after_quick_jobs(2, block_every_worker);
}

static sem_t has_run;

static ssize_t tell_of_run(void *ctx)
{
	return sem_post(&has_run);
}

static void queue_without_running_the_loop(uint32_t size)
{
	start_blocking(barriers);
	MUST(fin_work(loop, tell_of_run, NULL, NULL));
	take_semaphore(&has_run);
}

TEST_F(pool, work_passes_a_job_that_blocks_while_the_loop_is_not_running)
{
	MUST(sem_init(&has_run, 0, 0));
	after_quick_jobs(2, queue_without_running_the_loop);
	stay_on_this_cpu();
	after_quick_jobs(2, queue_without_running_the_loop);
}

/* The first round starts a worker in the place of the one that waits, and the second must wake it. */
TEST_F(pool, a_job_that_waits_for_a_peer_gives_its_place_to_a_sleeping_worker)
{
	int file = own(open("copy", O_WRONLY | O_CREAT | O_CLOEXEC, 0644)), ends[2];

	uses_files = true;
	open_pool(1, 1);
	MUST(pipe2(ends, O_CLOEXEC));
	own(ends[0]);
	own(ends[1]);
	for (int round = 0; round < 2; round++) {
		nr_blocking++;
		MUST(fin_fs_copy_range(loop, ends[0], FIN_POSITION, file, 0, 1, count_down,
				       &nr_blocking));
		run_quick_jobs();
		ASSERT_EQ(1, nr_blocking);
		ASSERT_EQ(1, write(ends[1], "x", 1));
		SLEEP_UNTIL(!nr_blocking);
	}
}

static long number_after(const char *text, const char *label)
{
	const char *found = strstr(text, label);

	CHECK(found);
	return strtol(found + strlen(label), NULL, 10);
}

/* The context switches of the workers and the loop's thread, or -1 unless all but the caller sleep. */
static long switches_of_sleepers(void)
{
	DIR *dir = opendir("/proc/self/task");
	char path[300], status[8192];
	struct dirent *entry;
	long sum = 0;

	CHECK(dir);
	while (sum >= 0 && (entry = readdir(dir))) {
		long id = strtol(entry->d_name, NULL, 10);

		snprintf(path, sizeof(path), "/proc/self/task/%ld/status", id);
		if (id == gettid() || file_read(path, status, sizeof(status)) <= 0 ||
		    (id != getpid() && !strstr(status, "Name:\tfinloop")))
			continue;
		if (strstr(status, "State:\tS"))
			sum += number_after(status, "\nvoluntary_ctxt_switches:") +
			       number_after(status, "\nnonvoluntary_ctxt_switches:");
		else
			sum = -1;
	}
	closedir(dir);
	return sum;
}

/* A thread that sleeps before and after, with no switch between, has used no CPU either. */
static void await_quiet(void)
{
	for (;; usleep(1000)) {
		long before = switches_of_sleepers();

		if (before < 0)
			continue;
		usleep(QUIET_MS * 1000);
		if (switches_of_sleepers() == before)
			return;
	}
}

static void *post_when_quiet(void *outcome)
{
	await_quiet();
	MUST(fin_post(loop, count_call, outcome));
	return NULL;
}

static void run_until_quiet(void)
{
	struct outcome posted = { 0 };
	pthread_t observer;

	CHECK(!pthread_create(&observer, NULL, post_when_quiet, &posted));
	SLEEP_UNTIL(posted.calls);
	CHECK(!pthread_join(observer, NULL));
}

TEST_F(wake, an_idle_loop_and_its_workers_do_not_run)
{
	open_pool(MAX_WORKERS, SLOW_CLOCK);
	barrier_shut(barriers);
	block_every_worker(MAX_WORKERS);
	release_blocking(1);
	for (int i = 0; i < 4; i++)
		run_quick_jobs();
	run_until_quiet();
	EXPECT_EQ(MAX_WORKERS, count_threads("finloop"));
}

TEST_F(wake, nothing_runs_while_jobs_block)
{
	open_pool(2, SLOW_CLOCK);
	run_quick_jobs();
	barrier_shut(barriers);
	queue_behind_blocking_job(2);
	run_until_quiet();

	/* Now no worker is left for what is queued. */
	start_blocking(barriers);
	start_quick(1);
	run_until_quiet();

	/* New workers are free, but the jobs of the old ones still fill the limit. */
	MUST(fin_loop_renew_workers(loop));
	run_until_quiet();
	EXPECT_EQ(2, nr_blocking);
	EXPECT_EQ(1, nr_quick);
	release_blocking(1);
	SLEEP_UNTIL(!nr_quick);
}

/* How often other threads have woken the loop. */
static _Atomic int nr_loop_wake_ups;

int __real_eventfd_write(int fd, eventfd_t value);

int __wrap_eventfd_write(int fd, eventfd_t value)
{
	nr_loop_wake_ups += gettid() != getpid();
	return __real_eventfd_write(fd, value);
}

static void run_while_readable(void)
{
	while (is_readable(fin_loop_fd(loop)))
		run_iterations(1);
}

TEST_F(wake, the_descriptor_is_not_readable_while_the_loop_waits_for_a_blocked_job)
{
	rig_is_embedded = true;
	open_pool(MAX_WORKERS, SLOW_CLOCK);
	run_quick_jobs();
	await_quiet();
	run_while_readable();
	nr_loop_wake_ups = 0;

	barrier_shut(barriers);
	start_blocking(barriers);
	run_while_readable();
	await_job_at(barriers);
	await_quiet();
	EXPECT_FALSE(is_readable(fin_loop_fd(loop)));
	EXPECT_EQ(0, (int)nr_loop_wake_ups);
	release_blocking(1);
}

/* The ring leaves the close of a large, new file with a lock to a worker, and none can be started. */
TEST_F(pool, a_call_that_ends_for_want_of_a_worker_during_a_spin_is_not_slept_on)
{
	static const char contents[1 << 20];
	struct outcome closed = { 0 };
	int fd;

	file_write("file", contents, sizeof(contents));
	fd = MUST(open("file", O_RDONLY));
	MUST(flock(fd, LOCK_SH));
	open_pool(1, SLOW_CLOCK * SLOW_CLOCK);
	run_quick_jobs();
	usleep(QUIET_MS * 1000);
	run_iterations(3);
	barrier_shut(&barriers[0]);
	start_blocking(&barriers[0]);
	MUST(fin_fs_close(loop, fd, record, &closed));
	fail_allocations(1);
	SLEEP_UNTIL(closed.calls);
	fail_allocations(0);
	EXPECT_EQ(0, closed.result);
	release_blocking(1);
}

static void *post_batch(void *outcome)
{
	for (int i = 0; i < BATCH; i++)
		MUST(fin_post(loop, count_call, outcome));
	return NULL;
}

TEST_F(pool, only_the_first_post_to_a_sleeping_loop_wakes_it)
{
	struct outcome posted = { 0 };
	pthread_t thread;

	rig_is_embedded = true;
	open_loop(NULL);
	run_while_readable();
	ASSERT_EQ(0, pthread_create(&thread, NULL, post_batch, &posted));
	ASSERT_EQ(0, pthread_join(thread, NULL));
	EXPECT_EQ(1, (int)nr_loop_wake_ups);
	SLEEP_UNTIL(posted.calls == BATCH);
}

/* The calling thread's calls to wake a worker. Those of a contended mutex do not come this way. */
static _Thread_local int nr_wake_calls;

long __real_syscall(long number, ...);

/* As syscall() itself does, this passes on six arguments however many there are. */
long __wrap_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	nr_wake_calls += number == SYS_futex && (int)b == FUTEX_WAKE_PRIVATE;
	return __real_syscall(number, a, b, c, d, e, f);
}

TEST_F(pool, a_batch_of_file_calls_costs_the_loop_one_wake_up_at_most)
{
	uses_files = true;
	open_pool(MAX_WORKERS, 1);
	run_quick_jobs();
	await_quiet();
	/* The first batch finds every worker asleep, and the others find whatever it has left. */
	for (int i = 0; i < 20; i++) {
		run_iterations(1);
		nr_wake_calls = 0;
		run_quick_jobs();
		ASSERT_LE(nr_wake_calls, 1);
		ASSERT_TRUE(i || nr_wake_calls);
	}
}

TEST_HARNESS_MAIN
