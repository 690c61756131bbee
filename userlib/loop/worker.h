/* SPDX-License-Identifier: MIT */
/* What other threads share with a loop: its mailbox, and its crews of workers. */
#ifndef LOOP_WORKER_H
#define LOOP_WORKER_H

#include <pthread.h>

#include <finloop/loop.h>

#include "engine.h"

#define NR_CREWS (IO_CPU_CALL - IO_FILE_CALL + 1)

struct mailbox {
	/* Guards the next four, the crews, and the link and job of every io that a crew has. */
	pthread_mutex_t lock;
	struct list posts;
	struct list finished; /* ios that workers have run */
	bool rung;	      /* the bell has been, since the loop last emptied those */
	bool closed;	      /* to posts */

	struct io bell; /* a read of an eventfd, always in flight */
	uint64_t count;
	bool stopped;
};

/* Threads are started when a job would otherwise wait, and end with the loop. */
struct crew {
	struct fin_loop *loop;
	const char *name;
	pthread_cond_t has_job;
	struct list jobs;
	uint32_t nr_jobs; /* queued or running */
	uint32_t nr_threads;
	uint32_t max_threads;
	uint32_t nr_peer_waits; /* Jobs that do not count against max_threads. */
	pthread_t *threads;
	uint32_t nr_asleep;
	bool waking; /* one of those has been signalled */
	bool stopping;
};

/* mailbox.c */
int mailbox_open(struct fin_loop *loop);
void mailbox_collect(struct fin_loop *loop);
int mailbox_post(struct fin_loop *loop, struct task *task);
void mailbox_refuse_posts(struct fin_loop *loop);
void mailbox_stop(struct fin_loop *loop);
void mailbox_close(struct fin_loop *loop);

/* worker.c */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *arg), void *arg);
void workers_init(struct fin_loop *loop, const struct fin_loop_opts *opts);
void workers_stop(struct fin_loop *loop);
void worker_submit(struct fin_loop *loop, struct io *io);
void worker_note_peer_wait(void);
void worker_cancel(struct fin_loop *loop, struct io *io);

/* beneath.c */
int open_beneath_by_steps(int root, const char *path, int flags, mode_t mode);

/* syscall.c */
int io_run_blocking(struct io *io);

#endif
