// SPDX-License-Identifier: MIT
/* The files of the Unix sockets that the server binds itself. */
#include <unistd.h>

#include "cli/serve/serve.h"

struct socket_file {
	struct fin_addr addr;
	struct stat st;
};

static struct socket_file *files;
static size_t nr_files;

static bool has_file(const struct fin_addr *addr)
{
	return addr->sa.sa_family == AF_UNIX && addr->un.sun_path[0];
}

/* A server leaves its file behind if it is killed, or if --user may not remove it. */
void socket_file_remove_if_stale(const struct fin_addr *addr)
{
	struct stat st;
	int fd;

	if (!has_file(addr) || lstat(addr->un.sun_path, &st) || !S_ISSOCK(st.st_mode))
		return;
	fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0)
		return;
	if (connect(fd, &addr->sa, addr->len) && errno == ECONNREFUSED)
		unlink(addr->un.sun_path);
	close(fd);
}

/*
 * Give the file of a socket that was just bound to --user, and see that it is removed in the end.
 * That user may be able to put something else at the path, so only a socket is given away.
 */
void socket_file_claim(const struct fin_addr *addr)
{
	struct stat st;
	int fd;

	if (!has_file(addr))
		return;
	if (!nr_files)
		atexit(socket_files_remove);
	fd = open(addr->un.sun_path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &st))
		die(EXIT_FAILURE, "unix:%s: %s", addr->un.sun_path, strerror(errno));
	if (!S_ISSOCK(st.st_mode) || st.st_nlink != 1)
		die(EXIT_FAILURE, "unix:%s: another file has taken its place", addr->un.sun_path);
	files = must_have(reallocarray(files, nr_files + 1, sizeof(*files)));
	files[nr_files++] = (struct socket_file){ *addr, st };
	if (user_give_file(fd))
		die(EXIT_FAILURE, "unix:%s: cannot give it to --user %s: %s", addr->un.sun_path,
		    config.user, strerror(errno));
	close(fd);
}

/* By now a path may name the socket of another server. */
void socket_files_remove(void)
{
	for (size_t i = 0; i < nr_files; i++) {
		const char *path = files[i].addr.un.sun_path;
		struct stat now;

		if (!lstat(path, &now) && now.st_dev == files[i].st.st_dev &&
		    now.st_ino == files[i].st.st_ino)
			unlink(path);
	}
	free(files);
	files = NULL;
	nr_files = 0;
}
