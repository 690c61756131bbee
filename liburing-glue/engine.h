/* SPDX-License-Identifier: MIT */
/*
 * The engine seam. Code above it describes an operation in a struct io and gets one result; an
 * engine carries it out. Generations, deadlines and resuming short writes are not its business.
 */
#ifndef GLUE_ENGINE_H
#define GLUE_ENGINE_H

#include <signal.h>
#include <stdint.h>

#include "list.h"

#define NS_PER_SEC 1000000000

/* Something to run later. It is on at most one queue, and leaves it by list_remove(). */
struct task {
	struct list link;
	void (*run)(struct task *task);
};

/* Beside each kind are the fields that it reads besides fd. The result is the system call's. */
enum io_kind {
	/* Every engine does these. */
	IO_POLL,      /* flags: events */
	IO_CONNECT,   /* addr, len: the peer */
	IO_RECV,      /* addr, len */
	IO_RECV_LENT, /* on success, addr is a buffer of the engine's: see put_buffer() */
	IO_READ_LENT, /* the same, from anything else that can be polled */
	IO_SEND,      /* addr, len */
	IO_SENDMSG,   /* addr: struct msghdr */

	/* Every engine does these on a descriptor that can be polled. */
	IO_READ,   /* addr, len, offset */
	IO_WRITE,  /* addr, len, offset */
	IO_READV,  /* addr, len: struct iovec; offset */
	IO_WRITEV, /* addr, len: struct iovec; offset */

	/* An engine does those of these that are in its kinds. */
	IO_OPEN,     /* path, flags, len: mode */
	IO_OPEN_HOW, /* path, addr: struct open_how */
	/*
	 * path; addr, len (at least 8). Opens for reading, and reads what is at hand. The result is
	 * how much, and drained tells if that was all. Only this io can read, poll and close fd.
	 */
	IO_OPEN_READ,
	IO_CLOSE,
	IO_FSYNC,
	IO_FDATASYNC,
	IO_FTRUNCATE, /* size */
	IO_FALLOCATE, /* flags, offset, size */
	IO_STATX,     /* path, flags, addr: struct statx */
	IO_RENAME,    /* path, addr: the new one */
	IO_LINK,      /* path, addr: the new one */
	IO_SYMLINK,   /* path: the target, addr: the link */
	IO_UNLINK,    /* path, flags */
	IO_MKDIR,     /* path, len: mode */
	IO_ENGINE_KINDS,

	/* No engine does these. Each runs call() on a worker, from a crew of its own. */
	IO_FILE_CALL = IO_ENGINE_KINDS,
	IO_RESOLVER_CALL,
	IO_CPU_CALL,
};

#define IO_BIT(kind)  (UINT32_C(1) << (kind))
#define IO_FILE_KINDS (IO_BIT(IO_ENGINE_KINDS) - IO_BIT(IO_READ))

enum io_state {
	IO_IDLE,    /* its owner's */
	IO_QUEUED,  /* the engine's, and the kernel has not seen it */
	IO_RUNNING, /* the kernel's */
	IO_WORKING, /* a worker's, and unknown to the engine */
	IO_DONE,    /* on the done list, with its result */
};

#define IO_POSITION UINT64_MAX	/* as an offset: use and advance the file's own */
#define IO_MAX_LEN  0x7ffff000U /* the most that Linux moves in one call */

/* The io, its descriptor and all that it points to must stay valid until its task runs. */
struct io {
	struct task task;
	uint8_t kind;
	uint8_t state;
	bool cancelled : 1; /* a cancel was asked for, whether or not it won */
	bool drained : 1;   /* the last receive emptied the socket, so the next will have to wait */
	bool polling : 1;   /* private to the engine: waiting for readiness before another try */
	bool direct : 1;    /* private to the engine: fd is not a descriptor of the process */
	bool pollable : 1;  /* fd is known to be no regular file */
	bool lasting : 1;   /* forget() is called before fd is closed */
	uint8_t job;	    /* private to the workers */
	int fd;
	union {
		void *addr;
		uint64_t size;
	};
	union {
		uint64_t offset;
		const char *path;
		int (*call)(struct io *io);
	};
	uint32_t len;
	uint32_t flags;
	int result;
};

struct engine;

struct engine_ops {
	const char *name;
	/* Cannot fail. The operation starts no later than the next wait(). */
	void (*submit)(struct engine *engine, struct io *io);
	/* The io still completes, with -ECANCELED or its real result. */
	void (*cancel)(struct engine *engine, struct io *io);
	/*
	 * Start what is queued, wait up to @timeout_ns (UINT64_MAX: for ever) if the done list is
	 * empty, and add to that list. May return early. The first call binds the engine to its
	 * thread. Input leaves a socket only in here, so between calls a peek sees whatever no
	 * IO_DONE receive holds.
	 */
	int (*wait)(struct engine *engine, uint64_t timeout_ns);
	void (*put_buffer)(struct engine *engine, void *buffer);
	/* A lasting descriptor is about to be closed. */
	void (*forget)(struct engine *engine, int fd);
	/* Nothing may be queued or running. */
	void (*destroy)(struct engine *engine);
};

struct engine {
	const struct engine_ops *ops;
	uint32_t kinds;	  /* IO_BIT() of each that it does on any descriptor */
	struct list done; /* the tasks of completed ios, oldest first */
	/*
	 * The ios that wait() found it cannot carry out, none of which has had any effect. The
	 * caller gives them to workers as soon as wait() returns, before any can be cancelled.
	 */
	struct list declined;
};

static inline struct io *to_io(struct list *link)
{
	return container_of(link, struct io, task.link);
}

static inline bool io_transfers(const struct io *io)
{
	return io->kind >= IO_RECV && io->kind <= IO_WRITEV;
}

static inline bool io_is_output(const struct io *io)
{
	return IO_BIT(io->kind) &
	       (IO_BIT(IO_SEND) | IO_BIT(IO_SENDMSG) | IO_BIT(IO_WRITE) | IO_BIT(IO_WRITEV));
}

static inline bool io_borrows_buffer(const struct io *io)
{
	return io->kind == IO_RECV_LENT || io->kind == IO_READ_LENT;
}

static inline void io_finish(struct engine *engine, struct io *io, int result)
{
	io->result = result;
	io->state = IO_DONE;
	list_move_to_end(&engine->done, &io->task.link);
}

/* quirks.c */
bool io_awaits_first_writer(const struct io *io);
bool io_needs_worker(const struct io *io);

/* write_signals.c */
struct write_signals {
	sigset_t mask;	  /* the thread's own, to be restored */
	sigset_t discard; /* those that were not pending already */
};

void write_signals_block(struct write_signals *signals);
void write_signals_restore(struct write_signals *signals);

/* Set between receive buffers, so that their first bytes do not all compete for one cache set. */
#define BUFFER_GAP 64

struct engine_config {
	uint32_t entries;
	uint32_t buffer_count; /* a power of two */
	uint32_t buffer_size;
	uint32_t kernel_workers;
	uint32_t masked_kinds; /* to treat as if the kernel had no opcode for them */
};

/* Why there is no ring, where errno alone would mislead. */
enum ring_refusal {
	RING_NOT_REFUSED,
	RING_SECCOMP,
	RING_SYSCTL,
	RING_OLD_KERNEL,
	RING_MEMLOCK,
};

int ring_create(struct engine **engine, const struct engine_config *config,
		enum ring_refusal *refusal);

#endif
