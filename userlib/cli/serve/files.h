/* SPDX-License-Identifier: MIT */
/* The internals of the file server. A lookup is one request, until its file is open or is not. */
#ifndef CLI_FILES_H
#define CLI_FILES_H

#include <limits.h>
#include <unistd.h>

#include "cli/serve/serve.h"

enum lookup_kind {
	LOOKUP_FILE,
	LOOKUP_INDEX, /* The target ends in a slash, and the path has the index's name added. */
	LOOKUP_FOLDER_INDEX, /* The target named a folder, and is redirected if that has an index. */
};

struct lookup {
	struct fin_exchange *exchange;
	const struct fin_http_head *head;
	const struct backend *fallback; /* It gets the request if there is no file. May be NULL. */
	struct lookup *next;		/* The next lookup that waits for the same open. */
	enum lookup_kind kind;
	struct stat st;
	char *contents;
	int fd; /* It is valid while the contents are being read. */
	char path[PATH_MAX];
};

/* files.c */
void lookup_open(struct lookup *lookup);

/* file_response.c */
void respond_with_file(const struct lookup *lookup, const struct stat *st, const char *contents,
		       int fd);
void redirect_to_folder(const struct lookup *lookup);

/* root.c */
void root_await(struct lookup *lookup);
int root_fd(void);
void root_close(void);

/* private_files.c */
bool is_private_file(const char *path, int fd, const struct stat *st);
void private_files_free(void);

/* media_type.c */
const char *media_type(const char *path);

#endif
