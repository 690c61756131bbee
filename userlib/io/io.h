/* SPDX-License-Identifier: MIT */
/* A struct io, called "an io" throughout, is one request: its arguments and its result. */
#ifndef IO_IO_H
#define IO_IO_H

#include <errno.h>
#include <linux/openat2.h>
#include <poll.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/types.h>

#include "util/iov.h"
#include "util/task.h"

#define IO_POSITION   ((int64_t)-1) /* As an offset: use and advance the file's own position. */
#define IO_MAX_LEN    0x7ffff000U   /* The most that Linux transfers in one call. */
#define IO_STATX_MASK (STATX_BASIC_STATS | STATX_BTIME)

enum io_kind {
#define IO_KIND(name, ...) IO_##name,
#include "io/kinds.def"
#undef IO_KIND
	NR_IO_KINDS
};

/* Which members of struct io a kind reads, besides fd. */
enum io_arguments {
	IO_ARGS_NONE,
	IO_ARGS_EVENTS, /* events */
	IO_ARGS_BUFFER, /* buf and len, which for a connect are the address; offset */
	IO_ARGS_LENT, /* len, which is 0 for a whole buffer. The engine lends one: see buffer_id. */
	IO_ARGS_VECTOR,	 /* buf and len are an array of struct iovec; offset */
	IO_ARGS_MESSAGE, /* buf is a struct msghdr, or an array of len struct mmsghdr */
	IO_ARGS_FILE,	 /* file */
	IO_ARGS_JOB,	 /* job */
};

enum io_trait {
	IO_INPUT = 0x01,
	IO_OUTPUT = 0x02,
	/*
	 * The io completes, with the events that are ready, as soon as the call could succeed. Its
	 * owner then makes the call with io_call_now(), as often as it wants a result. So no
	 * connection or datagram leaves the kernel after the owner has stopped wanting them.
	 */
	IO_ON_DEMAND = 0x04,
	IO_CHANGES_FILE = 0x08, /* It uses a descriptor that may be open for writing. */
	IO_RETURNS_FD = 0x10,
	IO_SLOW = 0x20,	    /* It can take seconds, so such calls may not occupy every worker. */
	IO_MUST_RUN = 0x40, /* If no worker can be started, the loop's own thread makes the call. */
	/* The checks of its inline form cost so much that one worker is quicker over a batch. */
	IO_BATCHES = 0x80,
};

enum io_pool {
	IO_POOL_FILE,
	IO_POOL_RESOLVER,
	IO_POOL_CPU,
	NR_IO_POOLS,
	IO_POOL_NONE = NR_IO_POOLS,
};

/* What the owner of an io knows of its descriptor, which saves asking the kernel. */
enum io_hint {
	/* It is neither a regular file nor a block device. */
	IO_POLLABLE = 0x1,
	/* It is closed only by fd_close(), so an engine may keep state for it. */
	IO_LONG_LIVED = 0x2,
	/* One read takes all that it has, as with an eventfd. */
	IO_ONE_READ_EMPTIES = 0x4,
};

enum io_state {
	IO_IDLE,      /* It is not in flight, and its owner may change it. */
	IO_UNDECIDED, /* The dispatcher will choose its tier before the next poll. */
	IO_QUEUED,    /* The engine has it, and the kernel has not seen it. */
	IO_RUNNING,   /* The kernel has it, or the engine is waiting for its descriptor. */
	IO_ON_WORKER, /* A thread pool has it. */
	IO_DONE,      /* It has its result, and its task is queued. */
};

/* What an io needs, which decides where it runs. */
enum io_need {
	NEEDS_UNKNOWN, /* It has not been looked at, and may go to a worker like that. */
	NEEDS_NOTHING, /* It has been made inline. */
	NEEDS_PEER,    /* It waits for a descriptor that can be polled, as any engine can. */
	NEEDS_DISK,    /* It waits for storage. The engine takes it if it can, or else a worker. */
	/* The same, but starting it cannot wait, as when a read has already asked for its pages. */
	NEEDS_DISK_NOWAIT,
	NEEDS_THREAD, /* It may be quick, but the kernel does not promise that. */
	NEEDS_DEVICE, /* A character device: the engine waits for it, and a worker makes the call. */
};

/* The arguments of file calls, which are too many to keep in every io. */
struct file_args {
	const char *path;
	const char *to_path; /* The second path of a call that has two, relative to to_fd. */
	int to_fd;
	int flags;
	mode_t mode;
	uid_t uid;
	gid_t gid;
	int64_t offset;
	int64_t to_offset;
	int64_t size;
	struct timespec times[2];
	const void *data;
	void *out;	     /* Where the call writes what it finds. */
	struct open_how how; /* The engine's, for an open. */
};

/* The io, its descriptor and all that it points to must stay valid until its task runs. */
struct io {
	struct task task; /* It runs on the loop's thread once the io is done. */

	/* The arguments. The owner sets them, and nobody changes them while the io is in flight. */
	union {
		void *buf;
		struct file_args *file;
		ssize_t (*job)(struct io *io); /* It fails as a system call does. */
		unsigned int events;	       /* As for poll(2). */
	};
	int64_t offset;
	uint32_t len;
	int fd;
	uint8_t kind;
	uint8_t hints;

	/* The result. If the kind borrows a buffer and result is above 0, buffer_id says which. */
	uint16_t buffer_id;
	int result; /* A count or a descriptor, or a negative error. */

	/* These go with a result above 0 from an IO_RECV_LENT. */
	int16_t error_behind; /* 0, or the error with which the connection ended after those bytes. */
	bool has_filled : 1;  /* It has taken all that it could, so the socket probably has more. */
	bool has_emptied : 1; /* TCP had nothing behind the bytes, not even a FIN. */
	/*
	 * The kernel goes on receiving. The owner must submit the io again from its task, and can then cancel
	 * it. All the results until this is false fit in one buffer together.
	 */
	bool is_multishot : 1;

	/* These are private to whoever carries the io out. */
	uint8_t state;
	uint8_t need;	/* An enum io_need. */
	bool cancelled; /* True if a cancel was asked for, whether or not it took effect. */
	uint8_t engine_flags;
	uint8_t job_state;
};

struct inline_context;

/* A row of kinds.def. */
struct io_kind_info {
	enum io_need (*inline_form)(struct inline_context *context, struct io *io);
	int (*nowait)(struct io *io);
	ssize_t (*blocking)(struct io *io);
	uint8_t arguments;
	uint8_t traits;
	uint8_t pool;
};

extern const struct io_kind_info io_kinds[NR_IO_KINDS];

static inline struct io *to_io(struct list *link)
{
	return container_of(link, struct io, task.link);
}

static inline bool io_has(const struct io *io, unsigned int traits)
{
	return io_kinds[io->kind].traits & traits;
}

static inline enum io_pool io_pool_of(const struct io *io)
{
	return io_kinds[io->kind].pool;
}

static inline bool io_takes(const struct io *io, enum io_arguments arguments)
{
	return io_kinds[io->kind].arguments == arguments;
}

/* Whether it is a read or a write that works on both pollable descriptors and files. */
static inline bool io_is_transfer(const struct io *io)
{
	return io_has(io, IO_INPUT | IO_OUTPUT) && io_pool_of(io) != IO_POOL_NONE;
}

/* How many bytes a read or a write is for. */
static inline size_t io_transfer_len(const struct io *io)
{
	return io_takes(io, IO_ARGS_VECTOR) ? (size_t)iov_total(io->buf, io->len) : io->len;
}

/* The events that a descriptor has to report before it is worth trying the call. */
static inline unsigned int io_events(const struct io *io)
{
	if (io_takes(io, IO_ARGS_EVENTS))
		return io->events;
	return io_has(io, IO_INPUT) ? POLLIN : POLLOUT;
}

static inline bool io_is_busy(const struct io *io)
{
	return io->state != IO_IDLE;
}

/* Whether it has its result, and is waiting for its task to run. */
static inline bool io_is_done(const struct io *io)
{
	return io->state == IO_DONE;
}

/* Give the io its result, and move its task to @queue. */
static inline void io_finish(struct list *queue, struct io *io, int result)
{
	io->result = result;
	io->state = IO_DONE;
	list_move_to_end(queue, &io->task.link);
}

/* An io's task calls this first. It marks the io idle and returns the result. */
static inline int io_take(struct io *io)
{
	io->state = IO_IDLE;
	return io->result;
}

/* Make the no-wait form of an IO_ON_DEMAND call. Returns its result, or -EAGAIN. */
static inline int io_call_now(struct io *io)
{
	return io_kinds[io->kind].nowait(io);
}

/* Prepare to read a descriptor that delivers events, such as an eventfd. */
static inline void io_init_reader(struct io *io, int fd, void *buf, size_t len,
				  void (*run)(struct task *task))
{
	*io = (struct io){
		.kind = IO_READ,
		.hints = IO_POLLABLE | IO_LONG_LIVED,
		.fd = fd,
		.buf = buf,
		.len = len,
		.offset = IO_POSITION,
	};
	task_init(&io->task, run);
}

/* Turn the return value of a system call into a result. */
static inline int io_result_of(ssize_t value)
{
	return value < 0 ? -errno : (int)value;
}

static inline int io_call_blocking(struct io *io)
{
	return io_result_of(io_kinds[io->kind].blocking(io));
}

/* The reverse of io_result_of(): turn a count or a negative error into what a job returns. */
static inline ssize_t set_errno(ssize_t result)
{
	if (result >= 0)
		return result;
	errno = (int)-result;
	return -1;
}

#endif
