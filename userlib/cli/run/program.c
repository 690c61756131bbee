// SPDX-License-Identifier: MIT
/* Which executable a command's name leads to, through PATH and "#!" lines. */
#include <fcntl.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/run/run.h"

/* The kernel reads this much of a "#!" line. */
#define MAX_LINE 256
/* This ends a circle of scripts that name one another. */
#define MAX_SCRIPTS 8
#define BLANKS	    " \t"

static bool is_executable(const char *path)
{
	struct stat st;

	return !stat(path, &st) && S_ISREG(st.st_mode) && !access(path, X_OK);
}

/* Find the file that execvp() would run. */
static bool find_program(const char *name, char path[PATH_MAX])
{
	const char *dir = getenv("PATH") ?: "/bin:/usr/bin";

	if (strchr(name, '/'))
		return snprintf(path, PATH_MAX, "%s", name) < PATH_MAX && is_executable(path);
	for (;;) {
		int len = (int)strcspn(dir, ":");

		if (snprintf(path, PATH_MAX, "%.*s/%s", len ?: 1, len ? dir : ".", name) <
			    PATH_MAX &&
		    is_executable(path))
			return true;
		if (!dir[len])
			return false;
		dir += len + 1;
	}
}

/* Return the program among the remaining words of env's arguments, or NULL. */
static const char *program_of_env(char **rest)
{
	const char *word;

	while ((word = strtok_r(NULL, BLANKS, rest))) {
		if (!strncmp(word, "-S", 2) && word[2])
			word += 2;
		if (!strcmp(word, "-u") || !strcmp(word, "-C"))
			strtok_r(NULL, BLANKS, rest);
		else if (word[0] != '-' && !strchr(word, '='))
			break;
	}
	return word;
}

/* Return the interpreter that a script names, as a part of @line, or NULL for any other file. */
static const char *read_interpreter(int fd, char line[MAX_LINE])
{
	ssize_t len = read(fd, line, MAX_LINE - 1);
	const char *word;
	char *rest;

	if (len < 2 || line[0] != '#' || line[1] != '!')
		return NULL;
	line[len] = '\0';
	line[strcspn(line, "\n")] = '\0';
	word = strtok_r(line + 2, BLANKS, &rest);
	return word && !strcmp(basename(word), "env") ? program_of_env(&rest) : word;
}

static bool contains_libuv(int fd)
{
	struct stat st;
	void *image;
	bool found;

	if (fstat(fd, &st))
		return false;
	image = mmap(NULL, st.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (image == MAP_FAILED)
		return false;
	found = elf_contains_libuv(image, st.st_size);
	munmap(image, st.st_size);
	return found;
}

/*
 * A program with no libuv at all gets no warning, because it may be a shell that starts one with
 * it. Nor does a file that cannot be read or understood: the exec decides whether that can run.
 */
void warn_of_static_libuv(const char *name)
{
	char path[PATH_MAX], line[MAX_LINE];

	for (int i = 0; i <= MAX_SCRIPTS && name && find_program(name, path); i++) {
		int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

		if (fd < 0)
			return;
		name = read_interpreter(fd, line);
		if (!name && contains_libuv(fd))
			fprintf(stderr,
				"finloop: %s has libuv linked statically, so it runs with no speed-up.\n"
				"finloop: Builds of Node.js that work are Debian's and Ubuntu's nodejs packages, and conda-forge's.\n",
				path);
		close(fd);
	}
}

void die_of_exec(const char *name, int error)
{
	char path[PATH_MAX];

	if (error != ENOENT)
		die(EXIT_CANNOT_RUN, "cannot run %s: %s", name, strerror(error));
	if (find_program(name, path))
		die(EXIT_NOT_FOUND, "cannot run %s: its interpreter was not found", path);
	die(EXIT_NOT_FOUND, "cannot run %s: it was not found", name);
}
