/* SPDX-License-Identifier: MIT */
/* A loop's side of the hand-off: its thread pools, the rights of their threads, and the way back. */
#ifndef IO_WORKERS_H
#define IO_WORKERS_H

#include "io/confinement.h"
#include "io/thread_pool.h"

struct workers {
	size_t nr_jobs[NR_IO_POOLS];	/* Those that have been added, and have not come back. */
	bool lacks_thread;		/* The last hand-off failed. */
	struct spin spin;		/* The loop's, for their results. */
	struct confinement confinement; /* That of the thread which started the present workers. */
	bool has_fixed_rights;		/* They do not follow the caller's confinement. */
	bool owes_renewal;	     /* The last one failed, so even fixed rights are in doubt. */
	bool is_confinement_checked; /* No io has been submitted since it was last compared. */

	/* The workers use these too. */
	struct mailbox mailbox;
	struct thread_pool pools[NR_IO_POOLS];
};

int workers_init(struct workers *workers, const uint32_t max_threads[NR_IO_POOLS]);
int workers_follow_confinement(struct workers *workers);
int workers_renew(struct workers *workers);
void workers_add(struct workers *workers, struct list *jobs, struct io *io);
void workers_hand_over(struct workers *workers, struct list *jobs);
bool workers_take_back(struct workers *workers, struct io *io,
		       bool (*take)(struct thread_pool *pool, struct io *io));
void workers_collect(struct workers *workers, struct list *posts, struct list *ios);
void workers_stop(struct workers *workers);

/* When many of a pool's workers are running at once, their jobs are slow, and hold up quick ones. */
static inline bool workers_keep_up(const struct workers *workers, enum io_pool pool)
{
	return !workers->lacks_thread &&
	       workers->pools[pool].nr_running <= workers->pools[pool].max_threads / 4;
}

#endif
