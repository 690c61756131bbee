/* SPDX-License-Identifier: MIT */
/* What the server makes of a client's text. None of it does I/O. */
#ifndef CLI_RULES_H
#define CLI_RULES_H

#include <finloop/http.h>

/* path.c */
int path_decode(const char *target, char *path, size_t size);
char *path_encode(char *out, const char *path);
const char *path_after(const char *target, const char *prefix);
bool path_climbs_out(const char *rest);

/* A file, as conditions see it. */
struct validators {
	const char *etag;
	time_t modified;
	uint64_t size;
};

struct range {
	uint64_t start;
	uint64_t len;
};

/* select.c */
int select_range(const char *value, uint64_t size, struct range *range);
int select_response(const struct fin_http_head *head, const struct validators *file,
		    struct range *range);

/* hop.c */
size_t hop_filter(struct fin_http_header *out, const struct fin_http_head *head);

#endif
