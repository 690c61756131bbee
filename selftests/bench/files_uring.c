// SPDX-License-Identifier: GPL-2.0
/* files_uring CASE DEPTH - the ceiling: an operation's steps are linked, and submitted together. */
#include "lib/chains.h"
#include "lib/ring.h"

static struct statx stats[MAX_DEPTH];
static int in_flight;

static void prepare(struct io_uring_sqe *sqe, struct chain *chain, enum step step)
{
	switch (step) {
	case STEP_READ:
		io_uring_prep_read(sqe, chain->fd, chain->buf, BLOCK, chain->offset);
		break;
	case STEP_READ_ALL:
		io_uring_prep_read(sqe, chain->index, chain->buf, sizeof(chain->buf), 0);
		sqe->flags |= IOSQE_FIXED_FILE;
		break;
	case STEP_WRITE:
		io_uring_prep_write(sqe, chain->fd, chain->buf, BLOCK, chain->offset);
		break;
	case STEP_SYNC:
		io_uring_prep_fsync(sqe, chain->fd, IORING_FSYNC_DATASYNC);
		break;
	case STEP_STAT:
		io_uring_prep_statx(sqe, AT_FDCWD, chain->path, 0, STATX_BASIC_STATS,
				    &stats[chain->index]);
		break;
	case STEP_OPEN:
		io_uring_prep_openat_direct(sqe, AT_FDCWD, chain->path, chain->flags, 0600,
					    chain->index);
		break;
	case STEP_CLOSE:
		io_uring_prep_close_direct(sqe, chain->index);
		break;
	default:
		io_uring_prep_unlinkat(sqe, AT_FDCWD, chain->path, 0);
	}
}

void start_step(struct chain *chain)
{
	for (const enum step *step = chain->step; *step; step++) {
		struct io_uring_sqe *sqe = next_sqe();

		prepare(sqe, chain, *step);
		sqe->flags |= step[1] ? IOSQE_IO_HARDLINK : 0;
		io_uring_sqe_set_data(sqe, chain);
	}
	in_flight++;
}

static void complete(const struct io_uring_cqe *cqe)
{
	struct chain *chain = io_uring_cqe_get_data(cqe);
	ssize_t result = *chain->step == STEP_STAT && !cqe->res ?
				 (ssize_t)stats[chain->index].stx_size :
				 cqe->res;

	if (check_step(chain, result, chain->buf))
		return;
	in_flight--;
	operation_done(chain);
}

void run_until_idle(void)
{
	while (in_flight)
		ring_iterate(complete);
}

int main(int argc, char **argv)
{
	become_user();
	ring_open();
	must(io_uring_register_files_sparse(&ring, MAX_DEPTH));
	/*
	 * Limit the workers as finloop does. With one for each write, they only contend for the
	 * file.
	 */
	must(io_uring_register_iowq_max_workers(&ring, (unsigned int[]){ 16, 16 }));
	return run_chains(argc, argv);
}
