// SPDX-License-Identifier: MIT
/* Creating a loop, keeping other layers' state in it, and shutting it down. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "epoll/epoll.h"
#include "loop/handle.h"
#include "loop/op.h"
#include "ring_engine.h"
#include "util/options.h"

#define MAX_THREADS 1024

static int read_opts(struct fin_loop_opts *opts, const struct fin_loop_opts *user_opts)
{
	static const char *const engines[] = { "auto", "uring", "epoll", NULL };
	int err = fin_opts_read(opts, sizeof(*opts), user_opts);
	int engine = options_env_choice("FINLOOP_ENGINE", engines);
	long from_env = options_env_number("FINLOOP_THREADPOOL_SIZE", 4, MAX_THREADS);

	if (err)
		return err;
	if (from_env < 0)
		return -FIN_EPOOLSIZE;
	/* Not ours, but better refused at the start than when the first pool is made. */
	if (options_env_choice("FINLOOP_WATCHER", watcher_names) < 0)
		return -FIN_EWATCHER;
	if (engine < 0)
		return -FIN_EENGINE;
	/* A ring belongs to one thread. */
	if (opts->flags & FIN_LOOP_ANY_THREAD) {
		if (opts->engine == FIN_ENGINE_URING)
			return -EINVAL;
		engine = FIN_ENGINE_EPOLL;
	}
	opts->engine = opts->engine ?: (uint32_t)engine;
	opts->ring_entries = opts->ring_entries ?: 256;
	opts->buffer_count = opts->buffer_count ?: 512;
	opts->buffer_size = opts->buffer_size ?: 17 << 10;
	opts->kernel_workers = opts->kernel_workers ?: 64;
	opts->cpu_workers = opts->cpu_workers ?: from_env;
	opts->file_workers = opts->file_workers ?: 16;
	opts->resolver_workers = opts->resolver_workers ?: 128;

	if (opts->ring_entries > 16384 || opts->buffer_size > 1 << 20 ||
	    opts->buffer_count > 32768 || __builtin_popcount(opts->buffer_count) != 1 ||
	    (opts->flags &
	     ~(FIN_LOOP_FILES_ON_WORKERS | FIN_LOOP_ANY_THREAD | FIN_LOOP_FIXED_RIGHTS)))
		return -EINVAL;
	if (opts->engine > FIN_ENGINE_EPOLL || opts->kernel_workers > MAX_THREADS ||
	    opts->cpu_workers > MAX_THREADS || opts->file_workers > MAX_THREADS ||
	    opts->resolver_workers > MAX_THREADS)
		return -EINVAL;
	return 0;
}

/* Returns the error that says why there is no ring, or 0 if @err is no refusal. */
static int explain_refusal(enum ring_refusal refusal, int err)
{
	static const int errors[] = {
		[RING_SECCOMP] = -FIN_ESECCOMP,
		[RING_SYSCTL] = -FIN_ESYSCTL,
		[RING_OLD_KERNEL] = -FIN_EKERNEL,
		[RING_MEMLOCK] = -FIN_EMEMLOCK,
	};

	if (refusal != RING_NOT_REFUSED)
		return errors[refusal];
	/* A security module says no more than that it refuses. */
	return err == -EPERM || err == -EACCES ? err : 0;
}

static int create_engine(struct fin_loop *loop, const struct fin_loop_opts *opts,
			 struct engine **engine)
{
	const struct ring_config config = { opts->ring_entries, opts->kernel_workers };
	enum ring_refusal refusal;
	int err;

	if (opts->engine != FIN_ENGINE_EPOLL) {
		err = ring_create(engine, &loop->buffers, &config, &refusal);
		loop->ring_error = explain_refusal(refusal, err);
		if (!loop->ring_error || opts->engine == FIN_ENGINE_URING)
			return loop->ring_error ?: err;
	}
	return epoll_engine_create(engine, &loop->buffers);
}

static int start_io(struct fin_loop *loop, const struct fin_loop_opts *opts)
{
	const struct dispatcher_config config = {
		.max_workers = { [IO_POOL_FILE] = opts->file_workers,
				 [IO_POOL_RESOLVER] = opts->resolver_workers,
				 [IO_POOL_CPU] = opts->cpu_workers },
		.files_on_workers = opts->flags & FIN_LOOP_FILES_ON_WORKERS,
		.has_fixed_rights = opts->flags & FIN_LOOP_FIXED_RIGHTS,
	};
	struct engine *engine;
	int err = create_engine(loop, opts, &engine);

	if (err)
		return err;
	err = dispatcher_init(&loop->io, engine, &loop->pending, &loop->fds, &config);
	if (err)
		engine->ops->destroy(engine);
	return err;
}

static void trim_blocks(struct alarm *alarm)
{
	block_cache_trim(&container_of(alarm, struct fin_loop, trim_blocks)->blocks);
}

/*
 * If a standard descriptor is closed, the next eventfd, file or connection would take its number
 * and receive what the program prints. A placeholder refuses reads and writes, and closes on exec,
 * as if the number were still free. As a symbolic link, it cannot be opened through /dev/stdout
 * either. It is never closed, since the program may have replaced it.
 */
static void reserve_standard_fds(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
		int placeholder;

		if (fcntl(fd, F_GETFD) >= 0)
			continue;
		placeholder = open("/proc/self", O_PATH | O_NOFOLLOW | O_CLOEXEC);
		if (placeholder < 0)
			placeholder = epoll_create1(EPOLL_CLOEXEC);
		/* Another thread has taken the number meanwhile. */
		if (placeholder > STDERR_FILENO)
			close(placeholder);
	}
}

static int loop_init(struct fin_loop *loop, const struct fin_loop_opts *opts)
{
	struct list *lists[] = {
		&loop->pending,	   &loop->idle,	   &loop->prepare,   &loop->flush,
		&loop->immediates, &loop->check,   &loop->closed,    &loop->handles,
		&loop->closing,	   &loop->remains, &loop->ops.spare,
	};

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		list_init(lists[i]);
	buffer_pool_init(&loop->buffers, opts->buffer_count, opts->buffer_size);
	wheel_init(&loop->wheel, fin_now());
	alarm_init(&loop->trim_blocks, trim_blocks);
	loop->embedding.set_fd = -1;
	loop->any_thread = opts->flags & FIN_LOOP_ANY_THREAD;
	return start_io(loop, opts);
}

int fin_loop_new(struct fin_loop **result, const struct fin_loop_opts *user_opts)
{
	struct fin_loop_opts opts;
	struct fin_loop *loop;
	int err = read_opts(&opts, user_opts);

	if (err)
		return err;
	reserve_standard_fds();
	loop = calloc(1, sizeof(*loop));
	err = loop ? loop_init(loop, &opts) : -ENOMEM;
	if (err)
		free(loop);
	else
		*result = loop;
	return err;
}

struct local_entry {
	struct local_entry *next;
	const struct loop_local *key;
	max_align_t state[];
};

/*
 * Find the state that @key names. The first call allocates it, zeroed, and returns NULL if that
 * fails. It then stays at one address for as long as the loop lives.
 */
void *loop_local(struct fin_loop *loop, const struct loop_local *key)
{
	struct local_entry *entry;

	for (entry = loop->locals; entry; entry = entry->next) {
		if (entry->key == key)
			return entry->state;
	}
	entry = calloc(1, sizeof(*entry) + key->size);
	if (!entry)
		return NULL;
	entry->key = key;
	entry->next = loop->locals;
	loop->locals = entry;
	return entry->state;
}

static void locals_free(struct fin_loop *loop)
{
	while (loop->locals) {
		struct local_entry *entry = loop->locals;

		loop->locals = entry->next;
		if (entry->key->destroy)
			entry->key->destroy(entry->state);
		free(entry);
	}
}

static int run_out(struct fin_loop *loop)
{
	int alive;

	do
		alive = fin_loop_run(loop, FIN_RUN_DEFAULT);
	while (alive > 0);
	return alive;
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
	loop->refs = 0;
	mailbox_refuse_posts(&loop->io.workers.mailbox);
	dispatcher_collect(&loop->io);
	handles_close_all(loop, false);
	ops_cancel_all(loop);
	err = run_out(loop);
	if (err)
		return err;
	handles_close_all(loop, true);
	err = run_out(loop);
	if (err)
		return err;
	dispatcher_stop(&loop->io);
	err = run_out(loop);
	if (err)
		return err;

	handles_free_remains(loop);
	if (loop_is_embedded(loop))
		embedding_free(loop);
	dispatcher_free(&loop->io);
	buffer_pool_free(&loop->buffers);
	ops_free(loop);
	locals_free(loop);
	fd_table_free(&loop->fds);
	block_cache_free(&loop->blocks);
	free(loop->next_ticks.ticks);
	free(loop->microtasks.ticks);
	free(loop);
	return 0;
}

const char *fin_loop_engine(const struct fin_loop *loop)
{
	return loop->io.engine->ops->name;
}

int fin_loop_ring_error(const struct fin_loop *loop)
{
	return loop->ring_error;
}

const char *fin_version(void)
{
	return FIN_VERSION;
}
