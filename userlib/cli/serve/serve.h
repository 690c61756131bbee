/* SPDX-License-Identifier: MIT */
/* finloop serve: its configuration, which all threads read, and what each worker has of its own. */
#ifndef CLI_SERVE_H
#define CLI_SERVE_H

#include <finloop/http_handlers.h>
#include <finloop/metrics.h>

#include "cli/cli.h"

#define MAX_WORKERS  1024
#define MAX_SCRAPERS 4

/* What the --proxy flags have given one prefix. */
struct upstream {
	char *prefix;	/* It is decoded, and has no final slash, so "" matches every path. */
	char *typed;	/* The prefix as it was first given. */
	char *backends; /* With ", " between them. */
	size_t nr_backends;
	bool is_secure;
};

enum scheme {
	SCHEME_UNSAID,
	SCHEME_HTTP,
	SCHEME_HTTPS,
};

/* What one --listen names. */
struct listen {
	struct fin_addr addr;
	enum scheme scheme;
};

struct config {
	struct listen *listen;
	size_t nr_listen;
	struct fin_addr metrics; /* Its len is 0 if metrics are not served. */
	const char *root;
	char *fallback;		      /* The memory of files.fallback. */
	uint16_t https_port;	      /* Where plain requests are redirected to, or 0. */
	const char *private_paths[6]; /* The certificates, their keys and the log; then NULL. */
	const char *access_log;
	const char *user;
	uint32_t workers;
	uint32_t max_connections; /* This limit is for all workers together. */
	uint64_t stop_timeout_ns;
	struct fin_http_header *headers;
	size_t nr_headers;
	char *trusted;
	struct fin_http_server_opts server;
	struct fin_http_files_opts files;

	struct upstream *upstreams; /* They are sorted with the longest prefix first. */
	size_t nr_upstreams;
	struct fin_http_proxy_opts proxy;
	struct fin_http_client_opts client;
	struct fin_pool_opts pool; /* Its limits are those of its share. */
	uint32_t pool_max;	   /* These limits are for all workers together. */
	uint32_t pool_max_per_upstream;
};

struct worker_counts {
	/* The index is the first digit of the status, or 0 if no response was sent. */
	struct fin_counter *responses[6];
	struct fin_counter *log_failures;
};

struct worker {
	struct fin_loop *loop;
	struct fin_http_server *server;
	struct fin_http_client *client;
	struct fin_log *log;
	struct worker_counts counts;
	uint64_t quiet_until_ns;
	time_t log_time;
	char log_time_text[32];
};

extern struct config config;

static inline bool logs_to_file(void)
{
	return config.access_log && strcmp(config.access_log, "-") != 0;
}

/* upstreams.c */
#define PREFIX_CURE "the prefix is the start of a path, such as /api, with no pattern or query"
const char *read_proxy(void *unused, const char *text);
bool upstreams_speak_tls(void);
void upstreams_free(void);

/* certificates.c */
struct fin_tls *certificates_load(const struct fin_tls_opts *opts, const char *ca_flag,
				  const char *cert_flag, const char *key_flag);
void certificates_check_access(void);
void certificates_reload(struct fin_loop *loop);

/* site.c */
const char *read_header(void *unused, const char *text);
const char *read_trusted(void *unused, const char *text);
void site_check_root(void);
void site_check_values(struct fin_loop *loop);
int site_route(struct fin_http_router **router);
void site_free(void);

/* config.c */
void config_read(int argc, char **argv);
void config_finish(void);
void config_free(void);

/* serve.c */
extern struct fin_group *group;
extern _Thread_local struct worker worker;

/* report.c */
__attribute__((format(printf, 1, 2))) void report(const char *format, ...);
__attribute__((format(printf, 1, 2))) void complain(const char *format, ...);

/* sockets.c */
const char *read_listen(void *unused, const char *text);
const char *read_metrics(void *addr, const char *text);
void sockets_open(void);
size_t sockets_count(void);
const struct fin_addr *sockets_addr(size_t which);
bool sockets_is_secure(size_t which);
uint16_t sockets_https_port(void);
bool sockets_have_plain(void);
int sockets_give(struct fin_http_server *server, unsigned int worker_index);
int sockets_give_metrics(struct fin_http_server *server);
void sockets_free(void);

/* socket_file.c */
void socket_file_remove_if_stale(const struct fin_addr *addr);
void socket_file_claim(const struct fin_addr *addr);
void socket_files_remove(void);

/* systemd.c */
#define FIRST_PASSED_FD 3
int systemd_count_sockets(void);
void systemd_open_notifier(void);
void systemd_notify_ready(void);
void systemd_notify_reloading(void);
void systemd_notify_stopping(void);

/* user.c */
void user_find(void);
int user_give_file(int fd);
void user_become(void);

/* access_log.c */
void access_log_open_as_root(void);
void access_log_check(void);
int access_log_start(void);
void access_log_started(void);
void access_log_reopen(void *unused);
void access_log_add(void *unused, const struct fin_http_summary *summary);
void access_log_add_websocket(void *unused, const struct fin_http_summary *summary);

/* metrics.c */
int counts_start(void);
int scrape_server_start(struct fin_loop *loop, struct fin_http_server **server);

#endif
