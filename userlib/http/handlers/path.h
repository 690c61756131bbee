/* SPDX-License-Identifier: MIT */
/* The paths in request targets. Nothing here does I/O. */
#ifndef HTTP_HANDLERS_PATH_H
#define HTTP_HANDLERS_PATH_H

#include <finloop/http.h>

/* The ways in which backends differ when they resolve a path. A reading is any set of them. */
#define PATH_ENCODED_SLASH 0x1U /* %2F separates segments. */
#define PATH_BACKSLASH	   0x2U /* So does a backslash. */
#define PATH_PARAMETERS	   0x4U /* What follows a semicolon in a segment is ignored. */
#define PATH_MERGE_SLASHES 0x8U /* Empty segments are ignored. */
#define PATH_READINGS	   0x10U

/* RFC 8615 reserves this directory for public files that programs look for. */
#define WELL_KNOWN ".well-known"

/* What path_resolve() writes at most, for a target of @len bytes. */
#define RESOLVED_SIZE(len) (3 * (len) + 2)

int path_decode(const char *target, char *path, size_t size);
char *path_encode(char *out, const char *path);
bool path_climbs_out(const char *rest);
bool path_is_plain(const char *target);
unsigned int path_doubts(const char *target);
bool path_resolve(const char *target, unsigned int reading, char *out);
bool path_is_hidden(const char *path);
bool is_copy_name(const char *name, const char *original);

#endif
