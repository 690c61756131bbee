/* SPDX-License-Identifier: MIT */
/* A thread that runs one log's calls, one at a time. */
#ifndef LOG_THREAD_H
#define LOG_THREAD_H

#include <semaphore.h>

#include "loop/loop.h"

struct log_thread {
	pthread_t id;
	sem_t has_job;
	int (*job)(struct io *io); /* NULL tells the thread to exit. */
	struct io *io;
	int result;
	bool done; /* Atomic. The thread sets it after the result, and the loop reads it before. */
	bool started;
	int event_fd;
	uint64_t event_count;
};

int log_thread_start(struct log_thread *thread);
void log_thread_run(struct log_thread *thread, struct io *io, int (*job)(struct io *io),
		    void (*done)(struct task *task));
bool log_thread_result(struct log_thread *thread, int *result);
void log_thread_stop(struct log_thread *thread, struct fin_loop *loop);

#endif
