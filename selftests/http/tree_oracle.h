/* SPDX-License-Identifier: GPL-2.0 */
/* For tree_test.c: the layout of the tree, and comparing what is served from it with what is on the disk. */
#ifndef TREE_ORACLE_H
#define TREE_ORACLE_H

#include <linux/openat2.h>

#include "files.h"
#include "routed.h"

/*
 * The tree, from its top. Each change has a subtree of its own, and runs with that as the current directory.
 *
 *	entry -> above
 *	above/current -> site
 *	above/site/SUBTREE/dir/page.txt
 *	above/site/SUBTREE/twin/page.txt
 *	outside/
 */
#define ROOT	"entry/current"
#define PAGE	"dir/page.txt"
#define TWIN	"twin/page.txt"
#define TOP	"../../../"
#define OUTSIDE TOP "outside/"

#define MAX_SMALL    (128 << 10)
#define MAX_FILE     (3 * MAX_SMALL)
#define MAX_SUBTREES 128
#define FIRST_MTIME  1000 /* The mtime that pages start with. */

typedef void (*change_fn)(void);

struct reply {
	int status;
	char coding[8];
	char etag[64];
	size_t len;
	char body[MAX_FILE];
};

struct subtree {
	change_fn change;
	bool is_large;
	bool takes_copies;
	char target[64];
};

static char scratch[64], top[96], root[128], private_paths[2][192], context[512];
static struct subtree subtrees[MAX_SUBTREES], *subtree;
static struct reply served, on_disk, before;
static struct timespec changed_at; /* The ctime of the file that the oracle read last. */
static bool can_mount, has_mounted, is_hurried;
static int client = -1;
static long seed;

/* The oracle, which reads the disk anew each time. */

static bool is_private(const struct stat *file)
{
	struct stat st;

	for (size_t i = 0; i < COUNT(private_paths); i++) {
		if (!stat(private_paths[i], &st) && st.st_dev == file->st_dev &&
		    st.st_ino == file->st_ino)
			return true;
	}
	return false;
}

/* Returns a descriptor, or the status of the answer, negated. */
static int open_served(const char *name, const char *suffix, struct stat *st)
{
	struct open_how how = { .flags = O_RDONLY, .resolve = RESOLVE_BENEATH };
	int dir = open(root, O_PATH), fd = dir, error;
	char path[128];

	snprintf(path, sizeof(path), "%s%s", name, suffix);
	/* A rename anywhere on the machine can disturb a lookup of "..". */
	while (dir >= 0 && (fd = syscall(SYS_openat2, dir, path, &how, sizeof(how))) < 0 &&
	       errno == EAGAIN)
		continue;
	error = errno;
	if (dir >= 0)
		close(dir);
	if (fd < 0)
		return error == EACCES ? -403 : -404;
	MUST(fstat(fd, st));
	if (S_ISREG(st->st_mode) && !is_private(st))
		return fd;
	close(fd);
	return S_ISDIR(st->st_mode) ? -301 : -404;
}

static bool is_before(struct timespec a, struct timespec b)
{
	return a.tv_sec != b.tv_sec ? a.tv_sec < b.tv_sec : a.tv_nsec < b.tv_nsec;
}

static void consult_disk(const struct subtree *asked, struct reply *reply)
{
	static const char *const copies[][2] = { { ".br", "br" }, { ".gz", "gzip" } };
	struct stat file, copy;
	char name[96];
	int fd;

	sprintf(name, "%s%s", asked->target, strrchr(asked->target, '/')[1] ? "" : "index.html");
	fd = open_served(name, "", &file);
	reply->status = fd < 0 ? -fd : 200;
	reply->coding[0] = '\0';
	reply->len = 0;
	if (fd < 0)
		return;
	changed_at = file.st_ctim;
	for (size_t i = 0; i < COUNT(copies) && asked->takes_copies && !reply->coding[0]; i++) {
		int other = open_served(name, copies[i][0], &copy);

		if (other < 0)
			continue;
		if (is_before(changed_at, copy.st_ctim))
			changed_at = copy.st_ctim;
		if (copy.st_size && !is_before(copy.st_mtim, file.st_mtim)) {
			MUST(dup2(other, fd));
			strcpy(reply->coding, copies[i][1]);
		}
		close(other);
	}
	reply->len = MUST(read(fd, reply->body, sizeof(reply->body)));
	close(fd);
}

/* Requests. */

static void copy_header(char *value, size_t size, const char *name)
{
	const char *line = strstr(received_text, name);

	line = line ? line + strlen(name) : "";
	snprintf(value, size, "%.*s", (int)strcspn(line, "\r"), line);
}

static bool has_body(struct reply *reply, size_t len)
{
	ssize_t got = 1;

	while (reply->len < len &&
	       (got = recv(client, reply->body + reply->len, len - reply->len, MSG_DONTWAIT)) > 0)
		reply->len += got;
	CHECK(got > 0 || (got < 0 && errno == EAGAIN));
	return reply->len == len;
}

/* Most requests use the last one's connection, on which they need no iteration for an accept. */
static void request(const struct subtree *asked, const char *etag, struct reply *reply)
{
	char text[256], length[24];
	size_t len;

	if (client >= 0 && !random_below(16)) {
		close(client);
		client = -1;
	}
	if (client < 0)
		client = peer_connect(&addr);
	snprintf(text, sizeof(text), "GET /%s HTTP/1.1\r\nHost: a\r\n%s%s%s%s\r\n", asked->target,
		 asked->takes_copies ? "Accept-Encoding: gzip, br\r\n" : "",
		 *etag ? "If-None-Match: " : "", etag, *etag ? "\r\n" : "");
	send_text(client, text);
	reply->status = status_of(receive_head(client));
	copy_header(reply->coding, sizeof(reply->coding), "\r\nContent-Encoding: ");
	copy_header(reply->etag, sizeof(reply->etag), "\r\nETag: ");
	copy_header(length, sizeof(length), "\r\nContent-Length: ");
	len = reply->status == 304 ? 0 : strtoul(length, NULL, 10);
	CHECK(len < MAX_FILE);
	reply->len = 0;
	POLL_UNTIL(has_body(reply, len));
}

static bool is_same(const struct reply *a, const struct reply *b)
{
	if (a->status != 200 || b->status != 200)
		return a->status == b->status;
	return a->len == b->len && !memcmp(a->body, b->body, a->len) &&
	       !strcmp(a->coding, b->coding);
}

static void check_served(const struct subtree *asked, const struct reply *expected)
{
	if (is_same(&served, expected))
		return;
	fprintf(stderr, "# /%s got %d with %zu bytes%s, but the disk says %d with %zu bytes\n",
		asked->target, served.status, served.len,
		is_same(&served, &before) ? " as before" : "", expected->status, expected->len);
	abort();
}

/* The oracle comes second, so that nothing lies between a change and the request. */
static void check_answer(const struct subtree *asked, const char *etag)
{
	request(asked, etag, &served);
	consult_disk(asked, &on_disk);
	check_served(asked, &on_disk);
}

/* A cache may leave out a file that has changed in the present tick of the kernel's clock. */
static void await_later_tick(void)
{
	struct timespec now;

	while (!clock_gettime(CLOCK_REALTIME_COARSE, &now) && !is_before(changed_at, now))
		usleep(500);
}

/* In a hurry, the change may come while the file is still on its way into a cache. */
static void warm_up(const struct subtree *asked)
{
	consult_disk(asked, &before);
	if (!is_hurried)
		await_later_tick();
	for (int left = is_hurried ? 1 + random_below(4) : 4; left; left--) {
		request(asked, "", &served);
		check_served(asked, &before);
		/* No event says that a cache is filled, and its workers share the test's one CPU. */
		if (!is_hurried && left == 2)
			usleep(50);
	}
	strcpy(before.etag, served.etag);
}

/* It is printed if the test aborts. */
static void set_context(const char *when, const char *function, const char *what)
{
	snprintf(context, sizeof(context), "# Seed %ld, %s file: %s %s in %s()\n", seed,
		 subtree->is_large ? "large" : "small", when, what, function);
}

static void begin_change(const char *function, const char *what)
{
	set_context("before", function, what);
	warm_up(subtree);
	set_context("after", function, what);
}

static void end_change(long result)
{
	bool etag_first = random_below(2);

	if (result < 0 && errno == EOPNOTSUPP) {
		fprintf(stderr, "%s# The file system cannot do that, so it is skipped\n", context);
		return;
	}
	MUST(result);
	check_answer(subtree, etag_first ? before.etag : "");
	/* Otherwise the step would prove nothing. */
	CHECK(!is_same(&on_disk, &before));
	check_answer(subtree, etag_first ? "" : before.etag);
	check_answer(&subtrees[random_below(subtree - subtrees + 1)], "");
}

/* @call must alter the answer for the subtree's target. It fails as a system call does. */
#define CHANGE(call)                           \
	do {                                   \
		begin_change(__func__, #call); \
		end_change(call);              \
	} while (0)

#endif
