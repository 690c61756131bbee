// SPDX-License-Identifier: MIT
/*
 * The client of finwatch. Where the module is absent, a poll replaces its table and an epoll set its
 * events. This file needs only libc.
 */
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include <finloop/watch.h>

#include "finwatch.h"

/* The public header repeats the ABI, so that programs need not have the module's. */
static_assert(FIN_WATCH_FIN == FINWATCH_FIN && FIN_WATCH_ERROR == FINWATCH_ERROR &&
		      FIN_WATCH_DATA == FINWATCH_DATA && FIN_WATCH_REAPED == FINWATCH_REAPED &&
		      FIN_WATCH_REAP == FINWATCH_ADD_REAP,
	      "flags differ from the module's");
static_assert(sizeof(struct fin_watch_event) == sizeof(struct finwatch_event),
	      "events differ from the module's");

#define MAX_EVENTS_PER_READ 64

struct epoll_slot {
	uint64_t cookie;
	uint32_t generation; /* It is 0 while the slot is free. */
	uint32_t next_free;
};

/* What a set has in place of the module's table. */
struct epoll_slots {
	pthread_mutex_t lock; /* Guards all other members. */
	uint32_t last_generation;
	uint32_t nr_touched; /* The slots from this one on have never been used. */
	uint32_t first_free; /* It equals nr_touched if none of the others is free. */
	struct epoll_slot slots[];
};

struct fin_watchset {
	int fd;
	int module_error;
	struct epoll_slots *epoll; /* It is NULL with the module. Otherwise fd is an epoll set. */
	uint32_t *table;
	size_t table_size;
	pid_t pid;
	uint32_t slots;
	struct {
		uint32_t generation;
		bool used;
	} watches[]; /* Only the thread that owns a slot writes its watch. */
};

static int map_table(struct fin_watchset *set, uint32_t slots)
{
	struct finwatch_setup setup = { .version = FINWATCH_ABI_VERSION, .slots = slots };

	if (ioctl(set->fd, FINWATCH_SETUP, &setup))
		return -errno;
	set->table_size = slots * sizeof(*set->table);
	set->table = mmap(NULL, set->table_size, PROT_READ | PROT_WRITE, MAP_SHARED, set->fd, 0);
	return set->table == MAP_FAILED ? -errno : 0;
}

int fin_watchset_open(struct fin_watchset **result, uint32_t slots)
{
	int fd = open(FINWATCH_DEVICE, O_RDWR | O_CLOEXEC | O_NONBLOCK);
	struct fin_watchset *set;
	int err = -ENOMEM;

	*result = NULL;
	if (fd < 0)
		return errno == ENOENT ? -FIN_ENOMODULE : -errno;
	set = calloc(1, sizeof(*set) +
				(slots > FINWATCH_MAX_SLOTS ? 0 : slots) * sizeof(set->watches[0]));
	if (set) {
		set->fd = fd;
		set->pid = getpid();
		set->slots = slots;
		err = map_table(set, slots);
	}
	if (err) {
		close(fd);
		free(set);
		return err;
	}
	*result = set;
	return 0;
}

static int open_epoll(struct fin_watchset **result, uint32_t slots, int module_error)
{
	struct fin_watchset *set = calloc(1, sizeof(*set));
	struct epoll_slots *epoll = calloc(1, sizeof(*epoll) + slots * sizeof(epoll->slots[0]));
	int fd = set && epoll ? epoll_create1(EPOLL_CLOEXEC) : -1;

	if (fd < 0) {
		int err = set && epoll ? -errno : -ENOMEM;

		free(epoll);
		free(set);
		return err;
	}
	pthread_mutex_init(&epoll->lock, NULL);
	set->fd = fd;
	set->module_error = module_error;
	set->epoll = epoll;
	set->slots = slots;
	*result = set;
	return 0;
}

int fin_watchset_new(struct fin_watchset **result, uint32_t slots, uint32_t flags)
{
	int err;

	*result = NULL;
	if (!slots || slots > FINWATCH_MAX_SLOTS || (flags & ~FIN_WATCHSET_EPOLL))
		return -EINVAL;
	err = flags & FIN_WATCHSET_EPOLL ? -FIN_ENOMODULE : fin_watchset_open(result, slots);
	return err ? open_epoll(result, slots, err) : 0;
}

int fin_watchset_module_error(const struct fin_watchset *set)
{
	return set ? set->module_error : -FIN_ENOMODULE;
}

static void remove_slot(struct fin_watchset *set, uint32_t slot, uint32_t generation)
{
	__atomic_store_n(&set->watches[slot].used, false, __ATOMIC_RELAXED);
	ioctl(set->fd, FINWATCH_REMOVE, &(struct finwatch_remove){ slot, generation });
}

void fin_watchset_close(struct fin_watchset *set)
{
	if (!set)
		return;
	/* A child of fork() does not have the table, and may have something else there. */
	if (!set->epoll && set->pid == getpid()) {
		/*
		 * Closing the device would not end the watches while a child of fork() still has
		 * the descriptor.
		 */
		for (uint32_t slot = 0; slot < set->slots; slot++) {
			if (set->watches[slot].used)
				remove_slot(set, slot, set->watches[slot].generation);
		}
		munmap(set->table, set->table_size);
	}
	close(set->fd);
	free(set->epoll);
	free(set);
}

int fin_watchset_fd(const struct fin_watchset *set)
{
	return set ? set->fd : -1;
}

/* A slot is taken only once its socket is in the set. An event waits for the lock until then. */
static int add_to_epoll(struct fin_watchset *set, struct fin_watch *watch, uint64_t cookie)
{
	struct epoll_slots *epoll = set->epoll;
	struct epoll_event event = { .events = EPOLLRDHUP | EPOLLONESHOT };
	uint32_t slot, generation;
	int err = -ENOSPC;

	pthread_mutex_lock(&epoll->lock);
	slot = epoll->first_free;
	generation = epoll->last_generation + 1 ?: 1;
	event.data.u64 = (uint64_t)generation << 32 | slot;
	if (slot < set->slots)
		err = epoll_ctl(set->fd, EPOLL_CTL_ADD, watch->fd, &event) ? -errno : 0;
	if (!err) {
		epoll->first_free = slot == epoll->nr_touched ? ++epoll->nr_touched :
								epoll->slots[slot].next_free;
		epoll->slots[slot] = (struct epoll_slot){ cookie, generation, 0 };
		epoll->last_generation = generation;
		watch->slot = slot;
		watch->generation = generation;
	}
	pthread_mutex_unlock(&epoll->lock);
	return err;
}

static void remove_from_epoll(struct fin_watchset *set, struct fin_watch *watch)
{
	struct epoll_slots *epoll = set->epoll;

	pthread_mutex_lock(&epoll->lock);
	if (watch->generation && epoll->slots[watch->slot].generation == watch->generation) {
		epoll_ctl(set->fd, EPOLL_CTL_DEL, watch->fd, NULL);
		epoll->slots[watch->slot] = (struct epoll_slot){ .next_free = epoll->first_free };
		epoll->first_free = watch->slot;
	}
	pthread_mutex_unlock(&epoll->lock);
}

/* The socket's error is not fetched, since that would take it from the socket's user. */
static int read_epoll(struct fin_watchset *set, struct fin_watch_event *events, int max)
{
	struct epoll_event ready[MAX_EVENTS_PER_READ];
	int nr_ready = epoll_wait(set->fd, ready, max, 0), count = 0;
	struct timespec now;

	if (nr_ready < 0)
		return -errno;
	clock_gettime(CLOCK_MONOTONIC, &now);
	pthread_mutex_lock(&set->epoll->lock);
	for (int i = 0; i < nr_ready; i++) {
		uint32_t slot = (uint32_t)ready[i].data.u64, generation = ready[i].data.u64 >> 32;

		if (set->epoll->slots[slot].generation != generation)
			continue;
		events[count++] = (struct fin_watch_event){
			.cookie = set->epoll->slots[slot].cookie,
			.time_ns = FIN_SEC(now.tv_sec) + (uint64_t)now.tv_nsec,
			.slot = slot,
			.generation = generation,
			.flags = ready[i].events & EPOLLERR ? FIN_WATCH_ERROR : FIN_WATCH_FIN,
		};
	}
	pthread_mutex_unlock(&set->epoll->lock);
	return count;
}

int fin_watchset_read(struct fin_watchset *set, struct fin_watch_event *events, size_t max)
{
	ssize_t len;

	if (!set || !max)
		return -EINVAL;
	if (max > MAX_EVENTS_PER_READ)
		max = MAX_EVENTS_PER_READ;
	if (set->epoll)
		return read_epoll(set, events, (int)max);
	len = read(set->fd, events, max * sizeof(*events));
	if (len < 0)
		return errno == EAGAIN ? 0 : -errno;
	return (int)(len / sizeof(*events));
}

int fin_watch_add(struct fin_watchset *set, struct fin_watch *watch, int fd, uint32_t flags,
		  uint64_t cookie)
{
	struct finwatch_add add = { .fd = fd, .flags = flags, .cookie = cookie };

	*watch = (struct fin_watch){ .fd = fd };
	if (!set)
		return -FIN_ENOMODULE;
	if (set->epoll)
		return flags & ~FIN_WATCH_REAP ? -EINVAL : add_to_epoll(set, watch, cookie);
	if (ioctl(set->fd, FINWATCH_ADD, &add))
		return -errno;
	watch->word = &set->table[add.slot];
	__atomic_store_n(&set->watches[add.slot].generation, add.generation, __ATOMIC_RELAXED);
	__atomic_store_n(&set->watches[add.slot].used, true, __ATOMIC_RELAXED);
	watch->slot = add.slot;
	watch->generation = add.generation;
	return 0;
}

void fin_watch_remove(struct fin_watchset *set, struct fin_watch *watch)
{
	if (watch->word)
		remove_slot(set, watch->slot, watch->generation);
	else if (set && set->epoll)
		remove_from_epoll(set, watch);
	watch->word = NULL;
}

/* Unlike recv() with MSG_PEEK, a poll leaves a pending error for the socket's user. */
static uint32_t peek(int fd)
{
	struct pollfd socket = { .fd = fd, .events = POLLIN | POLLRDHUP };
	int unread = 0;

	if (TEMP_FAILURE_RETRY(poll(&socket, 1, 0)) < 0 || (socket.revents & POLLNVAL))
		return FIN_WATCH_ERROR;
	if (!(socket.revents & ~POLLIN))
		return socket.revents ? FIN_WATCH_DATA : 0;
	ioctl(fd, FIONREAD, &unread);
	return (socket.revents & POLLERR ? FIN_WATCH_ERROR : FIN_WATCH_FIN) |
	       (unread > 0 ? FIN_WATCH_DATA : 0);
}

/* Set the word to @state unless it has one of @blockers; if it has, return all its flags. */
static uint32_t swap(struct fin_watch *watch, uint32_t state, uint32_t blockers)
{
	uint32_t word = __atomic_load_n(watch->word, __ATOMIC_RELAXED);

	do {
		if (word & blockers)
			return word & ~FINWATCH_IDLE;
	} while (!__atomic_compare_exchange_n(watch->word, &word, state, true, __ATOMIC_SEQ_CST,
					      __ATOMIC_RELAXED));
	return 0;
}

/*
 * The data flag says that bytes came during the lease, and not whether all were read. So it is
 * cleared, and then a peek finds any that remain; later ones set it again.
 */
uint32_t fin_watch_idle(struct fin_watch *watch)
{
	uint32_t flags;

	if (!watch->word)
		return peek(watch->fd);
	flags = swap(watch, 0, FINWATCH_ENDED) ?: peek(watch->fd);
	if (flags & FIN_WATCH_DATA)
		swap(watch, FINWATCH_DATA, FINWATCH_ENDED);
	return flags ?: swap(watch, FINWATCH_IDLE, FINWATCH_ENDED | FINWATCH_DATA);
}

uint32_t fin_watch_lease(struct fin_watch *watch)
{
	return watch->word ? swap(watch, 0, FINWATCH_ENDED | FINWATCH_DATA) : peek(watch->fd);
}

uint32_t fin_watch_claim(struct fin_watch *watch)
{
	uint32_t flags = watch->word ? swap(watch, FINWATCH_DATA, FINWATCH_ENDED) : peek(watch->fd);

	return flags == FIN_WATCH_DATA ? 0 : flags;
}

uint32_t fin_watch_check(const struct fin_watch *watch)
{
	if (!watch->word)
		return peek(watch->fd);
	return __atomic_load_n(watch->word, __ATOMIC_SEQ_CST) & ~FINWATCH_IDLE;
}
