// SPDX-License-Identifier: GPL-2.0
/* The host of an embedded loop. */
#include "loop/loop.h"
#include "support.h"

/* Any other event would hide a lost wake-up from the outside, so this looks inside. */
static bool has_queued_work(const struct fin_loop *loop)
{
	return loop_has_ready_callbacks(loop) || !list_empty(&loop->flush) ||
	       !list_empty(&loop->idle) || !list_empty(&loop->io.engine->done) ||
	       loop->io.nr_undecided;
}

bool run_as_host(struct fin_loop *loop, uint64_t timeout_ns)
{
	struct pollfd host = { .fd = (int)MUST(fin_loop_fd(loop)), .events = POLLIN };

	CHECK(is_readable(host.fd) || !has_queued_work(loop));
	if (poll(&host, 1, (int)(timeout_ns / NS_PER_MS)) != 1)
		return false;
	MUST(fin_loop_run(loop, FIN_RUN_NOWAIT));
	return true;
}
