// SPDX-License-Identifier: GPL-2.0
/*
 * A thread installs a seccomp filter that reports system calls to the test's thread, and runs a
 * loop, whose worker inherits the filter. The filter ends with those two threads, so it is gone
 * before the leak check stops the thread that serves it.
 */
#include <errno.h>
#include <linux/filter.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "worker_trap.h"

struct trap {
	trap_start_fn start;
	trap_verdict_fn verdict;
	sem_t installed; /* Posted once listener and loop_thread are set. */
	int listener;
	pid_t loop_thread;
	struct fin_loop *_Atomic loop; /* Set only while the operation is in flight. */
	fin_op op;
	uint64_t held_call; /* The worker's call that waits for the cancel. */
	int steps;
	ssize_t result;
};

#define ALLOW(name)                                            \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), \
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

/* Calls for memory and locks pass, because their caller may hold a lock that the test needs. */
static int install_filter(void)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		ALLOW(futex),
		ALLOW(sched_yield),
		ALLOW(brk),
		ALLOW(mmap),
		ALLOW(munmap),
		ALLOW(mprotect),
		ALLOW(madvise),
		ALLOW(rt_sigprocmask),
		ALLOW(clock_gettime),
		ALLOW(gettid),
		ALLOW(exit),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
	};
	struct sock_fprog program = { sizeof(filter) / sizeof(filter[0]), filter };

	MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	return MUST(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, TRAP_FILTER_FLAGS, &program));
}

/* ENOENT means that the call was interrupted. It is then restarted and reported again. */
static void respond(const struct trap *trap, struct seccomp_notif_resp response)
{
	while (ioctl(trap->listener, SECCOMP_IOCTL_NOTIF_SEND, &response) && errno != ENOENT)
		CHECK(errno == EINTR);
}

static void let_pass(const struct trap *trap, uint64_t id)
{
	respond(trap,
		(struct seccomp_notif_resp){ .id = id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE });
}

static void cancel_and_let_pass(void *ctx)
{
	struct trap *trap = ctx;

	fin_op_cancel(trap->loop, trap->op);
	let_pass(trap, trap->held_call);
}

static void finished(void *ctx, ssize_t result)
{
	struct trap *trap = ctx;

	trap->loop = NULL;
	trap->result = result;
}

static void *run_loop(void *ctx)
{
	struct trap *trap = ctx;
	struct fin_loop *loop;

	trap->loop_thread = gettid();
	trap->listener = install_filter();
	sem_post(&trap->installed);

	/* The worker is started first, so that the calls of its start are no steps. */
	MUST(fin_loop_new(&loop, FIN_OPTS(fin_loop_opts, .file_workers = 1)));
	MUST(fin_fs_chmod(loop, "", 0, finished, trap));
	MUST(fin_loop_run(loop, FIN_RUN_DEFAULT));

	trap->loop = loop;
	trap->op = MUST(trap->start(loop, finished, trap));
	MUST(fin_loop_run(loop, FIN_RUN_DEFAULT));
	MUST(fin_loop_close(loop));
	return NULL;
}

static bool wakes_the_loop(const struct seccomp_data *call)
{
	char path[64], target[64] = "";

	snprintf(path, sizeof(path), "/proc/self/fd/%d", (int)call->args[0]);
	return call->nr == SYS_write && readlink(path, target, sizeof(target) - 1) > 0 &&
	       strstr(target, "[eventfd]");
}

/* Threads share memory and descriptors, so we can make the shorter call in the worker's stead. */
static void shorten(const struct trap *trap, struct seccomp_notif *request)
{
	const int nr = request->data.nr;
	__u64 *args = request->data.args, *len = &args[nr == SYS_copy_file_range ? 4 : 2];
	struct seccomp_notif_resp response = { .id = request->id };

	if (nr != SYS_read && nr != SYS_write && nr != SYS_pread64 && nr != SYS_pwrite64 &&
	    nr != SYS_copy_file_range) {
		let_pass(trap, request->id);
		return;
	}
	*len = 1 + random_below(*len < 3000 ? *len : 3000);
	response.val = syscall(nr, args[0], args[1], args[2], args[3], args[4], args[5]);
	response.error = response.val < 0 ? -errno : 0;
	respond(trap, response);
}

static void serve(struct trap *trap, struct seccomp_notif *request)
{
	struct fin_loop *loop = trap->loop;
	int verdict = TRAP_PASS;

	if (loop && (pid_t)request->pid != trap->loop_thread && !wakes_the_loop(&request->data))
		verdict = trap->verdict(trap->steps++, &request->data);

	if (verdict == TRAP_PASS) {
		let_pass(trap, request->id);
	} else if (verdict == TRAP_CANCEL) {
		trap->held_call = request->id;
		MUST(fin_post(loop, cancel_and_let_pass, trap));
	} else if (verdict == TRAP_SHORTEN) {
		shorten(trap, request);
	} else {
		/* A close that fails has still closed the descriptor. */
		if (request->data.nr == SYS_close)
			MUST(syscall(SYS_close, request->data.args[0]));
		respond(trap, (struct seccomp_notif_resp){ .id = request->id,
							   .error = verdict < 0 ? verdict : 0 });
	}
}

/* Returns false once the filter has no thread left. */
static bool serve_next(struct trap *trap)
{
	struct pollfd listener = { .fd = trap->listener, .events = POLLIN };
	struct seccomp_notif request = { 0 };
	int ready = poll(&listener, 1, WAIT_LIMIT_NS / 1000000);

	CHECK(ready > 0 || (ready < 0 && errno == EINTR));
	if ((listener.revents & POLLIN) &&
	    !ioctl(trap->listener, SECCOMP_IOCTL_NOTIF_RECV, &request))
		serve(trap, &request);
	return !(listener.revents & POLLHUP);
}

ssize_t run_trapped(trap_start_fn start, trap_verdict_fn verdict)
{
	struct trap trap = { .start = start, .verdict = verdict };
	pthread_t thread;

	/* The threads take turns, and a wake-up on another CPU costs far more than a switch. */
	stay_on_this_cpu();
	MUST(sem_init(&trap.installed, 0, 0));
	CHECK(!pthread_create(&thread, NULL, run_loop, &trap));
	while (sem_wait(&trap.installed))
		CHECK(errno == EINTR);
	while (serve_next(&trap))
		continue;
	CHECK(!pthread_join(thread, NULL));
	close(trap.listener);
	sem_destroy(&trap.installed);
	return trap.result;
}
