// SPDX-License-Identifier: MIT
/* The handle of a child: its start on a worker, the wait on its pidfd, and signals to it. */
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "loop/handle.h"
#include "loop/op.h"
#include "process/reaper.h"
#include "process/spawn.h"
#include "util/options.h"

#define RETRY_NS FIN_MS(20)

enum process_state {
	PROCESS_STARTING, /* A worker owns the struct child. */
	PROCESS_RUNNING,  /* Either the poll is in flight, or the retry is set. */
	PROCESS_OVER,	  /* The child has ended, never started, or belongs to the reaper. */
};

/* Until its state is PROCESS_OVER, it holds its own handle. */
struct fin_process {
	struct handle handle;
	enum process_state state;
	struct child child;
	sigset_t early_signals; /* Those that it is to get once it has started. */
	struct io poll;
	struct alarm retry;
	fin_result_cb on_start;
	fin_process_cb cb;
	void *ctx;
};

/* The start is an operation, so that the loop waits for it even if the handle is unreferenced. */
struct spawn_op {
	struct op op;
	struct fin_process *process;
};

OP_FITS(struct spawn_op);

static const struct op_type spawn_type = { .name = "fin_process_spawn" };

static void finish(struct fin_process *process, const struct fin_process_end *end)
{
	process->state = PROCESS_OVER;
	handle_set_active(&process->handle, false);
	handle_put(&process->handle);
	if (!process->handle.closing && process->cb)
		process->cb(process->ctx, process, end);
}

/* Returns false if the child has not ended. Only the system call reports the use of resources. */
static bool try_wait(int pidfd, struct fin_process_end *end)
{
	siginfo_t info = { 0 };

	*end = (struct fin_process_end){ .status = -1 };
	if (syscall(SYS_waitid, P_PIDFD, pidfd, &info, WEXITED | WNOHANG, &end->usage)) {
		end->error = -errno;
		end->step = "wait";
	} else if (info.si_code == CLD_EXITED) {
		end->status = info.si_status;
	} else {
		end->signal = info.si_status;
		end->dumped_core = info.si_code == CLD_DUMPED;
	}
	return end->error || info.si_pid;
}

/*
 * The poll has ended. There are three reasons to look again later: the poll failed, the reaper
 * lacks resources, or the child has ended and a debugger has yet to let go of it.
 */
static void check(struct fin_process *process)
{
	struct fin_loop *loop = process->handle.loop;
	struct fin_process_end end;

	if (try_wait(process->child.pidfd, &end)) {
		loop_close_fd(loop, process->child.pidfd);
		finish(process, &end);
	} else if (process->handle.closing && !reaper_adopt(process->child.pidfd)) {
		finish(process, &end);
	} else {
		alarm_start(loop, &process->retry, RETRY_NS);
	}
}

static void polled(struct task *task)
{
	struct fin_process *process = container_of(task, struct fin_process, poll.task);

	io_take(&process->poll);
	check(process);
}

static void retry(struct alarm *alarm)
{
	check(container_of(alarm, struct fin_process, retry));
}

static int send_signal(struct fin_process *process, int signo)
{
	return io_result_of(syscall(SYS_pidfd_send_signal, process->child.pidfd, signo, NULL, 0));
}

static void begin_running(struct fin_process *process)
{
	process->state = PROCESS_RUNNING;
	for (int signo = 1; signo < NSIG; signo++) {
		if (sigismember(&process->early_signals, signo) == 1)
			send_signal(process, signo);
	}
	if (process->handle.closing) {
		check(process);
		return;
	}
	process->poll =
		(struct io){ .kind = IO_POLL, .fd = process->child.pidfd, .events = POLLIN };
	task_init(&process->poll.task, polled);
	io_submit(&process->handle.loop->io, &process->poll);
	if (process->on_start)
		process->on_start(process->ctx, process->child.pid);
}

static ssize_t run_spawn(struct io *io)
{
	struct spawn_op *start = op_of(io);

	spawn(&start->process->child);
	return 0;
}

static void spawned(struct task *task)
{
	struct spawn_op *start = op_of(task);
	struct fin_process *process = start->process;
	/* The operation itself fails only if no worker can be created. */
	struct fin_process_end end = { .error = op_take_result(&start->op) ?: process->child.error,
				       .step = process->child.step ?: "clone",
				       .status = -1 };

	op_free(&start->op);
	plan_free(process->child.plan);
	if (end.error)
		finish(process, &end);
	else
		begin_running(process);
}

static void process_stop(struct handle *handle)
{
	io_cancel(&handle->loop->io, &container_of(handle, struct fin_process, handle)->poll);
}

static const struct handle_type process_type = { .name = "process", .stop = process_stop };

static int start_process(struct fin_process *process, const struct fin_process_opts *opts)
{
	struct fin_loop *loop = process->handle.loop;
	int err;
	struct spawn_op *start = op_new(loop, &spawn_type, spawned, &err);

	if (!start)
		return err;
	err = plan_new(loop, &process->child.plan, opts);
	if (err) {
		op_free(&start->op);
		return err;
	}
	handle_hold(&process->handle);
	handle_set_active(&process->handle, true);
	start->process = process;
	start->op.io.kind = IO_LONG_JOB;
	start->op.io.job = run_spawn;
	op_submit(&start->op);
	return 0;
}

int fin_process_spawn(struct fin_loop *loop, struct fin_process **result,
		      const struct fin_process_opts *user_opts, fin_process_cb cb, void *ctx)
{
	struct fin_process_opts opts;
	struct fin_process *process;
	int err = fin_opts_read(&opts, sizeof(opts), user_opts);

	process = err ? NULL : handle_new(loop, &process_type, sizeof(*process), &err);
	if (!process)
		return err;
	sigemptyset(&process->early_signals);
	alarm_init(&process->retry, retry);
	process->on_start = opts.on_start;
	process->cb = cb;
	process->ctx = ctx;
	err = start_process(process, &opts);
	if (err)
		handle_abandon(&process->handle);
	else
		*result = process;
	return err;
}

int fin_process_kill(struct fin_process *process, int signo)
{
	if (loop_is_forked(process->handle.loop))
		return -FIN_EFORKED;
	if (process->handle.closing)
		return -FIN_ECLOSED;
	if (signo < 0 || signo >= NSIG)
		return -EINVAL;
	if (process->state == PROCESS_STARTING)
		return signo ? io_result_of(sigaddset(&process->early_signals, signo)) : 0;
	return process->state == PROCESS_RUNNING ? send_signal(process, signo) : -ESRCH;
}
