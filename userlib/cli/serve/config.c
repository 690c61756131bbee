// SPDX-License-Identifier: MIT
/* The flags of finloop serve, checked and opened before anything starts. */
#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include "cli/flags.h"
#include "cli/serve/address_space.h"
#include "cli/serve/serve.h"

/* Descriptors that are opened later, besides those of connections. */
#define MAIN_FDS   (11 + MAX_SCRAPERS)
#define WORKER_FDS 7

/* Each worker has its part of the limit, and keeps an eighth of that from long-lived exchanges. */
#define MIN_WORKER_CONNECTIONS 8

#define POOL_MAX	      4096
#define POOL_MAX_PER_UPSTREAM 1024

/* A table of this many takes half a MiB of the kernel's memory. */
#define MAX_PRESET_FDS 65536

struct config config = {
	.server.size = sizeof(config.server),
	.files.size = sizeof(config.files),
	.proxy.size = sizeof(config.proxy),
	.client = { .size = sizeof(config.client), .pool = &config.pool },
	.pool.size = sizeof(config.pool),
};

static struct fin_tls_opts front = { .size = sizeof(front), .flags = FIN_TLS_SERVER };
static struct fin_tls_opts back = { .size = sizeof(back) };
static bool insecure, retry_unread, serves_hidden, preserves_host, redirects;

static const char *read_user(void *user, const char *text)
{
	*(const char **)user = text;
	return text[0] && text[0] != ':' ? NULL : "give a user's name or number";
}

/* clang-format off */
static const struct flag flags[] = {
	{ .help = "What to serve" },
	{ "listen", "ADDR:PORT", read_listen, NULL, NULL,
	  "or PORT, :PORT for every interface, or unix:PATH; may be repeated (127.0.0.1:8080)" },
	{ "user", "USER[:GROUP]", read_user, &config.user, NULL,
	  "give up root for this user, once the ports are bound" },
	{ "root", "DIR", read_path, &config.root, NULL,
	  "the files to serve (., unless there is a --proxy)" },
	{ "serve-hidden", NULL, read_switch, &serves_hidden, NULL,
	  "serve names that start with a dot, such as .git" },
	{ "fallback", "FILE", read_path, &config.files.fallback, NULL,
	  "the page for deep links that have no file, such as index.html" },
	{ "header", "'NAME: VALUE'", read_header, NULL, NULL,
	  "add it to responses that lack it; may be repeated" },
	{ "proxy", "PREFIX=URL", read_proxy, NULL, NULL,
	  "pass paths under PREFIX to URL or unix:PATH; may be repeated" },
	{ "workers", "N", read_count, &config.workers, NULL,
	  "threads, each with a loop (one for each core)" },
	{ "metrics", "ADDR:PORT", read_metrics, &config.metrics, NULL,
	  "serve Prometheus metrics there, at /metrics" },
	{ "access-log", "FILE", read_path, &config.access_log, NULL,
	  "log requests there, or with - to the output" },

	{ .help = "Clients" },
	{ "tls-cert", "FILE", read_path, &front.cert_file, NULL,
	  "speak TLS, with this certificate chain" },
	{ "tls-key", "FILE", read_path, &front.key_file, NULL,
	  "its key, if that is in another file" },
	{ "tls-client-ca", "FILE", read_path, &front.ca_file, NULL,
	  "demand client certificates from these authorities" },
	{ "redirect-to-https", NULL, read_switch, &redirects, NULL,
	  "from the addresses that are given as http://" },
	{ "trusted-proxy", "CIDR", read_trusted, NULL, NULL,
	  "believe X-Forwarded- headers from there; may be repeated" },
	{ "max-connections", "N", read_count, &config.max_connections, NULL,
	  "served at once (as descriptors and memory allow)" },
	{ "idle-timeout", "TIME", read_time, &config.server.idle_timeout_ns, "60s",
	  "between requests" },
	{ "head-timeout", "TIME", read_time, &config.server.head_timeout_ns, "10s",
	  "for the head of a request" },
	{ "body-timeout", "TIME", read_time, &config.server.body_timeout_ns, "30s",
	  "for its body to fall behind the least rate" },
	{ "min-body-rate", "SIZE", read_size, &config.server.min_body_rate, "256",
	  "that least rate, in bytes a second" },
	{ "write-timeout", "TIME", read_time, &config.server.write_timeout_ns, "60s",
	  "for a client to take more of a response" },
	{ "stop-timeout", "TIME", read_time, &config.stop_timeout_ns, "30s",
	  "for requests to finish after SIGTERM" },
	{ "max-requests", "N", read_count, &config.server.max_requests, "10000",
	  "on one connection" },
	{ "max-body", "SIZE", read_size, &config.server.max_body, "none",
	  "of a request" },

	{ .help = "Backends" },
	{ "backend-ca", "FILE", read_path, &back.ca_file, NULL,
	  "trust these authorities, not the system's" },
	{ "backend-cert", "FILE", read_path, &back.cert_file, NULL,
	  "present this certificate chain" },
	{ "backend-key", "FILE", read_path, &back.key_file, NULL,
	  "its key, if that is in another file" },
	{ "backend-insecure", NULL, read_switch, &insecure, NULL,
	  "do not verify backends' certificates" },
	{ "preserve-host", NULL, read_switch, &preserves_host, NULL,
	  "send the client's Host, not the backend's" },
	{ "retry-unread", NULL, read_switch, &retry_unread, NULL,
	  "resend even a POST if the backend closed before it came" },
	{ "connect-timeout", "TIME", read_time, &config.pool.connect_timeout_ns, "10s",
	  "for the lookup, the connect and the handshake" },
	{ "backend-timeout", "TIME", read_time, &config.proxy.backend_timeout_ns, "60s",
	  "for a backend to take or send any more" },
	{ "websocket-timeout", "TIME", read_time, &config.proxy.websocket_timeout_ns, "5m",
	  "before an idle or stalled WebSocket is closed" },
	{ "pool-max", "N", read_count, &config.pool_max, NULL,
	  "connections in all (4096, besides long-lived ones)" },
	{ "pool-max-per-backend", "N", read_count, &config.pool_max_per_upstream, NULL,
	  "to the backends of one prefix together (1024, likewise)" },
	{ "pool-wait-timeout", "TIME", read_time, &config.proxy.wait_timeout_ns, "30s",
	  "for a request to get a connection" },
	{ "pool-idle-timeout", "TIME", read_time, &config.pool.idle_timeout_ns, "60s",
	  "before an idle connection is closed" },
	{ "pool-lifetime", "TIME", read_time, &config.pool.lifetime_ns, "30m",
	  "before any connection is replaced" },
};
/* clang-format on */

static void count_workers(void)
{
	cpu_set_t cores;

	if (config.workers > MAX_WORKERS)
		die(EXIT_USAGE, "--workers %u: give at most %d", config.workers, MAX_WORKERS);
	if (config.max_connections && config.workers > config.max_connections)
		die(EXIT_USAGE,
		    "--max-connections %u leaves a worker with none: raise it, or lower --workers",
		    config.max_connections);
	if (config.workers)
		return;
	config.workers = !sched_getaffinity(0, sizeof(cores), &cores) ? CPU_COUNT(&cores) : 1;
	config.workers = min_size(config.workers, address_space_workers());
	if (config.max_connections)
		config.workers = min_size(config.workers,
					  config.max_connections / MIN_WORKER_CONNECTIONS ?: 1);
}

static void raise_descriptor_limit(void)
{
	struct rlimit files;

	if (!getrlimit(RLIMIT_NOFILE, &files))
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
}

/*
 * The kernel doubles a process's table of descriptors as it fills. Once threads share the table, each
 * doubling waits for an RCU grace period, and stalls the workers for 10 ms or so.
 */
static void grow_descriptor_table(void)
{
	close(fcntl(STDERR_FILENO, F_DUPFD, (int)min_size(getdtablesize(), MAX_PRESET_FDS) - 1));
}

/*
 * Each connection may need a file and a backend's connection too, since an idle one of those stays
 * open while its client asks for a file. The pool gets no more than there are descriptors for.
 */
static void limit_connections(void)
{
	unsigned int each = 1 + !!config.root + !!config.nr_upstreams;
	/* At the limit, each socket has one connection that is accepted and waits. */
	unsigned int worker_fds = WORKER_FDS + sockets_count();
	uint32_t capacity;

	capacity = fin_http_connection_capacity(each, MAIN_FDS + worker_fds * config.workers);
	capacity = min_size(capacity, address_space_connections());
	if (!config.max_connections)
		config.max_connections = capacity > config.workers ? capacity : config.workers;
	config.pool_max = min_size(config.pool_max ?: POOL_MAX, config.max_connections);
	config.pool_max_per_upstream = config.pool_max_per_upstream ?: POOL_MAX_PER_UPSTREAM;
}

static void check_redirect(void)
{
	if (!redirects)
		return;
	/* A load balancer in front may be the one that speaks TLS. */
	config.https_port = sockets_https_port() ?: config.trusted ? 443 : 0;
	if (!config.https_port || !sockets_have_plain())
		die(EXIT_USAGE,
		    "--redirect-to-https needs both kinds of address: give --listen http://ADDR:PORT, --listen https://ADDR:PORT and --tls-cert FILE");
}

/* A certificate's file may hold its key too. */
static void list_private_paths(void)
{
	const char *const paths[ARRAY_SIZE(config.private_paths) - 1] = {
		front.cert_file,
		front.key_file,
		back.cert_file,
		back.key_file,
		logs_to_file() ? config.access_log : NULL,
	};

	for (size_t i = 0, count = 0; i < ARRAY_SIZE(paths); i++) {
		if (paths[i])
			config.private_paths[count++] = paths[i];
	}
}

void config_read(int argc, char **argv)
{
	flags_parse(
		flags, ARRAY_SIZE(flags),
		"Usage: finloop serve [FLAG]...\n\n"
		"Serve files, and proxy to backends. SIGTERM finishes the requests in progress and\n"
		"exits; SIGUSR1 reopens the access log; SIGHUP does that, and loads the certificates\n"
		"again. Sockets from systemd are served too. A TIME is such as 250ms, 5s or\n"
		"1m30s, with seconds if it has no unit. A SIZE is such as 512K or 16M. Either can\n"
		"be none. A CIDR is such as 10.0.0.0/8 or ::1, or unix for a Unix socket's clients.\n"
		"An address can start with http:// or https://. Without that, it has TLS if there\n"
		"is a certificate.\n"
		"Backends that are given the same PREFIX form an upstream, and share its requests.\n"
		"A backend's URL starts with http://, https:// or h2c://. HTTP/2 is spoken to one\n"
		"with https:// if it agrees, and to one with h2c:// in clear text, as for gRPC.\n"
		"Clients can use HTTP/2 with TLS and without.\n",
		argc, argv);
	count_workers();
	if (insecure && back.ca_file)
		die(EXIT_USAGE, "--backend-insecure would ignore --backend-ca: leave one out");
	config.client.flags = retry_unread ? FIN_HTTP_RETRY_UNREAD : 0;
	config.files.flags = serves_hidden ? FIN_FILES_HIDDEN : 0;
	config.proxy.flags = preserves_host ? FIN_PROXY_PRESERVE_HOST : 0;
	/* A limit that the operator has given may be all that a backend can take. */
	if (config.pool_max || config.pool_max_per_upstream)
		config.proxy.flags |= FIN_PROXY_STRICT_LIMITS;
	back.flags = insecure ? FIN_TLS_INSECURE : 0;
	if (front.cert_file || front.key_file || front.ca_file)
		config.server.tls = certificates_load(&front, "tls-client-ca", "tls-cert",
						      "tls-key");
	if (upstreams_speak_tls())
		config.client.tls = certificates_load(&back, "backend-ca", "backend-cert",
						      "backend-key");
	else if (back.ca_file || back.cert_file || back.key_file || insecure)
		die(EXIT_USAGE,
		    "--backend-%s is for TLS, which no backend speaks: write --proxy PREFIX=https://HOST",
		    back.ca_file   ? "ca" :
		    back.cert_file ? "cert" :
		    back.key_file  ? "key" :
				     "insecure");
	list_private_paths();
	raise_descriptor_limit();
	grow_descriptor_table();
}

/* Check what the workers will need, as the user that they run as, and with the sockets open. */
void config_finish(void)
{
	site_check_root();
	check_redirect();
	access_log_check();
	certificates_check_access();
	limit_connections();
	config.pool.name = "proxy";
	if (fin_pool_share_new(&config.pool.share, config.pool_max, config.pool_max_per_upstream))
		must_have(NULL);
}

void config_free(void)
{
	fin_tls_free(config.server.tls);
	fin_tls_free(config.client.tls);
	fin_pool_share_free(config.pool.share);
	upstreams_free();
	free(config.listen);
	fin_http_private_files_free(config.files.private_files);
	site_free();
}
