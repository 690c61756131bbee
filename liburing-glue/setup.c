// SPDX-License-Identifier: MIT
/* Creating the ring, probing it, and finding out why when the kernel says no. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "ring.h"

/*
 * Completions are posted only while the loop's thread waits for them, which saves an interrupt
 * each. The ring starts disabled so that its single issuer is the thread that first waits, not
 * the one that creates it. SQPOLL is left out: it is slower at low depth, and it keeps the old
 * credentials after a process drops its privileges.
 */
#define SETUP_FLAGS                                                                            \
	(IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN | IORING_SETUP_TASKRUN_FLAG | \
	 IORING_SETUP_R_DISABLED | IORING_SETUP_SUBMIT_ALL | IORING_SETUP_CQSIZE)

#define NEEDED_FEATURES \
	(IORING_FEAT_NODROP | IORING_FEAT_FAST_POLL | IORING_FEAT_EXT_ARG | IORING_FEAT_CQE_SKIP)

#define MIN_ENTRIES    8
#define CQES_PER_SQE   4
#define PROBED_OPCODES 256

/*
 * liburing maps its queues behind TSan's back. When one thread's ring gets the address that
 * another's had, TSan has to be told that the kernel came in between.
 */
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
static char address_space;
#define note_mapped()	 __tsan_acquire(&address_space)
#define note_unmapping() __tsan_release(&address_space)
#else
#define note_mapped()	 ((void)0)
#define note_unmapping() ((void)0)
#endif

static void close_ring(struct ring *ring)
{
	note_unmapping();
	io_uring_queue_exit(&ring->uring);
}

static int probe_opcodes(struct ring *ring)
{
	struct io_uring_probe *probe;
	int err;

	probe = calloc(1, sizeof(*probe) + PROBED_OPCODES * sizeof(probe->ops[0]));
	if (!probe)
		return -ENOMEM;
	err = io_uring_register_probe(&ring->uring, probe, PROBED_OPCODES);
	for (int kind = 0; !err && kind < NR_IO_KINDS; kind++) {
		if (ring_opcode(kind) == IORING_OP_NOP)
			continue;
		if (io_uring_opcode_supported(probe, ring_opcode(kind)))
			ring->engine.takes_files[kind] = true;
		else if (io_kinds[kind].nowait)
			err = -EINVAL;
	}
	free(probe);
	return err;
}

/* A filter may allow the set-up and refuse this. A ring that is not yet enabled says EBADFD. */
static int probe_enter(struct ring *ring)
{
	int result = io_uring_enter(ring->uring.ring_fd, 0, 0, 0, NULL);

	return result == -EBADFD ? 0 : result;
}

static int open_ring(struct ring *ring, const struct ring_config *config)
{
	struct io_uring_params params = {
		.flags = SETUP_FLAGS,
		.cq_entries = config->entries * CQES_PER_SQE,
	};
	int err;

	err = io_uring_queue_init_params(config->entries, &ring->uring, &params);
	if (err)
		return err;
	note_mapped();
	if (params.features & RING_FEAT_NO_IOWAIT)
		ring->enter_flags = RING_ENTER_NO_IOWAIT;

	err = (params.features & NEEDED_FEATURES) == NEEDED_FEATURES ? 0 : -EINVAL;
	if (!err)
		err = probe_enter(ring);
	if (!err)
		err = probe_opcodes(ring);
	if (!err)
		err = ring_buffers_register(ring);
	if (err)
		close_ring(ring);
	return err;
}

/* Some kernels charge the queues to RLIMIT_MEMLOCK. A small ring is slower, but it works. */
static int open_largest_ring(struct ring *ring, struct ring_config config)
{
	if (config.entries < MIN_ENTRIES)
		config.entries = MIN_ENTRIES;
	for (;;) {
		int err = open_ring(ring, &config);

		if (err != -ENOMEM || config.entries < 2 * MIN_ENTRIES)
			return err;
		config.entries /= 2;
	}
}

static bool disabled_by_sysctl(void)
{
	FILE *file = fopen("/proc/sys/kernel/io_uring_disabled", "re");
	bool disabled;

	if (!file)
		return false;
	disabled = fgetc(file) != '0';
	fclose(file);
	return disabled;
}

static enum ring_refusal explain(int err)
{
	bool filtered = prctl(PR_GET_SECCOMP) > 0;
	struct rlimit limit;

	switch (err) {
	case -EPERM:
		if (disabled_by_sysctl())
			return RING_SYSCTL;
		return filtered ? RING_SECCOMP : RING_NOT_REFUSED;
	case -ENOSYS:
		return filtered ? RING_SECCOMP : RING_OLD_KERNEL;
	case -EINVAL:
		return RING_OLD_KERNEL;
	case -ENOMEM:
		if (!getrlimit(RLIMIT_MEMLOCK, &limit) && limit.rlim_cur != RLIM_INFINITY)
			return RING_MEMLOCK;
		return RING_NOT_REFUSED;
	default:
		return RING_NOT_REFUSED;
	}
}

/* Kernel workers belong to a thread, so their cap too has to wait until we know which. */
int ring_enable(struct ring *ring)
{
	unsigned int caps[2] = { ring->kernel_workers, ring->kernel_workers };
	int err;

	/* liburing 2.3 declares io_uring_enable_rings(), but does not export it. */
	err = io_uring_register(ring->uring.ring_fd, IORING_REGISTER_ENABLE_RINGS, NULL, 0);
	if (err)
		return err;
	ring->enabled = true;
	/* Saves a lookup in each call. A thread can do this for 16 rings; the rest go without. */
	if (io_uring_register_ring_fd(&ring->uring) == 1)
		ring->enter_flags |= IORING_ENTER_REGISTERED_RING;
	return io_uring_register_iowq_max_workers(&ring->uring, caps);
}

/*
 * The ring's own descriptor does not wake a poll for deferred work, but a registered eventfd does.
 * When the cause is a write to another eventfd, the kernel waits for an RCU grace period before it
 * signals ours. The epoll set reports at once, so it is exposed too.
 */
static int ring_expose(struct engine *engine, int set_fd)
{
	struct ring *ring = to_ring(engine);

	if (ring->event_fd < 0) {
		int fd = io_result_of(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
		int err = fd < 0 ? fd : io_uring_register_eventfd(&ring->uring, fd);

		if (err) {
			if (fd >= 0)
				close(fd);
			return err;
		}
		ring->event_fd = fd;
	}
	return add_to_set(set_fd, ring->event_fd) ?: add_to_set(set_fd, ring->set.fd);
}

static void free_ring(struct ring *ring)
{
	if (ring->event_fd >= 0)
		close(ring->event_fd);
	if (ring->set.fd >= 0)
		close(ring->set.fd);
	ring_buffers_unmap(ring);
	free(ring);
}

static void ring_destroy(struct engine *engine)
{
	close_ring(to_ring(engine));
	free_ring(to_ring(engine));
}

static const struct engine_ops ring_ops = {
	.name = "uring",
	.submit = ring_submit,
	.cancel = ring_cancel,
	.wait = ring_wait,
	.expose = ring_expose,
	.has_work = ring_has_work,
	.is_quiet = ring_is_quiet,
	.destroy = ring_destroy,
};

int ring_create(struct engine **engine, struct buffer_pool *buffers,
		const struct ring_config *config, enum ring_refusal *refusal)
{
	struct ring *ring = calloc(1, sizeof(*ring));
	int err;

	*refusal = RING_NOT_REFUSED;
	if (ring)
		engine_init(&ring->engine, &ring_ops, buffers);
	if (!ring || ring_buffers_map(ring)) {
		free(ring);
		return -ENOMEM;
	}
	ring->event_fd = -1;
	ring->set.fd = epoll_create1(EPOLL_CLOEXEC);
	err = ring->set.fd < 0 ? -errno : open_largest_ring(ring, *config);
	if (err) {
		*refusal = explain(err);
		free_ring(ring);
		return err;
	}
	ring->kernel_workers = config->kernel_workers;
	ring->has_multishot = kernel_has_sound_multishot();
	list_init(&ring->queued);
	list_init(&ring->starved);
	list_init(&ring->cancels);
	list_init(&ring->cancelling);
	*engine = &ring->engine;
	return 0;
}
