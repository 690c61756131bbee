// SPDX-License-Identifier: MIT
/* Creating a loop and shutting it down. */
#include <stdlib.h>

#include "loop/fd.h"
#include "loop/handle.h"
#include "loop/op.h"
#include "loop/options.h"

unsigned int loop_forks;

static void count_fork(void)
{
	loop_forks++;
}

static __attribute__((constructor)) void watch_for_forks(void)
{
	pthread_atfork(NULL, NULL, count_fork);
}

static int read_config(struct engine_config *config, const struct fin_loop_opts *user_opts)
{
	struct fin_loop_opts opts;
	int err = options_read(&opts, sizeof(opts), user_opts);

	if (err)
		return err;
	*config = (struct engine_config){
		.entries = opts.ring_entries ?: 256,
		.buffer_count = opts.buffer_count ?: 512,
		.buffer_size = opts.buffer_size ?: 16 << 10,
		.kernel_workers = opts.kernel_workers ?: 16,
	};
	if (config->entries > 16384 || config->buffer_size > 1 << 20 ||
	    config->buffer_count > 32768 || __builtin_popcount(config->buffer_count) != 1 ||
	    config->kernel_workers > 1024)
		return -EINVAL;
	return 0;
}

static int start_engine(struct fin_loop *loop, const struct fin_loop_opts *opts)
{
	static const char *const engines[] = { "auto", "uring", NULL };
	static const int refusal_errors[] = {
		[RING_SECCOMP] = -FIN_ESECCOMP,
		[RING_SYSCTL] = -FIN_ESYSCTL,
		[RING_OLD_KERNEL] = -FIN_EKERNEL,
		[RING_MEMLOCK] = -FIN_EMEMLOCK,
	};
	struct engine_config config;
	enum ring_refusal refusal;
	int err = read_config(&config, opts);

	if (err)
		return err;
	if (options_env_choice("FINLOOP_ENGINE", engines) < 0)
		return -FIN_EENGINE;
	err = ring_create(&loop->engine, &config, &refusal);
	return refusal_errors[refusal] ?: err;
}

int fin_loop_new(struct fin_loop **result, const struct fin_loop_opts *opts)
{
	struct fin_loop *loop = calloc(1, sizeof(*loop));
	int err;

	if (!loop)
		return -ENOMEM;
	err = start_engine(loop, opts);
	if (err) {
		free(loop);
		return err;
	}
	list_init(&loop->pending);
	list_init(&loop->idle);
	list_init(&loop->prepare);
	list_init(&loop->flush);
	list_init(&loop->immediates);
	list_init(&loop->check);
	list_init(&loop->closed);
	list_init(&loop->handles);
	list_init(&loop->remains);
	list_init(&loop->ops.spare);
	wheel_init(&loop->wheel, fin_now());
	loop->forks = loop_forks;
	*result = loop;
	return 0;
}

int fin_loop_close(struct fin_loop *loop)
{
	int err;

	if (!loop)
		return 0;
	err = loop_check_caller(loop);
	if (err)
		return err;

	loop->shutting_down = true;
	handles_close_all(loop);
	ops_cancel_all(loop);
	while (loop_is_alive(loop)) {
		err = fin_loop_run(loop, FIN_RUN_DEFAULT);
		if (err < 0)
			return err;
	}

	loop->engine->ops->destroy(loop->engine);
	handles_free_remains(loop);
	ops_free(loop);
	fds_free(loop);
	block_cache_free(&loop->blocks);
	free(loop->next_ticks.ticks);
	free(loop->microtasks.ticks);
	free(loop);
	return 0;
}

const char *fin_loop_engine(const struct fin_loop *loop)
{
	return loop->engine->ops->name;
}
