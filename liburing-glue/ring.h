/* SPDX-License-Identifier: MIT */
/*
 * The io_uring engine's state, shared by the files of this directory.
 *
 * An io waits on a list of ours until wait() copies it into the submission queue. So submitting
 * cannot fail, a queue of any size serves any number of operations, and most cancels never reach
 * the kernel.
 */
#ifndef GLUE_RING_H
#define GLUE_RING_H

#include <liburing.h>

#include "ring_engine.h"

/* From Linux 6.15, and so newer than the oldest headers that we build with. */
#define RING_FEAT_NO_IOWAIT  (1U << 17)
#define RING_ENTER_NO_IOWAIT (1U << 7)

#define RING_BUFFER_GROUP 0

#define RING_MAX_SQES 2 /* For one io. */

/* Which of an io's entries a completion is for. It is added to the io's address. */
enum ring_tag {
	TAG_MAIN,
	TAG_FENCE,
	NR_TAGS
};

/* The engine_flags of an io. */
enum ring_io_flag {
	RING_IO_POLLING = 0x1,	    /* It is waiting for readiness before another try. */
	RING_IO_SOCKET_EMPTY = 0x2, /* The last receive emptied the socket. */
	RING_IO_IN_SET = 0x4,	    /* Its socket is in the epoll set. */
	RING_IO_NO_OFFSET = 0x8,    /* Its descriptor has refused the offset, as a socket does. */
	RING_IO_TCP = 0x10, /* It is an IO_RECV_LENT, and its socket has been found to be TCP, */
	RING_IO_NOT_TCP = 0x20,	  /* or not to be. */
	RING_IO_MULTISHOT = 0x40, /* Its latest receive was started as one. */
};

/* The receive buffers that the kernel has been given to choose from. */
struct provided_buffers {
	struct io_uring_buf_ring *queue;
	uint32_t count;
	uint32_t window; /* The most that it is given. */
	uint32_t waits_since_shortage;
};

struct epoll_set {
	int fd;
	uint32_t nr_waiting;
	bool is_polled; /* True while the ring has a poll of the set. */
};

struct ring {
	struct engine engine;
	struct io_uring uring;
	struct provided_buffers provided;
	struct epoll_set set;
	struct list queued;	 /* The ios that the kernel has yet to see, oldest first. */
	struct list starved;	 /* Receives that found no buffer. */
	struct list cancels;	 /* Running ios whose cancel has yet to be sent. */
	struct list cancelling;	 /* Those that wait for a peer, once it has been sent. */
	uint32_t writes_running; /* Those that could raise SIGPIPE or SIGXFSZ on our thread. */
	uint32_t enter_flags;
	uint32_t kernel_workers;
	int event_fd; /* The kernel writes it when it has work for us, or -1: see ring_expose(). */
	bool enabled;
	bool has_multishot;
};

static inline struct ring *to_ring(struct engine *engine)
{
	return container_of(engine, struct ring, engine);
}

static inline bool io_waits_for_peer(const struct io *io)
{
	return io->need == NEEDS_PEER || io->need == NEEDS_DEVICE;
}

/* A kernel worker blocks the signals that its writes raise. */
static inline bool io_may_raise_signal(const struct io *io)
{
	return io_is_transfer(io) && io_has(io, IO_OUTPUT) && io->need == NEEDS_PEER;
}

/*
 * A kernel worker lets go of a file a moment after it has posted the completion. A close in that
 * moment leaves the file open for writing, and executing it fails with ETXTBSY. A linked request
 * starts only once the worker has let go, so these are followed by a no-op, and end with it.
 */
static inline bool io_is_fenced(const struct io *io)
{
	return io_has(io, IO_CHANGES_FILE) && !io_waits_for_peer(io);
}

/* Whether its wait must not hold its descriptor open: see epoll_set.c. */
static inline bool io_waits_in_set(const struct io *io)
{
	return io_has(io, IO_ON_DEMAND) && !io_has(io, IO_OUTPUT);
}

/* An exposed set is always polled, or a descriptor that nobody waits for would keep it readable. */
static inline bool epoll_set_needs_poll(const struct ring *ring)
{
	return (ring->set.nr_waiting || ring->event_fd >= 0) && !ring->set.is_polled;
}

static inline void ring_tag(struct io_uring_sqe *sqe, struct io *io, enum ring_tag tag)
{
	io_uring_sqe_set_data(sqe, (char *)io + tag);
}

/* setup.c */
int ring_enable(struct ring *ring);

/* prep.c */
int ring_opcode(enum io_kind kind);
void ring_prep(struct io_uring_sqe *sqe, const struct io *io);

/* receive.c */
bool kernel_has_sound_multishot(void);
void ring_prep_receive(struct ring *ring, struct io_uring_sqe *sqe, struct io *io);
bool ring_take_received(struct ring *ring, struct io *io, int result, uint32_t flags);

/* submit.c */
void ring_submit(struct engine *engine, struct io *io);
void ring_cancel(struct engine *engine, struct io *io);
void ring_repeat_cancels(struct ring *ring);
bool ring_fill(struct ring *ring);

/* complete.c */
int ring_wait(struct engine *engine, uint64_t timeout_ns);
bool ring_is_quiet(const struct engine *engine);
bool ring_has_work(const struct engine *engine);

/* epoll_set.c */
int epoll_set_wait(struct ring *ring, struct io *io);
void epoll_set_cancel(struct ring *ring, struct io *io);
void epoll_set_start_poll(struct ring *ring);
void epoll_set_collect(struct ring *ring);

/* buffers.c */
int ring_buffers_map(struct ring *ring);
int ring_buffers_register(struct ring *ring);
void ring_buffers_unmap(struct ring *ring);
void ring_note_shortage(struct ring *ring);
void ring_provide(struct ring *ring);

#endif
