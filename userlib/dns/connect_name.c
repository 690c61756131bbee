// SPDX-License-Identifier: MIT
/* Connecting to a name: its addresses race, with staggered starts (RFC 8305). */
#include <finloop/extend.h>
#include <finloop/handle.h>
#include <finloop/socket.h>

#include "dns/resolve.h"
#include "loop/op.h"
#include "util/target.h"

#define HEAD_START_NS FIN_MS(250)

struct attempt {
	struct race *race;
	struct fin_addr addr;
	fin_op op; /* It is 0 unless the attempt is running. */
};

struct race {
	struct op op;	  /* op.block is the array of attempts from the latest answer, or NULL. */
	fin_stream_cb cb; /* NULL once called. The record stays until every attempt has ended. */
	fin_op lookup;
	struct fin_connect_opts *opts; /* A block, or NULL. */
	struct alarm next_start;
	struct attempt *early; /* Those that had started when the final answer replaced op.block. */
	int nr_early;
	int count;
	int started;
	int running; /* The lookup counts as one. */
	int error;
};

OP_FITS(struct race);

static struct attempt *attempt_at(const struct race *race, int index)
{
	if (index < race->nr_early)
		return &race->early[index];
	return (struct attempt *)race->op.block + (index - race->nr_early);
}

static void stop_all(struct op *op)
{
	struct race *race = op_of(op);

	alarm_stop(op->loop, &race->next_start);
	race->count = race->started;
	fin_op_cancel(op->loop, race->lookup);
	for (int i = 0; i < race->started; i++)
		fin_op_cancel(op->loop, attempt_at(race, i)->op);
}

static void race_free(struct race *race)
{
	block_put(&race->op.loop->blocks, race->early);
	block_put(&race->op.loop->blocks, race->opts);
	op_free(&race->op);
}

/* Call the user, either with a winner or because no attempt is left. */
static void report_outcome(struct race *race, struct fin_stream *winner)
{
	int error = winner ? 0 : race->op.aborted ?: race->error;
	fin_stream_cb cb = race->cb;
	void *ctx = race->op.ctx;

	race->cb = NULL;
	stop_all(&race->op);
	if (race->running)
		op_disown(&race->op);
	else
		race_free(race);
	if (cb)
		cb(ctx, winner, error);
}

static void start_next(struct race *race);

static void attempt_ended(void *ctx, struct fin_stream *stream, int error)
{
	struct attempt *attempt = ctx;
	struct race *race = attempt->race;

	attempt->op = 0;
	race->running--;
	if (attempt == attempt_at(race, 0))
		race->error = error;
	if (stream && race->cb) {
		report_outcome(race, stream);
		return;
	}
	fin_close(stream);
	start_next(race);
}

static void start_next(struct race *race)
{
	struct fin_loop *loop = race->op.loop;

	alarm_stop(loop, &race->next_start);
	while (race->started < race->count) {
		struct attempt *attempt = attempt_at(race, race->started++);
		fin_op op = fin_connect_with(loop, &attempt->addr, race->opts, attempt_ended,
					     attempt);

		if (op > 0) {
			attempt->op = op;
			race->running++;
			alarm_start(loop, &race->next_start, HEAD_START_NS);
			return;
		}
		if (race->started == 1)
			race->error = (int)op;
	}
	if (!race->running)
		report_outcome(race, NULL);
}

static void head_start_over(struct alarm *alarm)
{
	start_next(container_of(alarm, struct race, next_start));
}

static bool was_tried(const struct race *race, const struct fin_addr *addr)
{
	for (int i = 0; i < race->started; i++) {
		if (addr_equal(&attempt_at(race, i)->addr, addr))
			return true;
	}
	return false;
}

/* Alternate between the address families, so that one that is unreachable causes one delay. */
static void interleave(struct race *race, const struct fin_addr *addrs, int count)
{
	int family = addrs[0].sa.sa_family, next[2] = { 0, 0 };
	bool other = race->started &&
		     attempt_at(race, race->started - 1)->addr.sa.sa_family == family;

	for (; next[0] < count || next[1] < count; other = !other) {
		int *at = &next[other];

		while (*at < count && ((addrs[*at].sa.sa_family != family) != other ||
				       was_tried(race, &addrs[*at])))
			++*at;
		if (*at == count)
			continue;
		*attempt_at(race, race->count++) = (struct attempt){ race, addrs[(*at)++], 0 };
	}
}

/* Replace the attempts that have not started. The others cannot move, since they may be running. */
static int plan_attempts(struct race *race, const struct fin_addr *addrs, int count)
{
	struct attempt *attempts = block_get(&race->op.loop->blocks, count * sizeof(*attempts));

	if (!attempts)
		return -ENOMEM;
	race->early = race->op.block;
	race->op.block = attempts;
	race->nr_early = race->started;
	race->count = race->started;
	interleave(race, addrs, count);
	return 0;
}

static void resolved_early(void *ctx, const struct fin_addr *addrs, ssize_t count)
{
	if (!plan_attempts(ctx, addrs, (int)count))
		start_next(ctx);
}

static void resolved(void *ctx, const struct fin_addr *addrs, ssize_t count)
{
	struct race *race = ctx;
	int err = count < 0 ? (int)count : plan_attempts(race, addrs, (int)count);

	race->running--;
	if (!race->started)
		race->error = err;
	if (!alarm_is_set(&race->next_start))
		start_next(race);
}

static const struct op_type race_type = { .name = "fin_connect_name", .abort = stop_all };

static void close_winner(void *ctx, struct fin_stream *stream, int error)
{
	fin_close(stream);
}

static int copy_opts(struct race *race, const struct fin_connect_opts *opts)
{
	int err;

	race->opts = block_get(&race->op.loop->blocks, sizeof(*opts));
	if (!race->opts)
		return -ENOMEM;
	err = fin_opts_read(race->opts, sizeof(*opts), opts);
	race->opts->size = sizeof(*opts);
	return err;
}

fin_op fin_connect_name_with(struct fin_loop *loop, const char *target,
			     const struct fin_connect_opts *opts, fin_stream_cb cb, void *ctx)
{
	int err = target_parse(&(struct target){ 0 }, target);
	struct race *race = err ? NULL : op_new(loop, &race_type, NULL, &err);

	if (!race)
		return err;
	*race = (struct race){ .op = race->op, .cb = cb ?: close_winner, .running = 1 };
	race->op.ctx = ctx;
	alarm_init(&race->next_start, head_start_over);
	err = opts ? copy_opts(race, opts) : 0;
	race->lookup = err ?: resolve_with_early(loop, target, resolved_early, resolved, race);
	if (race->lookup > 0)
		return op_number(&race->op);
	err = (int)race->lookup;
	race_free(race);
	return err;
}

fin_op fin_connect_name(struct fin_loop *loop, const char *target, fin_stream_cb cb, void *ctx)
{
	return fin_connect_name_with(loop, target, NULL, cb, ctx);
}
