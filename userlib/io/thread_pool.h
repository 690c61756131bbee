/* SPDX-License-Identifier: MIT */
/* Workers that make blocking calls. One is started when a job would otherwise have to wait. */
#ifndef IO_THREAD_POOL_H
#define IO_THREAD_POOL_H

#include "io/mailbox.h"

struct thread_pool {
	const char *name;	 /* Its threads have this name. */
	struct mailbox *mailbox; /* Finished jobs go there. */
	uint32_t max_threads;
	_Atomic uint32_t nr_jobs; /* Those that are queued or running. */

	/* Guards all members below, and the link and job_state of each io on these lists. */
	pthread_mutex_t lock;
	pthread_cond_t has_job;
	struct list queue;
	struct list held; /* IO_SLOW jobs that may not join the queue yet, oldest first. */
	uint32_t nr_slow; /* IO_SLOW jobs that are queued or running, and not waiting for a peer. */
	uint32_t nr_peer_waits; /* Running jobs that do not count against max_threads. */
	uint32_t nr_running;	/* Jobs that workers have taken, retired workers too. */
	struct list workers;	/* Those that take jobs. */
	struct list retired; /* Those that end after their present job, and are yet to be joined. */
	uint32_t nr_threads; /* The length of workers. */
	uint32_t nr_sleeping;
	bool is_waking; /* True while a sleeping worker has been signalled and has yet to run. */
};

void thread_pool_init(struct thread_pool *pool, const char *name, uint32_t max_threads,
		      struct mailbox *mailbox);
int thread_pool_submit(struct thread_pool *pool, struct io *io);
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
