// SPDX-License-Identifier: MIT
/*
 * A scrape, which is one call of fin_metrics_collect(). It asks all the loops at once to publish
 * their statistics. When the last has answered, or the wait is over, it writes what the registry has.
 *
 * The loops answer to the registry and not to the scrape, so a scrape can end at any time.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "loop/op.h"
#include "pool/metric_registry.h"
#include "util/options.h"

struct scrape {
	struct op op;
	struct metric_registry *registry;
	struct list link; /* In the registry, until its task has been queued or posted. */
	uint64_t number;
	struct alarm wait;
	size_t max_routes;
	fin_metrics_cb cb;
};

OP_FITS(struct scrape);

enum loop_state {
	LOOP_RUNNING,
	LOOP_STALLED,
	LOOP_STOPPED,
	NR_LOOP_STATES
};

static enum loop_state state_of(const struct metric_source *source, const struct scrape *scrape)
{
	if (source->answered < scrape->number)
		return LOOP_STALLED;
	return source->is_running ? LOOP_RUNNING : LOOP_STOPPED;
}

/* Under the lock. A closing loop refuses the post, and cancels its scrape instead. */
static void wake_answered(struct metric_registry *registry)
{
	uint64_t answered = registry->last_scrape;

	for_each_source(registry, source)
		answered = source->answered < answered ? source->answered : answered;
	for (struct list *pos = registry->scrapes.next, *next; pos != &registry->scrapes;
	     pos = next) {
		struct scrape *scrape = container_of(pos, struct scrape, link);

		next = pos->next;
		/* The scrape takes the lock before it ends, so it outlasts the post. */
		if (scrape->number <= answered && !loop_post(scrape->op.loop, &scrape->op.io.task))
			list_remove(pos);
	}
}

/* On the source's thread. @loop is NULL if it is closing. */
static void answer(struct metric_source *source, struct fin_loop *loop)
{
	struct metric_registry *registry = source->registry;
	uint64_t number;
	int err;

	pthread_mutex_lock(&registry->lock);
	source->is_asked = false;
	number = registry->last_scrape;
	pthread_mutex_unlock(&registry->lock);

	err = loop ? source_publish(source, loop) : 0;

	pthread_mutex_lock(&registry->lock);
	source->answered = number > source->answered ? number : source->answered;
	source->error = err;
	source->is_running = loop;
	wake_answered(registry);
	pthread_mutex_unlock(&registry->lock);
}

static void answer_in_group(void *source)
{
	answer(source, group_running_loop());
}

static void ask_group(struct metric_registry *registry, struct fin_group *group)
{
	pthread_mutex_lock(&registry->lock);
	for_each_source(registry, source) {
		int err;

		if (source->is_asked)
			continue;
		err = fin_group_post(group, source - registry->sources, answer_in_group, source);
		source->is_asked = !err;
		if (!err)
			continue;
		source->answered = registry->last_scrape;
		source->error = err == -FIN_ECLOSED ? 0 : err;
		source->is_running = false;
	}
	wake_answered(registry);
	pthread_mutex_unlock(&registry->lock);
}

static void stop_waiting(struct op *op)
{
	struct scrape *scrape = (struct scrape *)op;

	pthread_mutex_lock(&scrape->registry->lock);
	if (!list_empty(&scrape->link))
		loop_defer(op->loop, &op->io.task);
	list_remove(&scrape->link);
	pthread_mutex_unlock(&scrape->registry->lock);
}

static void wait_is_over(struct alarm *alarm)
{
	stop_waiting(&container_of(alarm, struct scrape, wait)->op);
}

static void add_loop(struct fin_loop_stats *sum, const struct fin_loop_stats *part, bool is_stopped)
{
	sum->iterations += part->iterations;
	sum->busy_ns += part->busy_ns;
	sum->budgets_hit += part->budgets_hit;
	if (is_stopped)
		return;
	sum->ops_in_flight += part->ops_in_flight;
	if (part->max_lag_ns > sum->max_lag_ns)
		sum->max_lag_ns = part->max_lag_ns;
}

static void print_count(FILE *out, const char *name, const char *type, const char *help,
			uint64_t count)
{
	metric_print_header(out, name, help, type);
	fprintf(out, "%s %" PRIu64 "\n", name, count);
}

static void print_time(FILE *out, const char *name, const char *type, const char *help, uint64_t ns)
{
	metric_print_header(out, name, help, type);
	fputs(name, out);
	metric_print_seconds(out, ns);
}

/* Under the lock. Returns the error of a loop that could not answer in full. */
static int print_loops(const struct scrape *scrape, FILE *out)
{
	static const char *const states[NR_LOOP_STATES] = { "running", "stalled", "stopped" };
	unsigned int counts[NR_LOOP_STATES] = { 0 };
	struct fin_loop_stats sum = { 0 };

	for_each_source(scrape->registry, source) {
		enum loop_state state = state_of(source, scrape);

		if (state != LOOP_STALLED && source->error)
			return source->error;
		counts[state]++;
		add_loop(&sum, &source->stats, state == LOOP_STOPPED);
	}
	metric_print_header(out, "finloop_loops", "Loops, by how they met this scrape.", "gauge");
	for (int state = 0; state < NR_LOOP_STATES; state++)
		fprintf(out, "finloop_loops{state=\"%s\"} %u\n", states[state], counts[state]);
	print_count(out, "finloop_loop_iterations_total", "counter", "Iterations of the loops.",
		    sum.iterations);
	print_time(out, "finloop_loop_busy_seconds_total", "counter",
		   "Time in which the loops were busy.", sum.busy_ns);
	print_count(out, "finloop_loop_budgets_hit_total", "counter",
		    "Phases that stopped at their budget of callbacks.", sum.budgets_hit);
	print_count(out, "finloop_loop_ops_in_flight", "gauge", "Operations that have not ended.",
		    sum.ops_in_flight);
	print_time(out, "finloop_loop_max_lag_seconds", "gauge",
		   "The longest that a loop has gone without polling since the last scrape.",
		   sum.max_lag_ns);
	return 0;
}

static int print_all(const struct scrape *scrape, FILE *out)
{
	struct metric_registry *registry = scrape->registry;
	struct fin_metrics *report;
	int err = fin_metrics_new(&report);

	if (err)
		return err;
	if (scrape->max_routes)
		fin_metrics_set_limit(report, scrape->max_routes);
	pthread_mutex_lock(&registry->lock);
	own_metrics_print(registry, out);
	err = print_loops(scrape, out) ?: registry_add_pools(registry, report);
	pthread_mutex_unlock(&registry->lock);
	err = err ?: report_print(report, out);
	fin_metrics_free(report);
	return err;
}

/* The caller frees *@text, whatever this returns. */
static ssize_t write_text(const struct scrape *scrape, char **text)
{
	size_t len;
	FILE *out = open_memstream(text, &len);
	int err;

	if (!out)
		return -ENOMEM;
	err = print_all(scrape, out);
	if (fclose(out) || !*text)
		return -ENOMEM;
	return err ?: (ssize_t)len;
}

static void finish(struct task *task)
{
	struct scrape *scrape = op_of(task);
	fin_metrics_cb cb = scrape->cb;
	void *ctx = scrape->op.ctx;
	char *text = NULL;
	ssize_t len;

	/* Wait until the thread that posted this task has let go of the scrape. */
	stop_waiting(&scrape->op);
	alarm_stop(scrape->op.loop, &scrape->wait);
	len = scrape->op.aborted ?: write_text(scrape, &text);
	registry_put(scrape->registry);
	op_free(&scrape->op);
	if (cb)
		cb(ctx, len < 0 ? NULL : text, len);
	free(text);
}

static const struct op_type scrape_type = { .name = "fin_metrics_collect", .abort = stop_waiting };

static struct metric_registry *find_registry(struct fin_loop *loop, struct fin_group *group)
{
	struct metric_source *source;

	if (group)
		return registry_of_group(group);
	source = source_of_loop(loop);
	return source ? source->registry : NULL;
}

static void enlist(struct scrape *scrape, struct metric_registry *registry)
{
	registry->refs++;
	scrape->registry = registry;
	pthread_mutex_lock(&registry->lock);
	scrape->number = ++registry->last_scrape;
	list_append(&registry->scrapes, &scrape->link);
	pthread_mutex_unlock(&registry->lock);
}

fin_op fin_metrics_collect(struct fin_loop *loop, struct fin_group *group,
			   const struct fin_metrics_opts *user_opts, fin_metrics_cb cb, void *ctx)
{
	struct metric_registry *registry;
	struct fin_metrics_opts opts;
	struct scrape *scrape;
	unsigned int index;
	int err = fin_opts_read(&opts, sizeof(opts), user_opts) ?: loop_refusal(loop);

	if (err)
		return err;
	group = group ?: loop_group(loop, &index);
	registry = find_registry(loop, group);
	if (!registry)
		return -ENOMEM;
	scrape = op_new(loop, &scrape_type, finish, &err);
	if (!scrape)
		return err;
	scrape->cb = cb;
	scrape->op.ctx = ctx;
	scrape->max_routes = opts.max_routes;
	alarm_init(&scrape->wait, wait_is_over);
	alarm_start(loop, &scrape->wait, opts.wait_ns ?: FIN_SEC(1));
	enlist(scrape, registry);
	if (group)
		ask_group(registry, group);
	else
		answer(registry->sources, loop);
	return op_number(&scrape->op);
}
