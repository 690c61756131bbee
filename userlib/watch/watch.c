// SPDX-License-Identifier: MIT
/*
 * The client of finwatch, and the poll that replaces the module where it is absent. This file needs
 * only libc.
 */
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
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

struct fin_watchset {
	int fd;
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
	if (set->pid == getpid()) {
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
	free(set);
}

int fin_watchset_fd(const struct fin_watchset *set)
{
	return set ? set->fd : -1;
}

int fin_watch_add(struct fin_watchset *set, struct fin_watch *watch, int fd, uint32_t flags,
		  uint64_t cookie)
{
	struct finwatch_add add = { .fd = fd, .flags = flags, .cookie = cookie };

	*watch = (struct fin_watch){ .fd = fd };
	if (!set)
		return -FIN_ENOMODULE;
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
