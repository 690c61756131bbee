// SPDX-License-Identifier: GPL-2.0
/*
 * Seeded scripts of writes, flushes and rotations, run once for each system call that the log
 * makes, with a fault or a cancel at that call. The files and results are checked against a model.
 *
 * The scripts run on a thread under a seccomp filter, which the loop's workers inherit. The main
 * thread answers the filter's notifications. It uses raw system calls, to bypass the sanitizers.
 */
#include <linux/filter.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <kselftest_harness.h>

#include "rig.h"
#include "worker_trap.h"

#define SCRIPT_LEN 24
#define MAX_ITEMS  (SCRIPT_LEN + 4)

/* A log makes all its calls on workers, so a second run with the file opcodes masked adds nothing. */
RIG_FIXTURE(fault);

enum fault {
	FAULT_ERROR,	 /* The call fails. */
	FAULT_FULL_DISK, /* A write is short, and up to three more fail. */
	FAULT_BURST,	 /* A write is short, or another call fails; so do the next few calls. */
	FAULT_CANCEL,	 /* Some flushes are cancelled, and some other call fails. */
};

/* What the two threads share. */
static struct {
	pthread_mutex_t lock;
	enum fault fault;
	int calls, faulty_call, more_faults, error, injected;
	uint32_t cut;
	struct {
		ino_t ino;
		off_t size;
		bool failed;
	} syncs[2 * MAX_ITEMS];
	int nr_syncs;
} disk = { .lock = PTHREAD_MUTEX_INITIALIZER };

/* Records before first_covered, or first_durable, were excused by an error reported earlier. */
struct flush {
	fin_op op;
	bool durable, done;
	int first_covered, first_durable, end, nr_syncs, result;
};

static struct {
	struct fin_log *log;
	bool is_text;
	int cancel_at, nr_records, nr_flushes, nr_files, first_covered, first_durable;
	struct flush flushes[MAX_ITEMS];
	struct {
		ino_t ino; /* 0 if the record is in no file */
		off_t end;
	} places[MAX_ITEMS];
	struct outcome lost, opened;
} run;

static _Atomic int listener, script_thread;
static sem_t listening;

/* Returns 0 to let the call go on, a count for a short write, or an error. */
static long choose_fault(const struct seccomp_data *call)
{
	bool is_write = call->nr == SYS_write;

	if (++disk.calls < disk.faulty_call)
		return 0;
	if (disk.calls > disk.faulty_call) {
		if (!disk.more_faults || (disk.fault == FAULT_FULL_DISK && !is_write))
			return 0;
		disk.more_faults--;
	} else if (is_write && (disk.fault == FAULT_FULL_DISK || disk.fault == FAULT_BURST)) {
		disk.injected++;
		return 1 + (long)(disk.cut % call->args[2]);
	}
	disk.injected++;
	return -disk.error;
}

static void note_call(const struct seccomp_data *call, const struct stat *st, bool failed)
{
	if (call->nr == SYS_fdatasync) {
		CHECK(disk.nr_syncs < 2 * MAX_ITEMS);
		disk.syncs[disk.nr_syncs].ino = st->st_ino;
		disk.syncs[disk.nr_syncs].size = st->st_size;
		disk.syncs[disk.nr_syncs++].failed = failed;
	}
}

/* Workers also write to an eventfd, and libc reads files of its own. */
static bool is_for_the_log(const struct seccomp_notif *request, struct stat *st)
{
	int fd = (int)request->data.args[0];

	if (request->pid == script_thread)
		return false;
	if (request->data.nr == SYS_openat)
		return request->data.args[2] & O_WRONLY;
	return (fcntl(fd, F_GETFL) & O_ACCMODE) == O_WRONLY &&
	       !syscall(SYS_newfstatat, fd, "", st, AT_EMPTY_PATH) && S_ISREG(st->st_mode) &&
	       fd > STDERR_FILENO;
}

static void answer(const struct seccomp_notif *request)
{
	struct seccomp_notif_resp response = { .id = request->id };
	const struct seccomp_data *call = &request->data;
	struct stat st = { 0 };
	long result = 0;

	if (is_for_the_log(request, &st)) {
		pthread_mutex_lock(&disk.lock);
		result = choose_fault(call);
		note_call(call, &st, result);
		pthread_mutex_unlock(&disk.lock);
	}
	if (result > 0)
		response.val = MUST(syscall(SYS_write, call->args[0], call->args[1], result));
	else if (result < 0)
		response.error = (int)result;
	else if (call->nr != SYS_fdatasync)
		response.flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
	/* A close that fails has still closed the descriptor. */
	if (result && call->nr == SYS_close)
		syscall(SYS_close, call->args[0]);
	syscall(SYS_ioctl, listener, SECCOMP_IOCTL_NOTIF_SEND, &response);
}

#define NOTIFY(call)                                       \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (call), 0, 1), \
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF)

static int install_filter(void)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		NOTIFY(SYS_openat),
		NOTIFY(SYS_fcntl),
		NOTIFY(SYS_statx),
		NOTIFY(SYS_lseek),
		NOTIFY(SYS_write),
		NOTIFY(SYS_pwrite64),
		NOTIFY(SYS_pwritev2),
		NOTIFY(SYS_fallocate),
		NOTIFY(SYS_fdatasync),
		NOTIFY(SYS_close),
		/* Directories are not synced, since thousands of runs would each wait for the disk. */
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fsync, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { sizeof(filter) / sizeof(filter[0]), filter };

	MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, TRAP_FILTER_FLAGS, &program);
}

#define DISK(field)                               \
	({                                        \
		pthread_mutex_lock(&disk.lock);   \
		int value = disk.field;           \
		pthread_mutex_unlock(&disk.lock); \
		value;                            \
	})

/* A record is a capital letter for its number, filler, and an end mark. */
static size_t make_record(char *buf, int number)
{
	size_t len = 3 + number * 7 % 23;

	memset(buf, run.is_text ? '.' : '\0', len);
	buf[0] = (char)('A' + number);
	buf[len - 2] = run.is_text ? '$' : '\n';
	buf[len - 1] = run.is_text ? '\n' : '$';
	return len;
}

static void write_record(void)
{
	char buf[32];

	MUST(fin_log_write(run.log, buf, make_record(buf, run.nr_records++)));
}

static void flushed(void *ctx, ssize_t result)
{
	struct flush *flush = ctx;

	CHECK(!flush->done);
	flush->done = true;
	flush->result = (int)result;
	flush->nr_syncs = DISK(nr_syncs);
	if (!result || result == -ECANCELED)
		return;
	run.first_covered = flush->end;
	if (flush->durable)
		run.first_durable = flush->end;
}

static struct flush *start_flush(bool durable)
{
	struct flush *flush = &run.flushes[run.nr_flushes++];

	*flush = (struct flush){ .durable = durable,
				 .first_covered = run.first_covered,
				 .first_durable = run.first_durable,
				 .end = run.nr_records };
	flush->op = MUST(fin_log_flush(run.log, durable, flushed, flush));
	return flush;
}

static bool cancel_if_due(void)
{
	if (run.cancel_at && DISK(calls) >= run.cancel_at) {
		for (int i = 0; i < run.nr_flushes; i++) {
			if ((i + run.cancel_at) % 3)
				fin_op_cancel(loop, run.flushes[i].op);
		}
		run.cancel_at = 0;
	}
	return true;
}

static void await_flush(bool durable)
{
	struct flush *flush = start_flush(durable);

	RUN_UNTIL(cancel_if_due() && flush->done);
}

static const char *file_name(int number)
{
	static char name[16];

	snprintf(name, sizeof(name), "log.%d", number);
	return name;
}

static void open_file(bool is_new)
{
	run.nr_files += is_new;
	MUST(fin_log_open(run.log, file_name(run.nr_files - 1), record, &run.opened));
}

static void run_script(void)
{
	struct outcome closed = { 0 };

	MUST(fin_log_new(loop, &run.log,
			 FIN_OPTS(fin_log_opts, .on_error = record, .ctx = &run.lost)));
	open_file(true);
	for (int i = 0; i < SCRIPT_LEN; i++) {
		uint32_t action = random_below(10);

		if (action < 5)
			write_record();
		else if (action < 8)
			start_flush(random_below(2));
		else if (action < 9)
			await_flush(random_below(2));
		else
			open_file(random_below(2));
	}
	start_flush(true);
	write_record();
	fin_on_close(run.log, count_call, &closed);
	fin_close(run.log);
	RUN_UNTIL(cancel_if_due() && closed.calls);
}

/* When mending fails too, a fragment may be left as a line of its own, or at a file's end. */
static size_t skip_fragment(const char *data, size_t len, const char *whole, size_t whole_len)
{
	const char *newline = run.is_text ? memchr(data, '\n', len) : NULL;
	size_t kept = newline ? (size_t)(newline - data) : len;

	CHECK(DISK(injected) > 1);
	CHECK(kept < whole_len && !memcmp(data, whole, kept));
	return kept + !!newline;
}

static void check_and_remove_file(const char *name, int *next_record)
{
	char data[2048], whole[32];
	ssize_t len = file_read(name, data, sizeof(data));
	struct stat st;

	if (len < 0)
		return;
	MUST(stat(name, &st));
	for (ssize_t at = 0; at < len;) {
		int number = data[at] == '\n' ? *next_record : data[at] - 'A';
		ssize_t whole_len;

		CHECK(number >= *next_record && number <= run.nr_records);
		whole_len = (ssize_t)make_record(whole, number);
		if (whole_len > len - at || memcmp(data + at, whole, whole_len) != 0) {
			at += (ssize_t)skip_fragment(data + at, len - at, whole, whole_len);
			continue;
		}
		at += whole_len;
		run.places[number].ino = st.st_ino;
		run.places[number].end = at;
		*next_record = number + 1;
	}
	MUST(unlink(name));
}

/* Only the first sync after a record was written says anything about it. */
static bool is_durable(int number, int nr_syncs)
{
	for (int i = 0; i < nr_syncs; i++) {
		if (disk.syncs[i].ino == run.places[number].ino &&
		    disk.syncs[i].size >= run.places[number].end)
			return !disk.syncs[i].failed;
	}
	return false;
}

static void check_flush(const struct flush *flush)
{
	CHECK(flush->done);
	if (flush->result) {
		CHECK(flush->result == -ECANCELED || flush->result == -disk.error ||
		      (disk.injected && (flush->result == -EBADF || flush->result == -EIO)));
		return;
	}
	for (int i = flush->first_covered; i < flush->end; i++)
		CHECK(run.places[i].ino);
	for (int i = flush->first_durable; flush->durable && i < flush->end; i++)
		CHECK(!run.places[i].ino || is_durable(i, flush->nr_syncs));
}

static void check_model(void)
{
	int next_record = 0;

	for (int i = 0; i < run.nr_files; i++)
		check_and_remove_file(file_name(i), &next_record);
	CHECK(!count_entries("."));
	pthread_mutex_lock(&disk.lock);
	for (int i = 0; i < run.nr_flushes; i++)
		check_flush(&run.flushes[i]);
	for (int i = 0; i < run.nr_records; i++)
		CHECK(run.places[i].ino || run.lost.calls);
	CHECK(disk.injected || !run.lost.calls);
	pthread_mutex_unlock(&disk.lock);
}

/* Returns whether the script got as far as that call. */
static bool run_once(uint64_t seed, int call)
{
	static const int errors[] = { EIO, ENOSPC, EDQUOT, EFBIG, ENOMEM, EINTR, EAGAIN };
	int fds = count_fds();

	memset(&run, 0, sizeof(run));
	run.is_text = seed % 2;
	random_state = (seed * 1000 + call) * 0x9e3779b97f4a7c15;
	pthread_mutex_lock(&disk.lock);
	disk.calls = disk.injected = disk.nr_syncs = 0;
	disk.faulty_call = disk.fault == FAULT_CANCEL ? 1 + (int)random_below(call + 4) : call;
	disk.error = errors[random_below(sizeof(errors) / sizeof(errors[0]))];
	disk.cut = random_below(1000);
	disk.more_faults = 0;
	if (disk.fault == FAULT_FULL_DISK || disk.fault == FAULT_BURST)
		disk.more_faults = (int)random_below(disk.fault == FAULT_BURST ? 8 : 4);
	run.cancel_at = disk.fault == FAULT_CANCEL ? call : 0;
	pthread_mutex_unlock(&disk.lock);

	random_state = seed * 0x9e3779b97f4a7c15;
	run_script();
	CHECK(count_fds() == fds);
	check_model();
	return DISK(calls) >= call;
}

static void *run_scripts(void *nr_runs)
{
	script_thread = gettid();
	listener = install_filter();
	sem_post(&listening);
	if (listener < 0)
		return NULL;
	rig_reopen(NULL);
	for (int seed = 1; seed <= 2 + rounds(8); seed++) {
		for (int call = 1; run_once(seed, call); call++)
			++*(int *)nr_runs;
	}
	rig_close_loop();
	return NULL;
}

/* Returns how many runs reached their faulty call, or -1 if the filter is refused. */
static int sweep(enum fault fault)
{
	struct pollfd ready = { .events = POLLIN };
	pthread_t thread;
	int nr_runs = 0;

	rig_close_loop();
	/* The threads take turns, as in run_trapped(). */
	stay_on_this_cpu();
	disk.fault = fault;
	sem_init(&listening, 0, 0);
	CHECK(!pthread_create(&thread, NULL, run_scripts, &nr_runs));
	while (sem_wait(&listening))
		continue;
	ready.fd = listener;
	/* The listener hangs up when the last thread under the filter has gone. */
	while (ready.fd >= 0 && !(ready.revents & POLLHUP)) {
		struct seccomp_notif request = { 0 };

		if (poll(&ready, 1, -1) > 0 && (ready.revents & POLLIN) &&
		    !syscall(SYS_ioctl, ready.fd, SECCOMP_IOCTL_NOTIF_RECV, &request))
			answer(&request);
	}
	pthread_join(thread, NULL);
	return close(ready.fd) ?: nr_runs;
}

#define SWEEP_TEST(name, kind)                                             \
	TEST_F_TIMEOUT(fault, name, 300)                                   \
	{                                                                  \
		int nr_runs = sweep(kind);                                 \
                                                                           \
		if (nr_runs < 0)                                           \
			SKIP(return, "seccomp notifications are refused"); \
		EXPECT_GT(nr_runs, 20);                                    \
	}                                                                  \
	struct swallow_semicolon

SWEEP_TEST(each_call_fails_in_turn, FAULT_ERROR);
SWEEP_TEST(the_disk_fills_at_each_write_in_turn, FAULT_FULL_DISK);
SWEEP_TEST(the_calls_that_mend_a_fragment_fail_too, FAULT_BURST);
SWEEP_TEST(flushes_are_cancelled_at_each_call_in_turn, FAULT_CANCEL);

TEST_HARNESS_MAIN
