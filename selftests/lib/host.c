// SPDX-License-Identifier: GPL-2.0
/* The host of an embedded loop. */
#include <sys/select.h>

#include "loop/loop.h"
#include "support.h"

/* Any other event would hide a lost wake-up from the outside, so this looks inside. */
static bool has_queued_work(const struct fin_loop *loop)
{
	return loop_has_ready_callbacks(loop) || !list_empty(&loop->flush) ||
	       !list_empty(&loop->idle) || !list_empty(&loop->io.engine->done) ||
	       loop->io.nr_undecided;
}

/* Unlike poll(), this works in a test that has lowered its limit on descriptors to zero. */
static bool wait_for(int fd, uint64_t timeout_ns)
{
	struct timespec timeout = { (time_t)(timeout_ns / NS_PER_SEC),
				    (long)(timeout_ns % NS_PER_SEC) };
	fd_set set;

	CHECK(fd < FD_SETSIZE);
	FD_ZERO(&set);
	FD_SET(fd, &set);
	return pselect(fd + 1, &set, NULL, NULL, &timeout, NULL) == 1;
}

bool run_as_host(struct fin_loop *loop, uint64_t timeout_ns)
{
	int fd = (int)MUST(fin_loop_fd(loop));

	if (!wait_for(fd, has_queued_work(loop) ? 0 : timeout_ns)) {
		CHECK(!has_queued_work(loop));
		return false;
	}
	MUST(fin_loop_run(loop, FIN_RUN_NOWAIT));
	return true;
}
