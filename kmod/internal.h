/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Lock order: finwatch.mutex, the socket lock, the socket's wait queue lock, finwatch.event_lock.
 * mmap() takes none of them, because a page fault can happen under a socket lock.
 */
#ifndef FINWATCH_INTERNAL_H
#define FINWATCH_INTERNAL_H

#include <linux/mutex.h>
#include <linux/uidgid.h>
#include <linux/wait.h>
#include <linux/workqueue.h>
#include <linux/xarray.h>

#include "uapi/finwatch.h"

/* One open of the device. */
struct finwatch {
	struct mm_struct *mm;
	kuid_t user;

	/* Both are set once, the table last. User space can write to the table at any time. */
	u32 slots;
	atomic_t *table;

	/* Guards set-up, watches, nr_watches, generation and nr_swept. */
	struct mutex mutex;
	struct xarray watches; /* Indexed by slot. */
	u32 nr_watches;
	u32 generation;
	u64 nr_swept;
	struct delayed_work sweep;

	/* Guards ready, nr_fins, nr_errors and nr_reaped, and each watch's ready and event. */
	spinlock_t event_lock;
	struct list_head ready;
	u64 nr_fins;
	u64 nr_errors;
	u64 nr_reaped;
	wait_queue_head_t readers;
};

/* watch.c */
void finwatch_init(struct finwatch *fw);
void finwatch_clear(struct finwatch *fw);
int finwatch_add(struct finwatch *fw, struct finwatch_add *arg);
int finwatch_remove(struct finwatch *fw, u32 slot, u32 generation);
bool finwatch_next_event(struct finwatch *fw, struct finwatch_event *event);

/* quota.c */
int finwatch_charge(kuid_t user, u32 slots);
void finwatch_uncharge(kuid_t user, u32 slots);

#endif
