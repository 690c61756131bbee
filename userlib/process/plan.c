// SPDX-License-Identifier: MIT
/* Checking and copying the options of a child, and opening its pipes. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include <finloop/handle.h>

#include "process/plan.h"

#define KNOWN_FLAGS	(FIN_PROCESS_NEW_SESSION | FIN_PROCESS_SET_GROUP | FIN_PROCESS_SET_USER)
#define DEFAULT_PATH	"/usr/local/bin:/usr/bin:/bin"
#define NR_STANDARD_FDS 3

static bool has_stream(const struct fin_child_fd *fd)
{
	return fd->kind >= FIN_CHILD_INPUT;
}

/* To the kernel, an ID of -1 means that the old one stays. */
static bool ids_are_valid(const struct fin_process_opts *opts)
{
	bool sets_user = opts->flags & FIN_PROCESS_SET_USER;
	bool sets_group = opts->flags & FIN_PROCESS_SET_GROUP;

	return (sets_user ? sets_group && opts->uid != (uid_t)-1 : !opts->uid) &&
	       (sets_group ? opts->gid != (gid_t)-1 : !opts->gid);
}

int plan_check(const struct fin_process_opts *opts)
{
	if (!opts->args || !opts->args[0] || (opts->flags & ~KNOWN_FLAGS) || !ids_are_valid(opts) ||
	    (opts->nr_fds && !opts->fds))
		return -EINVAL;
	for (size_t i = 0; i < opts->nr_fds; i++) {
		const struct fin_child_fd *fd = &opts->fds[i];

		if (fd->number < 0 || fd->kind > FIN_CHILD_SOCKET || has_stream(fd) != !!fd->stream)
			return -EINVAL;
		if (fd->kind == FIN_CHILD_INHERIT && fcntl(fd->fd, F_GETFD) < 0)
			return -EBADF;
	}
	return 0;
}

/* The array and its strings are one allocation. */
static char **copy_strings(const char *const *strings)
{
	size_t count = 0, len = 0;
	char **copy, *text;

	while (strings && strings[count])
		len += strlen(strings[count++]) + 1;
	copy = malloc((count + 1) * sizeof(*copy) + len);
	if (!copy)
		return NULL;
	text = (char *)(copy + count + 1);
	for (size_t i = 0; i < count; i++) {
		copy[i] = text;
		text = stpcpy(text, strings[i]) + 1;
	}
	copy[count] = NULL;
	return copy;
}

/* The directories to look in, with colons between them. An empty one adds nothing to the name. */
static const char *search_path(const char *program, char *const *env)
{
	if (!*program || strchr(program, '/'))
		return "";
	for (; *env; env++) {
		if (!strncmp(*env, "PATH=", strlen("PATH=")))
			return *env + strlen("PATH=");
	}
	return DEFAULT_PATH;
}

static char **list_paths(const char *program, const char *dirs)
{
	size_t count = 1;
	char **paths, *text;

	for (const char *c = dirs; *c; c++)
		count += *c == ':';
	paths = malloc((count + 1) * sizeof(*paths) + strlen(dirs) +
		       count * (strlen(program) + sizeof("/")));
	if (!paths)
		return NULL;
	text = (char *)(paths + count + 1);
	for (size_t i = 0; i < count; i++) {
		size_t len = strcspn(dirs, ":");

		paths[i] = text;
		text = mempcpy(text, dirs, len);
		if (len)
			*text++ = '/';
		text = stpcpy(text, program) + 1;
		dirs += len + 1;
	}
	paths[count] = NULL;
	return paths;
}

static int copy_text(struct plan *plan, const struct fin_process_opts *opts)
{
	const char *program = opts->program ?: opts->args[0];

	plan->args = copy_strings(opts->args);
	plan->env = copy_strings(opts->env ?: (const char *const *)environ);
	if (!plan->args || !plan->env)
		return -ENOMEM;
	plan->paths = list_paths(program, search_path(program, plan->env));
	plan->dir = opts->folder ? strdup(opts->folder) : NULL;
	return !plan->paths || (opts->folder && !plan->dir) ? -ENOMEM : 0;
}

static int by_number(const void *a, const void *b)
{
	return ((const struct plan_fd *)a)->wanted.number -
	       ((const struct plan_fd *)b)->wanted.number;
}

static int list_fds(struct plan *plan, const struct fin_process_opts *opts)
{
	bool is_listed[NR_STANDARD_FDS] = { false };

	for (size_t i = 0; i < opts->nr_fds; i++) {
		plan->fds[plan->nr_fds++] = (struct plan_fd){ .wanted = opts->fds[i],
							      .source = -1 };
		if (opts->fds[i].number < NR_STANDARD_FDS)
			is_listed[opts->fds[i].number] = true;
	}
	for (int number = 0; number < NR_STANDARD_FDS; number++) {
		if (!is_listed[number])
			plan->fds[plan->nr_fds++] = (struct plan_fd){ .wanted.number = number,
								      .source = -1 };
	}
	qsort(plan->fds, plan->nr_fds, sizeof(*plan->fds), by_number);
	for (size_t i = 1; i < plan->nr_fds; i++) {
		if (!by_number(&plan->fds[i - 1], &plan->fds[i]))
			return -EINVAL;
	}
	return 0;
}

static int open_stream(struct fin_loop *loop, struct plan_fd *fd)
{
	int ends[2], ours = fd->wanted.kind == FIN_CHILD_INPUT, err;

	if (fd->wanted.kind == FIN_CHILD_SOCKET)
		err = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
	else
		err = pipe2(ends, O_CLOEXEC);
	if (err)
		return -errno;
	fd->source = ends[!ours];
	err = fin_stream_adopt(loop, &fd->stream, ends[ours]);
	if (err)
		close(ends[ours]);
	return err;
}

void plan_close_child_ends(const struct plan *plan)
{
	for (const struct plan_fd *fd = plan->fds; fd < plan->fds + plan->nr_fds; fd++) {
		if (has_stream(&fd->wanted) && fd->source >= 0)
			close(fd->source);
	}
}

static int open_fds(struct fin_loop *loop, struct plan *plan)
{
	struct plan_fd *end = plan->fds + plan->nr_fds;
	int err = 0;

	for (struct plan_fd *fd = plan->fds; fd < end && !err; fd++) {
		if (has_stream(&fd->wanted))
			err = open_stream(loop, fd);
		else if (fd->wanted.kind == FIN_CHILD_INHERIT)
			fd->source = fd->wanted.fd;
	}
	if (err)
		plan_close_child_ends(plan);
	for (struct plan_fd *fd = plan->fds; fd < end; fd++) {
		if (err)
			fin_close(fd->stream);
		else if (fd->stream)
			*fd->wanted.stream = fd->stream;
	}
	return err;
}

/* On success the caller of fin_process_spawn() has its streams, so nothing may fail after this. */
int plan_new(struct fin_loop *loop, struct plan **result, const struct fin_process_opts *opts)
{
	struct plan *plan;
	int err;

	plan = calloc(1, sizeof(*plan) + (opts->nr_fds + NR_STANDARD_FDS) * sizeof(*plan->fds));
	if (!plan)
		return -ENOMEM;
	plan->flags = opts->flags;
	plan->uid = opts->uid;
	plan->gid = opts->gid;
	err = list_fds(plan, opts) ?: copy_text(plan, opts);
	err = err ?: open_fds(loop, plan);
	if (err)
		plan_free(plan);
	else
		*result = plan;
	return err;
}

void plan_free(struct plan *plan)
{
	if (!plan)
		return;
	free(plan->args);
	free(plan->env);
	free(plan->paths);
	free(plan->dir);
	free(plan);
}
