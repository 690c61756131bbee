// SPDX-License-Identifier: MIT
#include "io/workers.h"

int workers_init(struct workers *workers, const uint32_t max_threads[NR_IO_POOLS])
{
	static const char *const names[NR_IO_POOLS] = {
		[IO_POOL_FILE] = "finloop-file",
		[IO_POOL_RESOLVER] = "finloop-resolve",
		[IO_POOL_CPU] = "finloop-cpu",
	};

	workers->confinement = confinement_of_caller();
	for (int pool = 0; pool < NR_IO_POOLS; pool++)
		thread_pool_init(&workers->pools[pool], names[pool], max_threads[pool],
				 &workers->mailbox);
	return mailbox_init(&workers->mailbox);
}

/* After a failure the workers' rights count as unknown, so the next call that needs them tries again. */
static int renew_pools(struct workers *workers)
{
	workers->confinement = CONFINEMENT_UNKNOWN;
	workers->is_confinement_checked = false;
	workers->owes_renewal = true;
	for (int pool = 0; pool < NR_IO_POOLS; pool++) {
		int err = thread_pool_renew(&workers->pools[pool]);

		if (err)
			return err;
	}
	workers->confinement = confinement_of_caller();
	workers->owes_renewal = false;
	return 0;
}

int workers_renew(struct workers *workers)
{
	kernel_workers_outdate();
	return renew_pools(workers);
}

/* No worker may do what its caller no longer can. The calls of one round share a check. */
int workers_follow_confinement(struct workers *workers)
{
	struct confinement now;
	int err = 0;

	if ((workers->has_fixed_rights && !workers->owes_renewal) ||
	    workers->is_confinement_checked)
		return 0;
	now = confinement_since(&workers->confinement);
	if (!confinement_equal(&now, &workers->confinement))
		err = renew_pools(workers);
	workers->is_confinement_checked = !err;
	return err;
}

/* A call that needs no check may have started the worker, with rights that the others lack. */
static void note_new_worker(struct workers *workers)
{
	struct confinement now = confinement_of_caller();

	if (!confinement_equal(&now, &workers->confinement))
		workers->confinement = CONFINEMENT_UNKNOWN;
}

/* Add @io to a list for workers_hand_over(). All on it must be for one pool. */
void workers_add(struct workers *workers, struct list *jobs, struct io *io)
{
	workers->nr_jobs[io_pool_of(io)]++;
	io->state = IO_ON_WORKER;
	list_append(jobs, &io->task.link);
}

/* If there can be no worker, the ios come back as if one had given them that error. */
static void fail_jobs(struct workers *workers, struct list *jobs, int err)
{
	struct list failed;

	list_init(&failed);
	while (!list_empty(jobs)) {
		struct io *io = to_io(list_pop(jobs));

		io->result = io_has(io, IO_MUST_RUN) ? io_call_blocking(io) : err;
		io->job_state = JOB_REFUSED;
		list_prepend(&failed, &io->task.link);
	}
	mailbox_return_ios(&workers->mailbox, &failed);
	mailbox_wake(&workers->mailbox);
}

void workers_hand_over(struct workers *workers, struct list *jobs)
{
	struct hand_off hand_off;
	enum io_pool pool;
	int err;

	if (list_empty(jobs))
		return;
	pool = io_pool_of(to_io(jobs->next));
	err = thread_pool_submit(&workers->pools[pool], jobs, &hand_off);
	workers->lacks_thread = err;
	if (err) {
		fail_jobs(workers, jobs, err);
		return;
	}
	if (hand_off.has_new_workers)
		note_new_worker(workers);
	if (!hand_off.due_ns || !spin_is_allowed(&workers->spin))
		return;
	spin_until(&workers->spin, hand_off.due_ns);
	/* An embedded loop may be in its host, which the caller tells to run it again. */
	mailbox_end_sleep(&workers->mailbox);
}

/* @take is thread_pool_cancel() or thread_pool_abandon(), and this returns what that does. */
bool workers_take_back(struct workers *workers, struct io *io,
		       bool (*take)(struct thread_pool *pool, struct io *io))
{
	if (io->state != IO_ON_WORKER || !take(&workers->pools[io_pool_of(io)], io))
		return false;
	workers->nr_jobs[io_pool_of(io)]--;
	return true;
}

/* As mailbox_collect(). */
void workers_collect(struct workers *workers, struct list *posts, struct list *ios)
{
	size_t nr_left = 0;
	struct list *pos;

	mailbox_collect(&workers->mailbox, posts, ios);
	list_for_each(pos, ios)
		workers->nr_jobs[io_pool_of(to_io(pos))]--;
	for (int pool = 0; pool < NR_IO_POOLS; pool++)
		nr_left += workers->nr_jobs[pool];
	spin_succeeded(&workers->spin, nr_left);
}

/* No job may be left. */
void workers_stop(struct workers *workers)
{
	for (int pool = 0; pool < NR_IO_POOLS; pool++)
		thread_pool_stop(&workers->pools[pool]);
}
