/* SPDX-License-Identifier: MIT */
/*
 * Workers that make blocking calls. One is started for each job, up to a limit, but one is woken only
 * if a job would otherwise wait for longer than that takes.
 *
 * So a single worker runs through a queue of quick jobs, and wakes the loop once, near the end. In
 * case one of them proves slow, a second worker sleeps with a timeout meanwhile. That is the watchdog.
 * It passes on the results that are waiting, and takes over the queue.
 */
#ifndef IO_THREAD_POOL_H
#define IO_THREAD_POOL_H

#include "io/mailbox.h"
#include "util/spin.h"

/* An io's job_state. */
enum job_state {
	JOB_HELD,
	JOB_QUEUED,
	JOB_TAKEN,
	JOB_REFUSED,   /* There was no worker, and none could be started. */
	JOB_CANCELLED, /* A worker had taken it when the cancel came. */
};

struct thread_pool {
	const char *name;	 /* Its threads have this name. */
	struct mailbox *mailbox; /* Finished jobs go there. */
	uint32_t max_threads;

	/* Guards all members below, the workers' links, and the link and job_state of each io here. */
	pthread_mutex_t lock;
	struct list queue;
	/* These two are also read without the lock, as hints that order nothing. */
	_Atomic uint32_t nr_queued;
	_Atomic uint32_t nr_running; /* Jobs that workers have taken, retired workers too. */
	uint32_t nr_searching;	     /* Workers that are awake, and about to look at the queue. */
	struct list finished;	     /* Ios that the loop has yet to get, newest first. */
	uint32_t nr_finished;
	uint32_t job_ns;	   /* How long a job has lately taken, on average. */
	uint64_t taken_ns;	   /* When the last job was taken. */
	struct worker *last_taker; /* Who runs that job, unless it has ended or is IO_SLOW. */
	struct worker *watchdog;
	struct spin spin;    /* It belongs to the one worker that is searching. */
	bool needs_watchdog; /* A wake-up has been left to the watchdog since it last looked. */

	struct list held; /* IO_SLOW jobs that may not join the queue yet, oldest first. */
	uint32_t nr_slow; /* IO_SLOW jobs that are queued or running, and not waiting for a peer. */
	uint32_t nr_peer_waits; /* Running jobs that do not count against max_threads. */
	struct list workers;	/* Those that take jobs. */
	struct list retired; /* Those that end after their present job, and are yet to be joined. */
	struct list sleepers; /* The last to fall asleep is first, and the watchdog is last. */
	uint32_t nr_threads;  /* The length of workers. */
	uint32_t nr_cpus;     /* How many they may run on. */
};

/* What came of thread_pool_submit(). */
struct hand_off {
	bool has_new_workers;
	uint64_t due_ns; /* Until when it is worth polling for the results, or 0. */
};

void thread_pool_init(struct thread_pool *pool, const char *name, uint32_t max_threads,
		      struct mailbox *mailbox);
int thread_pool_submit(struct thread_pool *pool, struct list *ios, struct hand_off *hand_off);
bool thread_pool_cancel(struct thread_pool *pool, struct io *io);
bool thread_pool_abandon(struct thread_pool *pool, struct io *io);
int thread_pool_renew(struct thread_pool *pool);
void thread_pool_stop(struct thread_pool *pool);

/* For a job, on its worker. */
bool job_is_cancelled(void);
void job_note_peer_wait(void);
bool job_begin_abandonable(void);
bool job_end_abandonable(void);

#endif
