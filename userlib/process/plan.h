/* SPDX-License-Identifier: MIT */
/* A plan is all that a child needs in order to start, copied from the caller's options. */
#ifndef PROCESS_PLAN_H
#define PROCESS_PLAN_H

#include <finloop/process.h>

struct plan_fd {
	struct fin_child_fd wanted;
	struct fin_stream *stream; /* The parent's end, until the caller is given it. */
	int source;		   /* What the child is to get, or -1 for /dev/null. */
	int moved_to;		   /* Where the child has source, as it rearranges its own table. */
};

struct plan {
	char **args;
	char **env;
	char **paths; /* The files to try, in order, up to a NULL. */
	char *dir;
	uint64_t flags;
	uid_t uid;
	gid_t gid;
	size_t nr_fds;
	struct plan_fd fds[]; /* They are sorted by number, and start with 0, 1 and 2. */
};

/* Call this before opening anything, which could take the number of a closed descriptor in @opts. */
int plan_check(const struct fin_process_opts *opts);
int plan_new(struct fin_loop *loop, struct plan **plan, const struct fin_process_opts *opts);
/* Call this once, when the child has its own copies of its pipes and sockets. */
void plan_close_child_ends(const struct plan *plan);
void plan_free(struct plan *plan);

#endif
