/* SPDX-License-Identifier: MIT */
/*
 * The inline forms: file calls on the loop's own thread. Each first has the kernel show that the
 * call will not wait for storage. If it cannot, or if anything unexpected happens, the form returns
 * -EAGAIN without having had any effect, and a slower tier makes the plain call.
 */
#ifndef IO_INLINE_H
#define IO_INLINE_H

#include "io/fd.h"
#include "io/mount.h"

/* The most that one inline call copies. */
#define MAX_INLINE_BYTES (256 << 10)

/*
 * The dispatcher makes its choices in rounds, one before each poll. No user code runs during a
 * round, so what has been learnt of a descriptor's number stays true until the round ends.
 */
struct inline_context {
	struct mount_table mounts;
	uint64_t round;
	uint64_t now_ns;     /* When the round began. */
	uint64_t changed_ns; /* When the loop last had a call that opens or changes a file. */
	size_t copied;	     /* How many bytes this round has moved. */
	bool lacks_openat2;
};

/* inline_path.c */
int inline_open(struct inline_context *context, struct io *io);
int inline_close(struct inline_context *context, struct io *io);
int inline_statx(struct inline_context *context, struct io *io);
int inline_access(struct inline_context *context, struct io *io);
int inline_readlink(struct inline_context *context, struct io *io);
int inline_read_file(struct inline_context *context, struct io *io);
int inline_read_beneath(struct inline_context *context, struct io *io);

/* inline_transfer.c */
int inline_transfer(struct inline_context *context, struct io *io, struct fd_facts *facts);
void facts_refresh(struct inline_context *context, const struct io *io, struct fd_facts *facts);
bool facts_say_direct(struct inline_context *context, const struct io *io, struct fd_facts *facts,
		      bool must_be_exact);

#endif
