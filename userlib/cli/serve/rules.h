/* SPDX-License-Identifier: MIT */
/* Functions that interpret text from clients, backends and the operator. None of them does I/O. */
#ifndef CLI_RULES_H
#define CLI_RULES_H

#include <netinet/in.h>

#include <finloop/http.h>

/* The ways in which backends differ when they resolve a path. A reading is any set of them. */
#define PATH_ENCODED_SLASH 0x1U /* %2F separates segments. */
#define PATH_BACKSLASH	   0x2U /* So does a backslash. */
#define PATH_PARAMETERS	   0x4U /* What follows a semicolon in a segment is ignored. */
#define PATH_MERGE_SLASHES 0x8U /* Empty segments are ignored. */
#define PATH_READINGS	   0x10U

/* What path_resolve() writes at most, for a target of @len bytes. */
#define RESOLVED_SIZE(len) (3 * (len) + 2)

/* path.c */
int path_decode(const char *target, char *path, size_t size);
char *path_encode(char *out, const char *path);
const char *path_after(const char *target, const char *prefix);
bool path_climbs_out(const char *rest);
bool path_is_plain(const char *target);
bool path_resolve(const char *target, unsigned int reading, char *out);
bool path_is_hidden(const char *path);
bool is_copy_name(const char *name, const char *original);

/* The properties of a file that conditional requests are compared with. */
struct validators {
	const char *etag;
	time_t modified;
	uint64_t size;
};

/* conditional.c */
int select_response(const struct fin_http_head *head, const struct validators *file,
		    struct fin_http_range *range);

/* hop_by_hop.c */
size_t hop_filter(struct fin_http_header *out, const struct fin_http_head *head);

/* What a header of a request says on the client's behalf. */
enum claim {
	CLAIM_NONE,
	CLAIM_FOR,	 /* X-Forwarded-For */
	CLAIM_HOST,	 /* X-Forwarded-Host */
	CLAIM_PROTO,	 /* X-Forwarded-Proto */
	CLAIM_OTHER,	 /* It is passed on only from a trusted proxy. */
	CLAIM_FORBIDDEN, /* It is never passed on. */
};

/* client_claims.c */
enum claim claim_of(const char *name);

struct network {
	struct in6_addr addr;
	unsigned int prefix_len;
	bool is_unix; /* It stands for the clients of a Unix socket. */
};

/* cidr.c */
bool network_parse(struct network *network, const char *text, size_t len);
bool network_contains(const struct network *network, const char *peer);

/* location.c */
const char *location_path(const char *location, const struct fin_url *backend, bool client_tls);

#endif
