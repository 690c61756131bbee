// SPDX-License-Identifier: MIT
/* The handle of a child: the waits for its start and for its end, and signals to it. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "loop/handle.h"
#include "process/spawn.h"
#include "process/status.h"
#include "util/options.h"

#define RETRY_NS       FIN_MS(20)
#define CLOSE_RETRY_NS FIN_MS(1)

/* In the first two, either the poll is in flight or the retry is set. */
enum process_state {
	PROCESS_STARTING, /* The loop goes on for this, even if the handle is unreferenced. */
	PROCESS_RUNNING,
	PROCESS_OVER, /* The child has ended, never started, or is left to its thread. */
};

/* Until its state is PROCESS_OVER, it holds its own handle and has a spawn. */
struct fin_process {
	struct handle handle;
	enum process_state state;
	struct spawn *spawn;
	uint8_t *early_signals; /* Those that it is to get once it has started, in order. */
	size_t nr_early_signals;
	struct io poll;
	struct alarm retry;
	fin_result_cb on_start;
	fin_process_cb cb;
	void *ctx;
};

static void polled(struct task *task);

static void poll_fd(struct fin_process *process, int fd)
{
	process->poll = (struct io){ .kind = IO_POLL, .fd = fd, .events = POLLIN };
	task_init(&process->poll.task, polled);
	io_submit(&process->handle.loop->io, &process->poll);
}

static void close_fd(struct fin_process *process, int *fd)
{
	if (*fd >= 0)
		loop_close_fd(process->handle.loop, *fd);
	*fd = -1;
}

static int send_signal(struct fin_process *process, int signo)
{
	int pidfd = process->spawn->child.pidfd;

	return io_result_of(syscall(SYS_pidfd_send_signal, pidfd, signo, NULL, 0));
}

static int add_early_signal(struct fin_process *process, int signo)
{
	uint8_t *signals = reallocarray(process->early_signals, process->nr_early_signals + 1, 1);

	if (!signals)
		return -ENOMEM;
	signals[process->nr_early_signals++] = signo;
	process->early_signals = signals;
	return 0;
}

static void set_state(struct fin_process *process, enum process_state state)
{
	if (process->state == PROCESS_STARTING) {
		for (size_t i = 0; i < process->nr_early_signals; i++)
			send_signal(process, process->early_signals[i]);
		free(process->early_signals);
		fin_loop_unref(process->handle.loop);
	}
	process->state = state;
}

static void release(struct fin_process *process)
{
	set_state(process, PROCESS_OVER);
	spawn_release(process->spawn);
	handle_set_active(&process->handle, false);
	handle_put(&process->handle);
}

static void report_end(struct fin_process *process, const struct fin_process_end *end)
{
	close_fd(process, &process->spawn->child.pidfd);
	release(process);
	if (!process->handle.closing && process->cb)
		process->cb(process->ctx, process, end);
}

static void report_start(struct fin_process *process)
{
	struct child *child = &process->spawn->child;

	close_fd(process, &child->event_fd);
	if (child->error) {
		report_end(process, &(struct fin_process_end){ .error = child->error,
							       .step = child->step,
							       .status = -1 });
		return;
	}
	if (process->handle.closing) {
		release(process);
		return;
	}
	set_state(process, PROCESS_RUNNING);
	poll_fd(process, child->pidfd);
	if (process->on_start)
		process->on_start(process->ctx, child->pid);
}

static bool stops_a_process(int signo)
{
	return signo == SIGSTOP || signo == SIGTSTP || signo == SIGTTIN || signo == SIGTTOU;
}

/*
 * A close need not wait for the exec. But the child must not keep the program's sockets open, nor
 * get a signal that would stop it while it is still in the program's memory.
 */
static bool can_leave_starting_child(const struct fin_process *process)
{
	bool stays_stopped = false;

	for (size_t i = 0; i < process->nr_early_signals; i++) {
		int signo = process->early_signals[i];

		if (stops_a_process(signo))
			stays_stopped = true;
		else if (signo == SIGCONT || signo == SIGKILL)
			stays_stopped = false;
	}
	return !stays_stopped &&
	       __atomic_load_n(&process->spawn->child.has_closed_fds, __ATOMIC_RELAXED);
}

/*
 * The poll has ended. Besides a close, there are three reasons to look again later: the poll failed,
 * a debugger has yet to let go of a child that has ended, or the kernel has yet to record its status.
 */
static void check(struct fin_process *process)
{
	bool is_starting = process->state == PROCESS_STARTING, is_closing = process->handle.closing;
	struct fin_process_end end;

	if (is_starting && spawn_is_over(process->spawn))
		report_start(process);
	else if (!is_starting && status_collect(process->spawn->child.pidfd, &end))
		report_end(process, &end);
	else if (is_closing && (!is_starting || can_leave_starting_child(process)))
		release(process);
	else
		alarm_start(process->handle.loop, &process->retry,
			    is_closing ? CLOSE_RETRY_NS : RETRY_NS);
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

static void process_stop(struct handle *handle)
{
	io_cancel(&handle->loop->io, &container_of(handle, struct fin_process, handle)->poll);
}

static const struct handle_type process_type = { .name = "process", .stop = process_stop };

int fin_process_spawn(struct fin_loop *loop, struct fin_process **result,
		      const struct fin_process_opts *user_opts, fin_process_cb cb, void *ctx)
{
	struct fin_process_opts opts;
	struct fin_process *process;
	int err = fin_opts_read(&opts, sizeof(opts), user_opts);

	process = err ? NULL : handle_new(loop, &process_type, sizeof(*process), &err);
	if (!process)
		return err;
	err = spawn_start(loop, &process->spawn, &opts);
	if (err) {
		handle_abandon(&process->handle);
		return err;
	}
	alarm_init(&process->retry, retry);
	process->on_start = opts.on_start;
	process->cb = cb;
	process->ctx = ctx;
	handle_hold(&process->handle);
	handle_set_active(&process->handle, true);
	fin_loop_ref(loop);
	poll_fd(process, process->spawn->child.event_fd);
	*result = process;
	return 0;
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
		return add_early_signal(process, signo);
	return process->state == PROCESS_RUNNING ? send_signal(process, signo) : -ESRCH;
}
