/* SPDX-License-Identifier: GPL-2.0 */
/* Starting children for a test, and recording what becomes of them. */
#ifndef SELFTESTS_CHILDREN_H
#define SELFTESTS_CHILDREN_H

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "rig.h"

#define STRINGS(...)  ((const char *[]){ __VA_ARGS__, NULL })
#define SHELL(script) .args = STRINGS("sh", "-c", script)
#define OPTS(...)     FIN_OPTS(fin_process_opts, __VA_ARGS__)
/* A shell that says when it is ready, and exits with 7 when its input ends. */
#define WAITING SHELL("echo ready; read line; exit 7")

struct child {
	struct fin_process *process;
	struct fin_stream *input, *output;
	struct sink said;
	struct fin_process_end end;
	pid_t pid;
	int ends;
};

static inline void child_started(void *child, ssize_t pid)
{
	((struct child *)child)->pid = (pid_t)pid;
}

static inline void child_ended(void *ctx, struct fin_process *process,
			       const struct fin_process_end *end)
{
	struct child *child = ctx;

	CHECK(process == child->process && !child->ends++);
	child->end = *end;
}

/* Unless @opts has descriptors, the child gets pipes for its input and output. */
static inline int try_start(struct child *child, struct fin_process_opts *opts)
{
	const struct fin_child_fd fds[] = {
		{ .number = 0, .kind = FIN_CHILD_INPUT, .stream = &child->input },
		{ .number = 1, .kind = FIN_CHILD_OUTPUT, .stream = &child->output },
	};
	struct fin_process_opts all = *opts;
	int err;

	*child = (struct child){ 0 };
	all.on_start = child_started;
	if (!all.fds) {
		all.fds = fds;
		all.nr_fds = 2;
	}
	err = fin_process_spawn(loop, &child->process, &all, child_ended, child);
	if (!err && child->output)
		MUST(fin_stream_read(child->output, collect, &child->said));
	return err;
}

static inline void start(struct child *child, struct fin_process_opts *opts)
{
	MUST(try_start(child, opts));
}

static inline void await_ready(struct child *child)
{
	RUN_UNTIL(child->pid && child->said.len);
}

static inline void await_end(struct child *child)
{
	if (child->input)
		fin_stream_end(child->input);
	child->input = NULL;
	RUN_UNTIL(child->ends && (!child->output || child->said.ends));
	fin_close(child->output);
	child->output = NULL;
}

/* Returns the child's output. */
static inline const char *run(struct child *child, struct fin_process_opts *opts)
{
	start(child, opts);
	await_end(child);
	return child->said.text;
}

static inline bool failed_at(const struct child *child, const char *step, int error)
{
	return child->end.error == error && !strcmp(child->end.step, step) && !child->pid &&
	       child->end.status == -1;
}

/* A zombie counts too. */
static inline bool has_children(void)
{
	siginfo_t info;

	return !waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT | __WALL);
}

static inline void await_no_children(void)
{
	POLL_UNTIL(!has_children() && !count_threads("finloop-child"));
}

static inline const char *proc_path(const struct child *child, const char *name)
{
	static char path[64];

	snprintf(path, sizeof(path), "/proc/%d/%s", child->pid, name);
	return path;
}

static inline bool status_has(const struct child *child, const char *text)
{
	char status[4096] = "";

	MUST(file_read(proc_path(child, "status"), status, sizeof(status) - 1));
	return strstr(status, text);
}

#endif
