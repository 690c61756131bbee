// SPDX-License-Identifier: MIT
/*
 * IO_OPEN_READ: open a file and read it in the same system call.
 *
 * The file is opened into a slot of the ring's own table, so that the entries behind the open can
 * name it. They are two reads that never wait: one for the contents, one to find the end. They are
 * not linked, because each link would cost another system call. If the open has to wait they find
 * the slot empty, and fail having taken nothing.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/uio.h>

#include "ring.h"

/*
 * Without a table every such operation is a plain open. Before Linux 6.13 a file stays open after
 * its slot is closed: for a second, or for as long as a request on any other slot waits.
 */
void ring_slots_init(struct ring *ring)
{
	struct io_uring_rsrc_register table = { .nr = RING_SLOTS,
						.flags = IORING_RSRC_REGISTER_SPARSE };

	/* liburing's own call would raise an RLIMIT_NOFILE that is lower than the table's size. */
	if (!(ring->uring.features & RING_FEAT_RW_ATTR) ||
	    io_uring_register(ring->uring.ring_fd, IORING_REGISTER_FILES2, &table, sizeof(table)))
		return;
	for (int slot = RING_SLOTS; slot--;)
		ring->free_slots[ring->nr_free_slots++] = slot;
}

void ring_put_slot(struct ring *ring, int slot)
{
	ring->free_slots[ring->nr_free_slots++] = slot;
}

static uint32_t first_len(const struct io *io)
{
	return io->file->size - io->file->size / 8;
}

static void add_read(struct ring *ring, struct io *io, enum ring_tag tag, uint32_t from,
		     uint32_t to)
{
	struct io_uring_sqe *sqe = io_uring_get_sqe(&ring->uring);
	const struct open_read *file = io->file->out;

	io_uring_prep_read(sqe, file->fd, file->data + from, to - from, IO_POSITION);
	sqe->flags = IOSQE_FIXED_FILE;
	sqe->rw_flags = RWF_NOWAIT;
	ring_tag(sqe, io, tag);
}

void ring_start_open_read(struct ring *ring, struct io *io)
{
	struct io_uring_sqe *sqe = io_uring_get_sqe(&ring->uring);
	const struct file_args *args = io->file;
	struct open_read *file = args->out;

	if (!ring->nr_free_slots) {
		io_uring_prep_openat(sqe, io->fd, args->path, args->flags, 0);
		ring_tag(sqe, io, TAG_MAIN);
		return;
	}
	file->hints = IO_RING_SLOT;
	file->fd = ring->free_slots[--ring->nr_free_slots];
	ring->slots[file->fd].awaited = 3;

	io_uring_prep_openat_direct(sqe, io->fd, args->path, args->flags & ~O_CLOEXEC, 0, file->fd);
	ring_tag(sqe, io, TAG_MAIN);
	add_read(ring, io, TAG_FIRST_READ, 0, first_len(io));
	add_read(ring, io, TAG_SECOND_READ, first_len(io), args->size);
}

/* A read that failed took nothing, and if its error is real the next read will meet it too. */
static int join_reads(struct io *io, const int results[])
{
	int first = results[TAG_FIRST_READ] > 0 ? results[TAG_FIRST_READ] : 0;
	int second = results[TAG_SECOND_READ] > 0 ? results[TAG_SECOND_READ] : 0;
	struct open_read *file = io->file->out;

	memmove(file->data + first, file->data + first_len(io), second);
	/* Nothing at all could also be a FIFO whose writer is yet to come. */
	file->at_end = first && !results[TAG_SECOND_READ];
	return first + second;
}

/* Take one of its completions. Returns whether that was the last, and then sets *result. */
bool ring_collect_open_read(struct ring *ring, struct io *io, enum ring_tag tag, int *result)
{
	struct open_read *file = io->file->out;
	struct ring_slot *slot;

	if (!file->hints) {
		file->fd = *result;
		*result = *result < 0 ? *result : 0;
		return true;
	}
	slot = &ring->slots[file->fd];
	slot->results[tag] = *result;
	if (--slot->awaited)
		return false;

	*result = slot->results[TAG_MAIN];
	if (*result < 0) {
		ring_put_slot(ring, file->fd);
		file->hints = 0;
	} else {
		*result = join_reads(io, slot->results);
	}
	return true;
}
