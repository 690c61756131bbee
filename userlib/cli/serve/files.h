/* SPDX-License-Identifier: MIT */
/* The internals of the file server. A lookup is one request, until its file is open or is not. */
#ifndef CLI_FILES_H
#define CLI_FILES_H

#include <limits.h>
#include <unistd.h>

#include "cli/serve/serve.h"

enum lookup_kind {
	LOOKUP_FILE,
	LOOKUP_INDEX,	  /* The target ends in a slash, and the path has the index's name added. */
	LOOKUP_DIR_INDEX, /* The target named a directory, and is redirected if that has an index. */
};

struct lookup {
	struct fin_exchange *exchange;
	const struct fin_http_head *head;
	const struct upstream *fallback; /* It gets the request if there is no file. May be NULL. */
	struct lookup *next;		 /* The next lookup that waits for the same open. */
	enum lookup_kind kind;
	struct statx stx;
	char *contents; /* Those of a small file, or NULL. */
	int fd;		/* A large file's, from its open until the requests are answered. */
	char path[PATH_MAX];
};

/* files.c */
void lookup_open(struct lookup *lookup);
void close_file(int fd);

/* file_response.c */
void respond_with_file(const struct lookup *lookup, const struct statx *st, const char *contents,
		       int fd);
void redirect_to_dir(const struct lookup *lookup);

/* root.c */
void root_await(struct lookup *lookup);
int root_fd(void);
void root_close(void);

/* private_files.c */
int private_files_start(void);
void private_files_check(struct lookup *lookup, fin_result_cb cb);
void private_files_free(void);

/* media_type.c */
const char *media_type(const char *path);

#endif
