// SPDX-License-Identifier: MIT
/*
 * Between threads: the user's own work on a worker, posts to a loop, and groups, which have one loop
 * on each of several threads and start and stop them together.
 */
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>

#include <finloop/event.h>
#include <finloop/handle.h>
#include <finloop/thread.h>

#include "loop/op.h"
#include "loop/thread.h"
#include "util/options.h"
#include "util/thread.h"

#define MAX_MEMBERS 1024

struct work_op {
	struct op op;
	fin_work_fn fn;
	ssize_t result; /* It may not fit the io's. */
};

OP_FITS(struct work_op);

static const struct op_type work_type = { .name = "fin_work", .abort = op_cancel_io };

static ssize_t run_work(struct io *io)
{
	struct work_op *work = op_of(io);

	work->result = work->fn ? work->fn(work->op.ctx) : 0;
	return set_errno(work->result == -ECANCELED ? -ECANCELED : 0);
}

static void worked(struct task *task)
{
	struct work_op *work = op_of(task);

	op_finish(&work->op, op_take_result(&work->op) ?: work->result);
}

fin_op fin_work(struct fin_loop *loop, fin_work_fn fn, fin_result_cb cb, void *ctx)
{
	int err;
	struct work_op *work = op_new(loop, &work_type, worked, &err);

	if (!work)
		return err;
	work->fn = fn;
	work->op.cb = cb;
	work->op.ctx = ctx;
	work->op.io.kind = IO_CPU_JOB;
	work->op.io.job = run_work;
	op_submit(&work->op);
	return op_number(&work->op);
}

bool fin_work_is_cancelled(void)
{
	return job_is_cancelled();
}

int fin_loop_renew_workers(struct fin_loop *loop)
{
	int err = loop_check_thread(loop);

	return err ? err : workers_renew(&loop->io.workers);
}

struct post {
	struct task task;
	fin_cb cb;
	void *ctx;
};

/* From any thread. Returns 0, -FIN_ECLOSED or -FIN_EFORKED. */
int loop_post(struct fin_loop *loop, struct task *task)
{
	if (loop_is_forked(loop))
		return -FIN_EFORKED;
	return mailbox_post(&loop->io.workers.mailbox, task) ? 0 : -FIN_ECLOSED;
}

static void run_post(struct task *task)
{
	struct post post = *container_of(task, struct post, task);

	free(task);
	if (post.cb)
		post.cb(post.ctx);
}

int fin_post(struct fin_loop *loop, fin_cb cb, void *ctx)
{
	struct post *post = malloc(sizeof(*post));
	int err;

	if (!post)
		return -ENOMEM;
	*post = (struct post){ .task.run = run_post, .cb = cb, .ctx = ctx };
	err = loop_post(loop, &post->task);
	if (err)
		free(post);
	return err;
}

struct member {
	struct fin_group *group;
	struct fin_loop *loop;	     /* NULL before it runs, and once it is closing */
	const struct fin_loop *made; /* the same, but it stays while the loop closes */
	pthread_t thread;
	struct task stop;		     /* made in advance, so that stopping cannot fail */
	struct fin_signal *sigterm, *sigint; /* NULL without FIN_GROUP_STOP_ON_SIGNAL */
	int error;
};

struct fin_group {
	struct fin_group_opts opts;
	void *ctx;
	sem_t started;
	unsigned int nr_threads;
	/* It guards stopping and state, and each member's loop against other threads. */
	pthread_mutex_t lock;
	bool stopping;
	const struct group_state_type *state_type;
	void *state;
	struct member members[];
};

static unsigned int index_of(const struct member *member)
{
	return member - member->group->members;
}

static void stop_member(struct task *task)
{
	struct member *member = container_of(task, struct member, stop);
	struct fin_group *group = member->group;

	/* It has stopped by itself, and this runs as part of its shutdown. */
	if (!member->loop)
		return;
	fin_close(member->sigterm);
	fin_close(member->sigint);
	fin_loop_unref(member->loop);
	if (group->opts.stop)
		group->opts.stop(group->ctx, member->loop, index_of(member));
	else
		fin_loop_stop(member->loop);
}

static void publish(struct member *member, struct fin_loop *loop)
{
	pthread_mutex_lock(&member->group->lock);
	member->loop = loop;
	if (loop && member->group->stopping)
		loop_post(loop, &member->stop);
	pthread_mutex_unlock(&member->group->lock);
}

/* The member whose thread this is. */
static _Thread_local struct member *this_member;

/* The group that made @loop, or NULL. Only the loop's thread may ask. */
struct fin_group *loop_group(const struct fin_loop *loop, unsigned int *index)
{
	if (!this_member || this_member->made != loop)
		return NULL;
	*index = index_of(this_member);
	return this_member->group;
}

/* On a group's thread, its loop; or NULL once that is closing. */
struct fin_loop *group_running_loop(void)
{
	return this_member->loop;
}

/* The state, which the first call creates; or NULL if that fails. From any thread. */
void *group_state(struct fin_group *group, const struct group_state_type *type)
{
	void *state;

	pthread_mutex_lock(&group->lock);
	assert(!group->state_type || group->state_type == type);
	group->state_type = type;
	group->state = group->state ?: type->create(group);
	state = group->state;
	pthread_mutex_unlock(&group->lock);
	return state;
}

static void stop_on_signal(void *group, int signo)
{
	fin_group_stop(group);
}

/* Every loop watches for the signals, since any of them may end by itself before the others. */
static int watch_signals(struct member *member)
{
	struct fin_group *group = member->group;
	int err;

	if (!(group->opts.flags & FIN_GROUP_STOP_ON_SIGNAL))
		return 0;
	err = fin_signal_new(member->loop, &member->sigterm, SIGTERM, stop_on_signal, group);
	if (err)
		return err;
	return fin_signal_new(member->loop, &member->sigint, SIGINT, stop_on_signal, group);
}

static void *run_member(void *arg)
{
	struct member *member = arg;
	struct fin_group *group = member->group;
	struct fin_loop *loop = NULL;
	int err = fin_loop_new(&loop, group->opts.loop);

	if (!err) {
		this_member = member;
		member->made = loop;
		fin_loop_ref(loop);
		publish(member, loop);
		err = watch_signals(member);
	}
	if (!err)
		err = group->opts.start(group->ctx, loop, index_of(member));
	member->error = err;
	sem_post(&group->started);

	if (!err)
		err = fin_loop_run(loop, FIN_RUN_DEFAULT);
	publish(member, NULL);
	fin_loop_close(loop);
	this_member = NULL;
	return err < 0 ? (void *)(intptr_t)err : NULL; /* NOLINT(performance-no-int-to-ptr) */
}

static int start_member(struct fin_group *group)
{
	struct member *member = &group->members[group->nr_threads];
	int err;

	member->group = group;
	task_init(&member->stop, stop_member);
	err = thread_start(&member->thread, "finloop-loop", run_member, member);
	if (err)
		return err;
	group->nr_threads++;
	while (sem_wait(&group->started))
		continue;
	return member->error;
}

int fin_group_start(struct fin_group **result, const struct fin_group_opts *user_opts, void *ctx)
{
	struct fin_group_opts opts;
	struct fin_group *group;
	int err = fin_opts_read(&opts, sizeof(opts), user_opts);

	if (err)
		return err;
	if (!opts.start || opts.loops > MAX_MEMBERS ||
	    (opts.flags & ~(uint64_t)FIN_GROUP_STOP_ON_SIGNAL))
		return -EINVAL;
	opts.loops = opts.loops ?: thread_count_cpus();
	group = calloc(1, sizeof(*group) + opts.loops * sizeof(struct member));
	if (!group)
		return -ENOMEM;
	group->opts = opts;
	group->ctx = ctx;
	sem_init(&group->started, 0, 0);
	pthread_mutex_init(&group->lock, NULL);

	*result = group;
	while (!err && group->nr_threads < opts.loops)
		err = start_member(group);
	if (err) {
		fin_group_stop(group);
		fin_group_join(group);
		*result = NULL;
	}
	return err;
}

unsigned int fin_group_size(const struct fin_group *group)
{
	return group->opts.loops;
}

int fin_group_post(struct fin_group *group, unsigned int index, fin_cb cb, void *ctx)
{
	int err = -FIN_ECLOSED;

	if (index >= group->opts.loops)
		return -EINVAL;
	pthread_mutex_lock(&group->lock);
	if (group->members[index].loop)
		err = fin_post(group->members[index].loop, cb, ctx);
	pthread_mutex_unlock(&group->lock);
	return err;
}

void fin_group_stop(struct fin_group *group)
{
	pthread_mutex_lock(&group->lock);
	for (unsigned int i = 0; i < group->opts.loops && !group->stopping; i++) {
		if (group->members[i].loop)
			loop_post(group->members[i].loop, &group->members[i].stop);
	}
	group->stopping = true;
	pthread_mutex_unlock(&group->lock);
}

int fin_group_join(struct fin_group *group)
{
	int err = 0;

	for (unsigned int i = 0; i < group->nr_threads; i++) {
		void *result;

		pthread_join(group->members[i].thread, &result);
		err = err ?: (int)(intptr_t)result;
	}
	if (group->state)
		group->state_type->destroy(group->state);
	sem_destroy(&group->started);
	pthread_mutex_destroy(&group->lock);
	free(group);
	return err;
}
