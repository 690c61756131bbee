// SPDX-License-Identifier: GPL-2.0
/* files_finloop CASE DEPTH - on the engine in FINLOOP_ENGINE. */
#include "lib/chains.h"

static struct fin_loop *loop;

static void was_statted(void *chain, const struct statx *st, int error)
{
	step_done(chain, error ?: (ssize_t)st->stx_size);
}

static void was_read_whole(void *ctx, const char *data, ssize_t len)
{
	struct chain *chain = ctx;

	chain->step++;
	check_step(chain, len, data);
	operation_done(chain);
}

static fin_op start(struct chain *chain)
{
	switch (*chain->step) {
	case STEP_READ:
		return fin_fs_read(loop, chain->fd, chain->buf, BLOCK, chain->offset, step_done,
				   chain);
	case STEP_WRITE:
		return fin_fs_write(loop, chain->fd, chain->buf, BLOCK, chain->offset, step_done,
				    chain);
	case STEP_SYNC:
		return fin_fs_fdatasync(loop, chain->fd, step_done, chain);
	case STEP_STAT:
		return fin_fs_stat(loop, chain->path, was_statted, chain);
	case STEP_OPEN:
		if (chain->step[1] == STEP_READ_ALL)
			return fin_fs_read_file(loop, chain->path, 0, was_read_whole, chain);
		return fin_fs_open(loop, chain->path, chain->flags, 0600, step_done, chain);
	case STEP_CLOSE:
		return fin_fs_close(loop, chain->fd, step_done, chain);
	default:
		return fin_fs_unlink(loop, chain->path, step_done, chain);
	}
}

void start_step(struct chain *chain)
{
	must(start(chain));
}

void run_until_idle(void)
{
	must(fin_loop_run(loop, FIN_RUN_DEFAULT));
}

int main(int argc, char **argv)
{
	become_user();
	loop = new_loop();
	return run_chains(argc, argv);
}
