/* SPDX-License-Identifier: MIT */
/* finloop serve: its configuration, which all threads read, and what each worker has of its own. */
#ifndef CLI_SERVE_H
#define CLI_SERVE_H

#include <finloop/http_client.h>
#include <finloop/http_server.h>
#include <finloop/metrics.h>

#include "cli/cli.h"
#include "cli/serve/rules.h"

#define MAX_WORKERS	    1024
#define MAX_SCRAPERS	    4
#define MAX_REQUEST_TARGET  (8 << 10)
#define MAX_REQUEST_HEAD    (32 << 10)
#define MAX_REQUEST_HEADERS 100

/* The only protocol that is passed on. Another, such as h2c, could carry requests past the routes. */
#define WEBSOCKET "websocket"

/* The server that one --proxy names. */
struct backend {
	struct fin_url url; /* Its path is not used. */
	char target[sizeof(((struct fin_url *)0)->target)];
	bool is_unix;
};

/* What stands behind a prefix: one backend, or several that share its requests. */
struct upstream {
	char *prefix; /* It has no final slash, so "" matches every path. */
	struct backend *backends;
	size_t nr_backends;
	char *url;     /* The first backend's. */
	char *targets; /* The backends, as the target of a route. */
	char *label;   /* The backends, for messages. */
};

struct config {
	struct fin_addr *listen; /* The addresses that --listen names. */
	size_t nr_listen;
	struct fin_addr metrics; /* Its len is 0 if metrics are not served. */
	const char *root;
	char *root_path; /* The path by which workers reopen the root. */
	bool serve_hidden;
	const char *private_paths[5]; /* The certificates, their keys and the log. */
	size_t nr_private_paths;
	const char *access_log;
	const char *user;
	uint32_t workers;
	uint32_t max_connections; /* This limit is for all workers together. */
	uint64_t stop_timeout_ns;
	struct fin_http_server_opts server;

	struct upstream *upstreams; /* They are sorted with the longest prefix first. */
	size_t nr_upstreams;
	bool preserve_host;
	uint64_t websocket_timeout_ns;
	struct network *trusted;
	size_t nr_trusted;
	struct fin_http_client_opts client;
	struct fin_pool_opts pool; /* Its limits are those of its share. */
	uint32_t pool_max;	   /* These limits are for all workers together. */
	uint32_t pool_max_per_upstream;
};

struct worker_counts {
	/* The index is the first digit of the status, or 0 if no response was sent. */
	struct fin_counter *responses[6];
	struct fin_counter *log_failures;
	struct fin_gauge *tunnels;
};

struct worker {
	unsigned int index;
	struct fin_loop *loop;
	struct fin_http_server *server;
	struct fin_http_client *client; /* This is NULL once the worker has stopped. */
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

static inline bool is_shortage(int error)
{
	return error == -EMFILE || error == -ENFILE || error == -ENOMEM;
}

/* upstreams.c */
const char *read_proxy(void *unused, const char *text);
bool upstreams_speak_tls(void);
struct fin_http_request upstream_request(const struct upstream *upstream);
void upstreams_free(void);

/* certificates.c */
struct fin_tls *certificates_load(const struct fin_tls_opts *opts, const char *ca_flag,
				  const char *cert_flag, const char *key_flag);
void certificates_check_access(void);
void certificates_reload(struct fin_loop *loop);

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
void sockets_open(void);
size_t sockets_count(void);
const struct fin_addr *sockets_addr(size_t which);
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

/* files.c */
int files_start(void);
void files_serve(struct fin_exchange *exchange, const struct fin_http_head *head,
		 const struct upstream *fallback);

/* private_files.c */
void private_files_refresh(fin_result_cb cb);
int private_files_note(void);

/* route.c */
bool route_find(const char *target, const struct upstream **upstream);

/* proxy.c */
bool asks_for_websocket(const struct fin_exchange *exchange, const struct fin_http_head *head);
void proxy_serve(struct fin_exchange *exchange, const struct fin_http_head *head,
		 const struct upstream *upstream);

/* stall.c */
void stalls_init(void);
int stalls_start(void);
void stalls_free(void);

/* tunnel.c */
void tunnels_stop(void);

/* upload.c */
void uploads_init(void);
void uploads_start(void);
void uploads_free(void);

/* access_log.c */
void access_log_open_as_root(void);
void access_log_check(void);
int access_log_start(void);
void access_log_started(void);
void access_log_reopen(void *unused);
void access_log_add(void *unused, const struct fin_http_summary *summary);
void access_log_add_tunnel(const struct fin_http_summary *summary);

/* metrics.c */
int counts_start(void);
void scrape_serve(void *loop, struct fin_exchange *exchange, const struct fin_http_head *head);

#endif
