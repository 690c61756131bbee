/* SPDX-License-Identifier: MIT */
/* Child processes. A process is a handle, active until its end has been reported. */
#ifndef FINLOOP_PROCESS_H
#define FINLOOP_PROCESS_H

#include <sys/resource.h>

#include <finloop/stream.h>

#ifdef __cplusplus
extern "C" {
#endif

struct fin_process;

/**
 * enum fin_child_fd_kind - What one of a child's descriptors is.
 * @FIN_CHILD_IGNORE: /dev/null
 * @FIN_CHILD_INHERIT: a copy of one of the caller's descriptors
 * @FIN_CHILD_INPUT: a pipe that the child reads, and the caller writes
 * @FIN_CHILD_OUTPUT: a pipe that the child writes, and the caller reads
 * @FIN_CHILD_SOCKET: a Unix stream socket, which carries bytes and descriptors both ways
 */
enum fin_child_fd_kind {
	FIN_CHILD_IGNORE,
	FIN_CHILD_INHERIT,
	FIN_CHILD_INPUT,
	FIN_CHILD_OUTPUT,
	FIN_CHILD_SOCKET,
};

/**
 * struct fin_child_fd - One of a child's descriptors.
 * @number: its number in the child
 * @kind: an &enum fin_child_fd_kind
 * @stream: for a pipe or a socket, receives the caller's end, which is the caller's to close. The
 *	child's end is blocking.
 * @fd: for FIN_CHILD_INHERIT, the caller's descriptor, which may be closed as soon as the call
 *	returns
 */
struct fin_child_fd {
	int number;
	uint32_t kind;
	struct fin_stream **stream;
	int fd;
};

/**
 * enum fin_process_flag - Flags in &struct fin_process_opts.
 * @FIN_PROCESS_NEW_SESSION: the child leads a new session and process group, with no terminal
 * @FIN_PROCESS_SET_GROUP: the child has the given group, and no supplementary groups
 * @FIN_PROCESS_SET_USER: the child has the given user, and no ambient capabilities. It needs
 *	FIN_PROCESS_SET_GROUP too, so that no child keeps root's groups by an oversight.
 */
enum fin_process_flag {
	FIN_PROCESS_NEW_SESSION = 0x1,
	FIN_PROCESS_SET_GROUP = 0x2,
	FIN_PROCESS_SET_USER = 0x4,
};

/**
 * struct fin_process_opts - Options of fin_process_spawn(), which copies all that they point to.
 * @size: see FIN_OPTS()
 * @args: the arguments, from the program's name to a NULL. This is the only required member.
 * @program: the file to run (@args[0]). A name without a slash is looked for in the PATH of the
 *	child's environment, or in /usr/local/bin, /usr/bin and /bin if that has none.
 * @env: the whole environment, as "NAME=value" up to a NULL (the caller's)
 * @folder: the working directory (the caller's). The child enters it as its new user, and before it
 *	looks for @program.
 * @fds: the child's descriptors, in any order. Any of 0, 1 and 2 that is left out is /dev/null,
 *	and all others are closed.
 * @nr_fds: how many
 * @on_start: gets the process ID once the program runs. It is not called if the start fails.
 * @flags: any of &enum fin_process_flag
 * @uid: the user, with FIN_PROCESS_SET_USER
 * @gid: the group, with FIN_PROCESS_SET_GROUP
 */
struct fin_process_opts {
	size_t size;
	const char *const *args;
	const char *program;
	const char *const *env;
	const char *folder;
	const struct fin_child_fd *fds;
	size_t nr_fds;
	fin_result_cb on_start;
	uint64_t flags;
	uid_t uid;
	gid_t gid;
};

/**
 * struct fin_process_end - How a child ended.
 * @error: 0; or why the program could not be started; or -ECHILD if it has ended and its status is
 *	lost. That happens before Linux 6.15, if SIGCHLD is ignored or someone else has waited for it.
 * @step: with @error, a constant string that names what failed: "clone", "dup", "close", "setsid",
 *	"setgroups", "setgid", "setuid", "chdir", "exec" or "wait". Otherwise it is NULL.
 * @status: the exit status, or -1 after a signal or an error
 * @signal: the signal that ended it, or 0
 * @dumped_core: whether that signal left a core dump
 * @usage: what it used, with the children that it waited for. Linux counts the caller's own peak
 *	before the exec in ru_maxrss. It is all zeros if SIGCHLD is ignored or someone else has waited.
 */
struct fin_process_end {
	int error;
	const char *step;
	int status;
	int signal;
	bool dumped_core;
	struct rusage usage;
};

/**
 * typedef fin_process_cb - A child has ended, or could not be started.
 * @ctx: the pointer that was given with it
 * @process: the handle, which stays open until it is closed
 * @end: valid until the callback returns
 *
 * The child's pipes may still hold output.
 */
typedef void (*fin_process_cb)(void *ctx, struct fin_process *process,
			       const struct fin_process_end *end);

/**
 * fin_process_spawn() - Start a program in a child process.
 * @loop: the loop
 * @process: receives the handle
 * @opts: what to run, and how
 * @cb: called once, unless the handle is closed first
 * @ctx: the argument of @cb and @opts->on_start
 *
 * The child has the IDs, limits and restrictions that the calling thread has during this call, as
 * after posix_spawn(). The call does not wait for the exec, so a failure to start goes to @cb. The
 * streams and the handle can be used at once. The child starts with no signal blocked, caught or
 * ignored.
 *
 * Closing the handle or the loop neither stops the child nor keeps it from starting. The library
 * still waits for it in the background, so that it leaves no zombie.
 *
 * Return: 0; -EINVAL without arguments, for a descriptor's number that is negative or repeated, a
 * pipe without a place for its stream, or an ID without its flag; -EBADF, -EMFILE, -ENOMEM,
 * -FIN_ECLOSED or -FIN_EFORKED. After an error there is no child and no stream.
 */
int fin_process_spawn(struct fin_loop *loop, struct fin_process **process,
		      const struct fin_process_opts *opts, fin_process_cb cb, void *ctx);

/**
 * fin_process_kill() - Send a signal to a child. It never reaches another process with the same ID.
 * @process: the handle
 * @signo: the signal, or 0 to send none. A child that is still starting gets its signals in the
 *	order of the calls, once it has started or when the handle is closed.
 *
 * Return: 0; -ESRCH once its end has been reported; -EINVAL, -EPERM, -ENOMEM, -FIN_ECLOSED or
 * -FIN_EFORKED.
 */
int fin_process_kill(struct fin_process *process, int signo);

#ifdef __cplusplus
}
#endif

#endif
