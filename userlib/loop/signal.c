// SPDX-License-Identifier: MIT
/*
 * Signals. A signalfd works only if every thread blocks the signal, which a library cannot see to.
 * So a handler, on whichever thread, writes to an eventfd of each handle that wants the signal.
 * A handler in turn never runs if every thread does block the signal, as after an exec with it
 * blocked. So a handle whose creator blocks it has a signalfd as well, and no mask is changed.
 */
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <finloop/event.h>

#include "loop/handle.h"

struct fin_signal {
	struct handle handle;
	struct fin_signal *_Atomic next;
	int signo;
	fin_signal_cb cb;
	void *ctx;
	struct io read;
	uint64_t count;
	struct io blocked; /* a poll of the signalfd; its fd is -1 if there is none */
};

/* Guards changes to the next two. The handler takes no lock: it is counted instead. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct fin_signal *_Atomic handles[NSIG];
static struct sigaction displaced[NSIG];
static atomic_int handlers_running;

static void handler(int signo)
{
	int saved_errno = errno;

	handlers_running++;
	for (struct fin_signal *signal = handles[signo]; signal; signal = signal->next)
		eventfd_write(signal->read.fd, 1);
	handlers_running--;
	errno = saved_errno;
}

static void take_lock(void)
{
	pthread_mutex_lock(&lock);
}

static void drop_lock(void)
{
	pthread_mutex_unlock(&lock);
}

/* The eventfds are shared with the parent, which must not get the child's signals. */
static void forget_parents_handles(void)
{
	for (int signo = 1; signo < NSIG; signo++) {
		if (handles[signo])
			sigaction(signo, &displaced[signo], NULL);
		handles[signo] = NULL;
	}
	handlers_running = 0;
	drop_lock();
}

static __attribute__((constructor)) void prepare_for_forks(void)
{
	pthread_atfork(take_lock, drop_lock, forget_parents_handles);
}

static int subscribe(struct fin_signal *signal)
{
	const struct sigaction action = { .sa_handler = handler, .sa_flags = SA_RESTART };
	int signo = signal->signo, err = 0;

	take_lock();
	signal->next = handles[signo];
	handles[signo] = signal;
	if (!signal->next && sigaction(signo, &action, &displaced[signo])) {
		err = -errno;
		handles[signo] = NULL;
	}
	drop_lock();
	return err;
}

static void unsubscribe(struct fin_signal *signal)
{
	struct fin_signal *_Atomic *link = &handles[signal->signo];

	take_lock();
	if (*link == signal && !signal->next)
		sigaction(signal->signo, &displaced[signal->signo], NULL);
	while (*link != signal)
		link = &(*link)->next;
	*link = signal->next;
	drop_lock();
	/* A handler on another thread may still be looking at it. */
	while (handlers_running)
		sched_yield();
}

static void signalled(struct task *task)
{
	struct fin_signal *signal = container_of(task, struct fin_signal, read.task);
	int result = handle_take(&signal->handle, &signal->read);

	if (signal->handle.closing)
		return;
	handle_submit(&signal->handle, &signal->read);
	if (result > 0 && signal->cb)
		signal->cb(signal->ctx, signal->signo);
}

/* A read of a signalfd looks at the reader's own signals, so it is not left to a kernel worker. */
static void signalled_while_blocked(struct task *task)
{
	struct fin_signal *signal = container_of(task, struct fin_signal, blocked.task);
	struct signalfd_siginfo info;

	handle_take(&signal->handle, &signal->blocked);
	if (signal->handle.closing)
		return;
	if (read(signal->blocked.fd, &info, sizeof(info)) > 0)
		handler(signal->signo);
	handle_submit(&signal->handle, &signal->blocked);
}

static int open_fds(struct fin_signal *signal)
{
	int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	sigset_t set;

	io_init_reader(&signal->read, fd, &signal->count, sizeof(signal->count), signalled);
	signal->blocked = (struct io){ .kind = IO_POLL, .fd = -1, .events = POLLIN };
	task_init(&signal->blocked.task, signalled_while_blocked);
	if (fd < 0)
		return -errno;

	pthread_sigmask(SIG_BLOCK, NULL, &set);
	if (sigismember(&set, signal->signo) != 1)
		return 0;
	sigemptyset(&set);
	sigaddset(&set, signal->signo);
	signal->blocked.fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
	return signal->blocked.fd < 0 ? -errno : 0;
}

static void close_fds(struct fin_signal *signal)
{
	if (signal->read.fd >= 0)
		loop_close_fd(signal->handle.loop, signal->read.fd);
	if (signal->blocked.fd >= 0)
		loop_close_fd(signal->handle.loop, signal->blocked.fd);
}

static void signal_stop(struct handle *handle)
{
	struct fin_signal *signal = container_of(handle, struct fin_signal, handle);

	unsubscribe(signal);
	io_cancel(&handle->loop->io, &signal->read);
	io_cancel(&handle->loop->io, &signal->blocked);
}

static void signal_release(struct handle *handle)
{
	close_fds(container_of(handle, struct fin_signal, handle));
}

static const struct handle_type signal_type = {
	.name = "signal",
	.stop = signal_stop,
	.release = signal_release,
};

int fin_signal_new(struct fin_loop *loop, struct fin_signal **result, int signo, fin_signal_cb cb,
		   void *ctx)
{
	struct fin_signal *signal;
	int err;

	if (signo <= 0 || signo >= NSIG)
		return -EINVAL;
	signal = handle_new(loop, &signal_type, sizeof(*signal), &err);
	if (!signal)
		return err;
	signal->signo = signo;
	signal->cb = cb;
	signal->ctx = ctx;
	err = open_fds(signal) ?: subscribe(signal);
	if (err) {
		close_fds(signal);
		handle_abandon(&signal->handle);
		return err;
	}
	handle_set_active(&signal->handle, true);
	handle_submit(&signal->handle, &signal->read);
	if (signal->blocked.fd >= 0)
		handle_submit(&signal->handle, &signal->blocked);
	*result = signal;
	return 0;
}
