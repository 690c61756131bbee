// SPDX-License-Identifier: MIT
/* One caller's wait for the addresses of a name. The lookup itself is shared: see lookup.c. */
#include <string.h>

#include "dns/lookup.h"
#include "dns/resolve.h"
#include "loop/op.h"
#include "util/options.h"

struct request {
	struct op op; /* If the target is an address, op.block holds it and there is no lookup. */
	struct lookup_waiter waiter;
	fin_addrs_cb cb;
	fin_addrs_cb early_cb; /* It is NULL for a caller that takes only one answer. */
	bool was_called_early;
	bool has_service_name; /* True if the resolver finds the port, so that port is unused. */
	uint32_t port;
};

OP_FITS(struct request);

/* The addresses are shared, so each caller's port is written just before its callback. */
static int get_addrs(const struct request *request, struct fin_addr **addrs)
{
	int count = lookup_result(request->waiter.lookup, addrs);

	for (int i = 0; !request->has_service_name && i < count; i++) {
		if ((*addrs)[i].sa.sa_family == AF_INET6)
			(*addrs)[i].in6.sin6_port = htons(request->port);
		else
			(*addrs)[i].in.sin_port = htons(request->port);
	}
	return count;
}

/* The callback is called after the operation has ended, and before the lookup can be freed. */
static void finish(struct request *request, const struct fin_addr *addrs, int count)
{
	struct fin_loop *loop = request->op.loop;
	struct lookup *lookup = request->waiter.lookup;
	void *ctx = request->op.ctx, *block = request->op.block;
	fin_addrs_cb cb = request->cb;

	if (lookup)
		lookup_leave(&request->waiter);
	request->op.block = NULL;
	op_free(&request->op);
	if (cb)
		cb(ctx, count < 0 ? NULL : addrs, count);
	if (lookup)
		lookup_put(lookup);
	block_put(&loop->blocks, block);
}

static void run_request(struct task *task)
{
	struct request *request = op_of(task);
	enum lookup_stage stage;
	struct fin_addr *addrs;
	int count;

	if (request->op.aborted || !request->waiter.lookup) {
		finish(request, request->op.block, request->op.aborted ?: 1);
		return;
	}
	stage = lookup_stage(request->waiter.lookup);
	count = get_addrs(request, &addrs);
	if (stage >= (request->early_cb ? LOOKUP_DONE : LOOKUP_OVERDUE)) {
		finish(request, addrs, count);
	} else if (request->early_cb && !request->was_called_early) {
		request->was_called_early = true;
		request->early_cb(request->op.ctx, addrs, count);
	}
}

static void abort_request(struct op *op)
{
	loop_defer(op->loop, &op->io.task);
}

static const struct op_type request_type = { .name = "fin_resolve", .abort = abort_request };

static int answer_with_address(struct request *request, const struct fin_addr *addr)
{
	struct op *op = &request->op;

	op->block = block_get(&op->loop->blocks, sizeof(*addr));
	if (!op->block)
		return -ENOMEM;
	memcpy(op->block, addr, sizeof(*addr));
	loop_defer(op->loop, &op->io.task);
	return 0;
}

/* All who give a port as a number share one lookup, for port 0. */
static int join_lookup(struct request *request, struct target *target)
{
	request->has_service_name = !options_number(target->service, UINT16_MAX, &request->port);
	if (!request->has_service_name)
		strcpy(target->service, "0");
	request->waiter.task = &request->op.io.task;
	return lookup_join(request->op.loop, target, &request->waiter);
}

fin_op resolve_with_early(struct fin_loop *loop, const char *text, fin_addrs_cb early_cb,
			  fin_addrs_cb cb, void *ctx)
{
	struct target target;
	int err = target_parse(&target, text) ? target_parse_host(&target, text) : 0;
	struct request *request = err ? NULL : op_new(loop, &request_type, run_request, &err);

	if (!request)
		return err;
	*request = (struct request){ .op = request->op, .cb = cb, .early_cb = early_cb };
	request->op.ctx = ctx;
	err = target.addr.len ? answer_with_address(request, &target.addr) :
				join_lookup(request, &target);
	if (!err)
		return op_number(&request->op);
	op_free(&request->op);
	return err;
}

fin_op fin_resolve(struct fin_loop *loop, const char *target, fin_addrs_cb cb, void *ctx)
{
	return resolve_with_early(loop, target, NULL, cb, ctx);
}
