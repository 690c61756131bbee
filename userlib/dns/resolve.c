// SPDX-License-Identifier: MIT
/*
 * Finding the addresses of a name. Each caller has a request, which waits on a lookup. A lookup is
 * shared by all on a loop who want its name, and makes up to three queries on workers.
 *
 * Only a query for both families has the resolver's order of preference, and stops at a name that
 * /etc/hosts has in one family. So that query comes first and its answer is final. The queries for
 * each family only fill the time until it returns.
 *
 * The resolver cannot be interrupted. A lookup that everyone has left stays in the table until its
 * query returns, so that those who ask again join it and take no more threads.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "dns/resolve.h"
#include "dns/resolver_call.h"
#include "loop/op.h"
#include "util/hash_table.h"
#include "util/options.h"

#define SPLIT_AFTER_NS	    FIN_MS(200)
#define RESOLUTION_DELAY_NS FIN_MS(50)
#define OVERDUE_AFTER_NS    FIN_SEC(1)
/* The resolver's timeout is at least this long, so a quicker query did not wait for that. */
#define HEALTHY_WITHIN_NS FIN_SEC(1)

/* A lookup only moves down this list, and can go to LOOKUP_DONE from any stage. */
enum lookup_stage {
	LOOKUP_ASKING,	/* One query asks for both families. */
	LOOKUP_SPLIT,	/* That one is slow, so there is a query for each family besides. */
	LOOKUP_DELAY,	/* A family has addresses, and RFC 8305's resolution delay is running. */
	LOOKUP_PARTIAL, /* Those addresses are for callers that take the rest later. */
	LOOKUP_OVERDUE, /* They are also for callers that take only one answer. */
	LOOKUP_DONE,
};

enum {
	BOTH,
	IPV6,
	IPV4,
	NR_QUERIES
};

/* One call of getaddrinfo(). The worker reads only lookup->target, which never changes. */
struct query {
	struct op op;
	struct lookup *lookup;
	int which;
	struct fin_addr *addrs; /* From malloc(), since a worker cannot use the block cache. */
	uint64_t took_ns;
};

OP_FITS(struct query);

struct answer {
	struct fin_addr *addrs;
	int count; /* It is 0 until there is an answer, and negative for an error. */
};

/* Each loop has these. */
struct name_tables {
	struct hash_table lookups; /* Those that a caller can still join. */
	uint32_t healthy[1024];	   /* Hashes of names whose last lookup found addresses promptly. */
};

struct lookup {
	struct hash_node node; /* In the loop's table until LOOKUP_DONE. */
	struct fin_loop *loop;
	struct name_tables *names;
	struct target target;
	enum lookup_stage stage;
	struct alarm next_stage;
	struct list waiters;
	struct query *queries[NR_QUERIES]; /* Each is NULL unless it is queued or running. */
	struct answer answers[NR_QUERIES];
	struct answer merged; /* The addresses in answers[IPV6] and answers[IPV4]. */
};

/* One caller's operation. Its task is queued at each stage from LOOKUP_PARTIAL on. */
struct request {
	struct op op; /* If the target is an address, op.block holds it and there is no lookup. */
	struct lookup *lookup;
	struct list link; /* In lookup->waiters. */
	fin_addrs_cb cb;
	fin_addrs_cb early_cb; /* It is NULL for a caller that takes only one answer. */
	bool was_called_early;
	bool has_service_name; /* True if the resolver finds the port, so that port is unused. */
	uint32_t port;
};

OP_FITS(struct request);

/* A lookup and its queries. */

static void name_tables_free(void *state)
{
	struct name_tables *names = state;

	hash_table_free(&names->lookups);
}

static const struct loop_local name_tables_key = { sizeof(struct name_tables), name_tables_free };

static uint32_t *health_record(const struct lookup *lookup)
{
	struct name_tables *names = lookup->names;

	return &names->healthy[hash_index(lookup->node.hash, ARRAY_SIZE(names->healthy))];
}

static uint32_t health_tag(const struct lookup *lookup)
{
	return (uint32_t)(lookup->node.hash >> 32) | 1;
}

static bool was_healthy(const struct lookup *lookup)
{
	return *health_record(lookup) == health_tag(lookup);
}

static void note_health(const struct lookup *lookup, bool is_healthy)
{
	if (is_healthy || was_healthy(lookup))
		*health_record(lookup) = is_healthy ? health_tag(lookup) : 0;
}

static void cancel_queued_queries(struct lookup *lookup)
{
	for (int i = 0; i < NR_QUERIES; i++) {
		if (lookup->queries[i])
			op_cancel_io(&lookup->queries[i]->op);
	}
}

static void set_stage(struct lookup *lookup, enum lookup_stage stage)
{
	struct fin_loop *loop = lookup->loop;
	struct list *pos;

	lookup->stage = stage;
	alarm_stop(loop, &lookup->next_stage);
	if (stage == LOOKUP_DELAY)
		alarm_start(loop, &lookup->next_stage, RESOLUTION_DELAY_NS);
	if (stage == LOOKUP_PARTIAL)
		alarm_start(loop, &lookup->next_stage, OVERDUE_AFTER_NS - RESOLUTION_DELAY_NS);
	if (stage == LOOKUP_DONE) {
		hash_table_remove(&lookup->names->lookups, &lookup->node);
		cancel_queued_queries(lookup);
	}
	if (stage < LOOKUP_PARTIAL)
		return;
	list_for_each(pos, &lookup->waiters)
		loop_defer(loop, &container_of(pos, struct request, link)->op.io.task);
}

/* Free the lookup if it has neither waiters nor queries. */
static void lookup_put(struct lookup *lookup)
{
	if (!list_empty(&lookup->waiters) || lookup->queries[BOTH] || lookup->queries[IPV6] ||
	    lookup->queries[IPV4])
		return;
	for (int i = 0; i < NR_QUERIES; i++)
		free(lookup->answers[i].addrs);
	free(lookup->merged.addrs);
	block_put(&lookup->loop->blocks, lookup);
}

/* Connecting a datagram socket sends nothing. */
static bool has_route(const struct fin_addr *addr)
{
	int fd = socket(addr->sa.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	bool found = fd >= 0 && !connect(fd, &addr->sa, addr->len);

	if (fd >= 0)
		close(fd);
	return found;
}

/* IPv6 goes first if it can be reached, as by the main rules of RFC 6724. */
static int merge(struct answer *merged, const struct answer *answer)
{
	size_t size = sizeof(*answer->addrs);
	struct fin_addr *addrs = reallocarray(merged->addrs, merged->count + answer->count, size);
	bool goes_first;

	if (!addrs)
		return -ENOMEM;
	if (merged->count && answer->addrs->sa.sa_family == AF_INET6)
		goes_first = has_route(answer->addrs);
	else
		goes_first = merged->count && !has_route(addrs);
	if (goes_first)
		memmove(addrs + answer->count, addrs, merged->count * size);
	memcpy(addrs + (goes_first ? 0 : merged->count), answer->addrs, answer->count * size);
	*merged = (struct answer){ addrs, merged->count + answer->count };
	return 0;
}

static bool is_definite(const struct answer *answer)
{
	return answer->count > 0 || answer->count == -FIN_ENONAME;
}

/* Once each family has answered, the first query has lost a packet and can add nothing. */
static void finish_if_complete(struct lookup *lookup)
{
	if (lookup->stage == LOOKUP_OVERDUE && is_definite(&lookup->answers[IPV6]) &&
	    is_definite(&lookup->answers[IPV4]))
		set_stage(lookup, LOOKUP_DONE);
}

static void take_answer(struct lookup *lookup, int which)
{
	struct answer *answer = &lookup->answers[which];

	if (which == BOTH) {
		set_stage(lookup, LOOKUP_DONE);
		return;
	}
	if (answer->count > 0 && merge(&lookup->merged, answer))
		answer->count = -ENOMEM;
	if (lookup->stage == LOOKUP_SPLIT && lookup->merged.count)
		set_stage(lookup, LOOKUP_DELAY);
	finish_if_complete(lookup);
}

static void query_returned(struct task *task)
{
	struct query *query = op_of(task);
	struct lookup *lookup = query->lookup;
	int count = io_take(&query->op.io), which = query->which;

	/* Someone has joined since the last waiter left and cancelled the query. */
	if (count == -ECANCELED && !query->op.aborted && lookup->stage != LOOKUP_DONE &&
	    !list_empty(&lookup->waiters)) {
		op_submit(&query->op);
		return;
	}
	if (which == BOTH && count != -ECANCELED)
		note_health(lookup, count > 0 && query->took_ns < HEALTHY_WITHIN_NS);
	lookup->answers[which] = (struct answer){ query->addrs, count };
	lookup->queries[which] = NULL;
	op_free(&query->op);
	if (lookup->stage != LOOKUP_DONE)
		take_answer(lookup, which);
	lookup_put(lookup);
}

static ssize_t run_query(struct io *io)
{
	static const int families[] = { [BOTH] = AF_UNSPEC, [IPV6] = AF_INET6, [IPV4] = AF_INET };
	struct query *query = op_of(io);
	uint64_t started_ns = fin_now();
	int count = resolver_find_addrs(&query->lookup->target, families[query->which],
					&query->addrs);

	/* A query that was abandoned may have been freed. */
	if (count != -ECANCELED)
		query->took_ns = fin_now() - started_ns;
	return set_errno(count);
}

/* Only the first query for a healthy name can have the last quarter of the threads. */
static int start_query(struct lookup *lookup, int which)
{
	int err;
	struct query *query = op_new(lookup->loop, &resolver_call_type, query_returned, &err);

	if (!query)
		return err;
	query->lookup = lookup;
	query->which = which;
	query->addrs = NULL;
	query->took_ns = 0;
	query->op.io.kind = which == BOTH && was_healthy(lookup) ? IO_HEALTHY_NAME :
								   IO_RESOLVER_JOB;
	query->op.io.job = run_query;
	lookup->queries[which] = query;
	op_unref(&query->op);
	op_submit(&query->op);
	return 0;
}

bool resolver_is_busy(const struct fin_loop *loop)
{
	size_t nr_jobs = loop->io.workers.nr_jobs[IO_POOL_RESOLVER];

	return nr_jobs && nr_jobs >= loop->io.workers.pools[IO_POOL_RESOLVER].max_threads / 2;
}

/* The extra queries wait while the resolver is busy, to leave its threads to other names. */
static void split(struct lookup *lookup)
{
	if (list_empty(&lookup->waiters) || resolver_is_busy(lookup->loop)) {
		alarm_start(lookup->loop, &lookup->next_stage, SPLIT_AFTER_NS);
		return;
	}
	set_stage(lookup, LOOKUP_SPLIT);
	/* If one cannot start, the first query still ends the lookup. */
	start_query(lookup, IPV6);
	start_query(lookup, IPV4);
}

static void stage_timed_out(struct alarm *alarm)
{
	struct lookup *lookup = container_of(alarm, struct lookup, next_stage);

	if (lookup->stage == LOOKUP_ASKING)
		split(lookup);
	else
		set_stage(lookup, lookup->stage == LOOKUP_DELAY ? LOOKUP_PARTIAL : LOOKUP_OVERDUE);
	finish_if_complete(lookup);
}

static struct lookup *lookup_find(const struct name_tables *names, const struct target *target,
				  uint64_t hash)
{
	struct hash_node *node;

	hash_for_each_possible(&names->lookups, node, hash) {
		struct lookup *lookup = container_of(node, struct lookup, node);

		if (!strcmp(lookup->target.host, target->host) &&
		    !strcmp(lookup->target.service, target->service))
			return lookup;
	}
	return NULL;
}

static struct lookup *lookup_start(struct fin_loop *loop, struct name_tables *names,
				   const struct target *target, uint64_t hash)
{
	struct lookup *lookup = block_get(&loop->blocks, sizeof(*lookup));

	if (!lookup)
		return NULL;
	*lookup = (struct lookup){ .loop = loop, .names = names, .target = *target };
	list_init(&lookup->waiters);
	alarm_init(&lookup->next_stage, stage_timed_out);
	if (!hash_table_add(&names->lookups, &lookup->node, hash)) {
		if (!start_query(lookup, BOTH)) {
			alarm_start(loop, &lookup->next_stage, SPLIT_AFTER_NS);
			return lookup;
		}
		hash_table_remove(&names->lookups, &lookup->node);
	}
	block_put(&loop->blocks, lookup);
	return NULL;
}

/* A request. */

/*
 * From LOOKUP_PARTIAL on, returns the number of addresses or an error. They are shared, so each
 * caller's port is written just before its callback.
 */
static int get_addrs(const struct request *request, struct fin_addr **addrs)
{
	const struct lookup *lookup = request->lookup;
	const struct answer *best = &lookup->answers[BOTH];

	if (lookup->merged.count && !is_definite(best))
		best = &lookup->merged;
	*addrs = best->addrs;
	for (int i = 0; !request->has_service_name && i < best->count; i++) {
		if ((*addrs)[i].sa.sa_family == AF_INET6)
			(*addrs)[i].in6.sin6_port = htons(request->port);
		else
			(*addrs)[i].in.sin_port = htons(request->port);
	}
	return best->count;
}

/* The callback is called after the operation has ended, and before the lookup can be freed. */
static void finish(struct request *request, const struct fin_addr *addrs, int count)
{
	struct fin_loop *loop = request->op.loop;
	struct lookup *lookup = request->lookup;
	void *ctx = request->op.ctx, *block = request->op.block;
	fin_addrs_cb cb = request->cb;

	if (lookup) {
		list_remove(&request->link);
		if (list_empty(&lookup->waiters))
			cancel_queued_queries(lookup);
	}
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
	struct fin_addr *addrs;
	int count;

	if (request->op.aborted || !request->lookup) {
		finish(request, request->op.block, request->op.aborted ?: 1);
		return;
	}
	count = get_addrs(request, &addrs);
	if (request->lookup->stage >= (request->early_cb ? LOOKUP_DONE : LOOKUP_OVERDUE)) {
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
	struct fin_loop *loop = request->op.loop;
	struct name_tables *names = loop_local(loop, &name_tables_key);
	uint64_t hash = hash_add(HASH_START, target->host);

	if (!names)
		return -ENOMEM;
	request->has_service_name = !options_number(target->service, UINT16_MAX, &request->port);
	if (!request->has_service_name)
		strcpy(target->service, "0");
	request->lookup = lookup_find(names, target, hash);
	if (!request->lookup)
		request->lookup = lookup_start(loop, names, target, hash);
	if (!request->lookup)
		return -ENOMEM;
	list_append(&request->lookup->waiters, &request->link);
	if (request->lookup->stage >= LOOKUP_PARTIAL)
		loop_defer(loop, &request->op.io.task);
	return 0;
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
