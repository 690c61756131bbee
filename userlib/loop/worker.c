// SPDX-License-Identifier: MIT
/*
 * Threads for what no engine can do. File calls, name lookups and CPU work each have a crew, so
 * that none waits behind another. A worker writes only its io's result, link and job.
 */
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include <finloop/thread.h>

#include "loop/loop.h"

/* What a main thread usually has. */
#define MIN_STACK_SIZE ((size_t)8 << 20)

enum job_state {
	JOB_QUEUED,
	JOB_TAKEN,
	JOB_UNWANTED, /* taken, and then cancelled */
};

#define MAX_PEER_WAITS 1024

static _Thread_local const struct io *current_job;
static _Thread_local struct crew *current_crew;
static _Thread_local bool waits_for_peer;

static struct crew *crew_for(struct fin_loop *loop, const struct io *io)
{
	return &loop->crews[io->kind > IO_FILE_CALL ? io->kind - IO_FILE_CALL : 0];
}

bool fin_work_is_cancelled(void)
{
	return current_job && __atomic_load_n(&current_job->job, __ATOMIC_RELAXED) == JOB_UNWANTED;
}

/* One at a time, each waking the next if jobs are left: quick ones are often gone by then. */
static void unlock_and_wake(struct crew *crew)
{
	bool wakes = crew->nr_asleep && !crew->waking && !list_empty(&crew->jobs);

	crew->waking |= wakes;
	pthread_mutex_unlock(&crew->loop->mailbox.lock);
	if (wakes)
		pthread_cond_signal(&crew->has_job);
}

static void *work(void *arg)
{
	struct crew *crew = arg;
	struct mailbox *mailbox = &crew->loop->mailbox;

	current_crew = crew;
	pthread_mutex_lock(&mailbox->lock);
	while (!crew->stopping) {
		struct io *io;

		if (list_empty(&crew->jobs)) {
			crew->nr_asleep++;
			pthread_cond_wait(&crew->has_job, &mailbox->lock);
			crew->nr_asleep--;
			crew->waking = false;
			continue;
		}
		io = container_of(list_pop(&crew->jobs), struct io, task.link);
		io->job = JOB_TAKEN;
		unlock_and_wake(crew);

		current_job = io;
		io->result = io_run_blocking(io);

		pthread_mutex_lock(&mailbox->lock);
		crew->nr_jobs--;
		crew->nr_peer_waits -= waits_for_peer;
		waits_for_peer = false;
		list_append(&mailbox->finished, &io->task.link);
		/*
		 * The loop joins us before it closes the bell, so we need not ring under the lock.
		 */
		if (!mailbox->rung) {
			mailbox->rung = true;
			pthread_mutex_unlock(&mailbox->lock);
			eventfd_write(mailbox->bell.fd, 1);
			pthread_mutex_lock(&mailbox->lock);
		}
	}
	pthread_mutex_unlock(&mailbox->lock);
	return NULL;
}

/* The default stack follows RLIMIT_STACK, which may be too small to use or too large to map. */
static int create_thread(pthread_t *thread, void *(*run)(void *arg), void *arg)
{
	pthread_attr_t attr;
	size_t size;
	int err;

	pthread_attr_init(&attr);
	pthread_attr_getstacksize(&attr, &size);
	err = size > MIN_STACK_SIZE ? pthread_create(thread, &attr, run, arg) : EAGAIN;
	if (err) {
		pthread_attr_setstacksize(&attr, MIN_STACK_SIZE);
		err = pthread_create(thread, &attr, run, arg);
	}
	pthread_attr_destroy(&attr);
	return err;
}

/* Signals are for the program's own threads, but for those that concern the thread itself. */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *arg), void *arg)
{
	static const int own[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGPROF };
	sigset_t all, before;
	int err;

	sigfillset(&all);
	for (size_t i = 0; i < ARRAY_SIZE(own); i++)
		sigdelset(&all, own[i]);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	err = create_thread(thread, run, arg);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (!err)
		pthread_setname_np(*thread, name);
	return -err;
}

/* Start a thread if there are more than @nr_jobs jobs for those that there are, and room for it. */
static int hire_for(struct crew *crew, uint32_t nr_jobs)
{
	pthread_t *threads;
	int err;

	if (nr_jobs <= crew->nr_threads ||
	    crew->nr_threads >= crew->max_threads + min_size(crew->nr_peer_waits, MAX_PEER_WAITS))
		return 0;
	threads = reallocarray(crew->threads, crew->nr_threads + 1, sizeof(*threads));
	if (!threads)
		return -ENOMEM;
	crew->threads = threads;
	err = thread_start(&threads[crew->nr_threads], crew->name, work, crew);
	crew->nr_threads += !err;
	return err;
}

/* The calling worker's job waits for a peer, perhaps for ever, so it leaves room for another thread. */
void worker_note_peer_wait(void)
{
	if (waits_for_peer)
		return;
	waits_for_peer = true;
	pthread_mutex_lock(&current_crew->loop->mailbox.lock);
	current_crew->nr_peer_waits++;
	hire_for(current_crew, current_crew->nr_jobs);
	pthread_mutex_unlock(&current_crew->loop->mailbox.lock);
}

void worker_submit(struct fin_loop *loop, struct io *io)
{
	struct crew *crew = crew_for(loop, io);
	bool has_thread;
	int err;

	io->state = IO_WORKING;
	io->cancelled = false;
	io->job = JOB_QUEUED;

	pthread_mutex_lock(&loop->mailbox.lock);
	err = hire_for(crew, crew->nr_jobs + 1);
	has_thread = crew->nr_threads;
	if (has_thread) {
		crew->nr_jobs++;
		list_append(&crew->jobs, &io->task.link);
	}
	unlock_and_wake(crew);

	/* A close must not fail for want of a thread: the descriptor would be lost. */
	if (!has_thread)
		io_complete_now(loop, io, io->kind == IO_CLOSE ? io_run_blocking(io) : err);
}

void worker_cancel(struct fin_loop *loop, struct io *io)
{
	io->cancelled = true;
	pthread_mutex_lock(&loop->mailbox.lock);
	if (io->job == JOB_QUEUED) {
		crew_for(loop, io)->nr_jobs--;
		io_complete_now(loop, io, -ECANCELED);
	} else {
		__atomic_store_n(&io->job, JOB_UNWANTED, __ATOMIC_RELAXED);
	}
	pthread_mutex_unlock(&loop->mailbox.lock);
}

static void crew_init(struct fin_loop *loop, enum io_kind kind, const char *name, uint32_t max)
{
	struct crew *crew = &loop->crews[kind - IO_FILE_CALL];

	*crew = (struct crew){ .loop = loop, .name = name, .max_threads = max };
	pthread_cond_init(&crew->has_job, NULL);
	list_init(&crew->jobs);
}

void workers_init(struct fin_loop *loop, const struct fin_loop_opts *opts)
{
	crew_init(loop, IO_FILE_CALL, "finloop-file", opts->file_workers);
	crew_init(loop, IO_RESOLVER_CALL, "finloop-resolve", opts->resolver_workers);
	crew_init(loop, IO_CPU_CALL, "finloop-cpu", opts->cpu_workers);
}

/* No job may be left. */
void workers_stop(struct fin_loop *loop)
{
	for (struct crew *crew = loop->crews; crew < loop->crews + NR_CREWS; crew++) {
		pthread_mutex_lock(&loop->mailbox.lock);
		crew->stopping = true;
		pthread_cond_broadcast(&crew->has_job);
		pthread_mutex_unlock(&loop->mailbox.lock);
		while (crew->nr_threads)
			pthread_join(crew->threads[--crew->nr_threads], NULL);
		free(crew->threads);
		crew->threads = NULL;
	}
}
