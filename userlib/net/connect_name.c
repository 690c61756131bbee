// SPDX-License-Identifier: MIT
/* Connecting to a name: its addresses race, with staggered starts (RFC 8305). */
#include <finloop/resolve.h>
#include <finloop/socket.h>

#include "loop/op.h"
#include "net/socket.h"

#define HEAD_START_NS FIN_MS(250)

struct attempt {
	struct race *race;
	struct fin_addr addr;
	fin_op op; /* It is 0 unless the attempt is running. */
};

struct race {
	struct op op;	  /* op.block is the array of attempts, or NULL during the lookup. */
	fin_stream_cb cb; /* NULL once called. The record stays until every attempt has ended. */
	fin_op lookup;
	struct alarm next_start;
	int count;
	int started;
	int running;
	int error;
};

OP_FITS(struct race);

static void stop_all(struct op *op)
{
	struct race *race = op_of(op);
	const struct attempt *attempts = op->block;

	alarm_stop(op->loop, &race->next_start);
	race->count = race->started;
	fin_op_cancel(op->loop, race->lookup);
	for (int i = 0; attempts && i < race->started; i++)
		fin_op_cancel(op->loop, attempts[i].op);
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
		op_free(&race->op);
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
	if (attempt == race->op.block)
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

	while (race->op.block && race->started < race->count) {
		struct attempt *attempt = (struct attempt *)race->op.block + race->started++;
		fin_op op = fin_connect(loop, &attempt->addr, attempt_ended, attempt);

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

/* Alternate between the address families, so that one that is unreachable causes one delay. */
static void interleave(struct race *race, const struct fin_addr *addrs, int count)
{
	struct attempt *attempts = race->op.block;
	int next[2] = { 0, 0 };

	for (int other = 0; race->count < count; other = !other) {
		int *at = &next[other];

		while (*at < count && (addrs[*at].sa.sa_family != addrs[0].sa.sa_family) != other)
			++*at;
		if (*at < count)
			attempts[race->count++] = (struct attempt){ race, addrs[(*at)++], 0 };
	}
}

static void resolved(void *ctx, const struct fin_addr *addrs, ssize_t count)
{
	struct race *race = ctx;

	race->error = count < 0 ? (int)count : -ENOMEM;
	if (count > 0)
		race->op.block = block_get(&race->op.loop->blocks, count * sizeof(struct attempt));
	if (race->op.block)
		interleave(race, addrs, (int)count);
	start_next(race);
}

static const struct op_type race_type = { .name = "fin_connect_name", .abort = stop_all };

static void close_winner(void *ctx, struct fin_stream *stream, int error)
{
	fin_close(stream);
}

fin_op fin_connect_name(struct fin_loop *loop, const char *target, fin_stream_cb cb, void *ctx)
{
	int err = target_parse(&(struct target){ 0 }, target);
	struct race *race = err ? NULL : op_new(loop, &race_type, NULL, &err);

	if (!race)
		return err;
	*race = (struct race){ .op = race->op, .cb = cb ?: close_winner };
	race->op.ctx = ctx;
	alarm_init(&race->next_start, head_start_over);
	race->lookup = fin_resolve(loop, target, resolved, race);
	if (race->lookup > 0)
		return op_number(&race->op);
	err = (int)race->lookup;
	op_free(&race->op);
	return err;
}
