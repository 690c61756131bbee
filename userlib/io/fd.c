// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/fd.h"

struct fd_entry {
	size_t holds;
	struct list waiters;
	void (*on_unused)(void *ctx); /* It is set while a close is pending. */
	void *ctx;
	uint8_t last_need;
};

/* Returns NULL for a descriptor above all that operations have named. */
static struct fd_entry *find_entry(const struct fd_table *table, int fd)
{
	return (size_t)fd < table->size ? &table->entries[fd] : NULL;
}

static int grow(struct fd_table *table, int fd)
{
	size_t size = 2 * (size_t)fd + 64;
	struct fd_entry *entries;

	/* Check the descriptor first, so that a huge invalid number cannot grow the table. */
	if (fcntl(fd, F_GETFD) < 0)
		return -EBADF;
	entries = calloc(size, sizeof(*entries));
	if (!entries)
		return -ENOMEM;
	if (table->entries)
		memcpy(entries, table->entries, table->size * sizeof(*entries));
	for (size_t i = 0; i < size; i++) {
		list_init(&entries[i].waiters);
		if (table->entries && i < table->size)
			list_append_all(&entries[i].waiters, &table->entries[i].waiters);
	}
	free(table->entries);
	*table = (struct fd_table){ entries, size };
	return 0;
}

/* Fails with -EBADF if a close of @fd is pending. */
int fd_hold(struct fd_table *table, int fd)
{
	int err = find_entry(table, fd) ? 0 : grow(table, fd);

	if (err)
		return err;
	if (table->entries[fd].on_unused)
		return -EBADF;
	table->entries[fd].holds++;
	return 0;
}

bool fd_is_held(const struct fd_table *table, int fd)
{
	return find_entry(table, fd) && table->entries[fd].holds;
}

void fd_put(struct fd_table *table, int fd)
{
	struct fd_entry *entry = &table->entries[fd];

	if (!--entry->holds && entry->on_unused)
		entry->on_unused(entry->ctx);
}

/* For an operation that holds @fd. It unlinks the waiter before it puts the hold. */
void fd_add_waiter(struct fd_table *table, int fd, struct fd_waiter *waiter)
{
	list_append(&table->entries[fd].waiters, &waiter->link);
}

/* Whether @fd has a waiter of the kind that @cancel ends. */
bool fd_has_waiter(const struct fd_table *table, int fd, void (*cancel)(struct fd_waiter *waiter))
{
	const struct fd_entry *entry = find_entry(table, fd);

	if (!entry)
		return false;
	for (struct list *link = entry->waiters.next; link != &entry->waiters; link = link->next) {
		if (container_of(link, struct fd_waiter, link)->cancel == cancel)
			return true;
	}
	return false;
}

void fd_cancel_waiters(struct fd_table *table, int fd)
{
	struct fd_entry *entry = find_entry(table, fd);

	while (entry && !list_empty(&entry->waiters)) {
		struct fd_waiter *waiter = container_of(list_pop(&entry->waiters), struct fd_waiter,
							link);

		waiter->cancel(waiter);
	}
}

/*
 * Returns 0 if no operation holds @fd, so that it can be closed now. Returns -EINPROGRESS if
 * @on_unused will be called when the last has ended; new holds are then refused until
 * fd_end_close(). Returns -EBADF if another close is pending.
 */
int fd_begin_close(struct fd_table *table, int fd, void (*on_unused)(void *ctx), void *ctx)
{
	struct fd_entry *entry = find_entry(table, fd);

	if (!entry || !entry->holds)
		return 0;
	if (entry->on_unused)
		return -EBADF;
	entry->on_unused = on_unused;
	entry->ctx = ctx;
	return -EINPROGRESS;
}

/* The caller is about to close @fd by an io or a job, so the number may get a new owner. */
void fd_end_close(struct fd_table *table, int fd)
{
	struct fd_entry *entry = find_entry(table, fd);

	if (!entry || entry->holds)
		return;
	entry->on_unused = NULL;
	entry->last_need = NEEDS_UNKNOWN;
}

/* A descriptor that no io names any more is about to be closed, or to go to another loop. */
void fd_forget(struct fd_table *table, struct engine *engine, int fd)
{
	fd_end_close(table, fd);
	if (engine->ops->forget)
		engine->ops->forget(engine, fd);
}

/* Close a descriptor that no io names any more, and whose close does not wait. */
void fd_close(struct fd_table *table, struct engine *engine, int fd)
{
	fd_forget(table, engine, fd);
	close(fd);
}

void fd_table_free(struct fd_table *table)
{
	free(table->entries);
}

/* Where to note what the last read or write of @fd needed, or NULL if no operation has held it. */
uint8_t *fd_last_need(struct fd_table *table, int fd)
{
	return find_entry(table, fd) ? &table->entries[fd].last_need : NULL;
}

/* The S_IFMT bits of its mode, or S_IFREG on failure. Unlike fstat(), this asks no FUSE server. */
mode_t fd_type(int fd)
{
	struct statx st;

	if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE, &st))
		return S_IFREG;
	return st.stx_mode & S_IFMT;
}
