// SPDX-License-Identifier: MIT
/*
 * The listening sockets: those that systemd passes, and those that the flags name. They are all
 * opened before any loop exists, so that root can be given up in between.
 */
#include <limits.h>
#include <unistd.h>

#include "cli/flags.h"
#include "cli/serve/serve.h"

#define DEFAULT_ADDRESS "127.0.0.1:8080"

/*
 * An address that is served. For a port that we bind, each worker has a socket of its own, and the
 * kernel spreads the connections over them. Any other socket is shared.
 */
struct endpoint {
	struct fin_addr addr;
	enum fin_drain_mode drain_mode;
	bool is_secure;
	int *fds; /* There is one for each worker, which takes it over. */
};

static struct endpoint *endpoints;
static size_t nr_endpoints;
static int metrics_fd = -1;

/* Port 0 stands for another port each time. */
static bool is_same(const struct fin_addr *a, const struct fin_addr *b)
{
	char a_text[FIN_ADDR_TEXT_MAX], b_text[FIN_ADDR_TEXT_MAX];

	return (a->sa.sa_family == AF_UNIX || fin_addr_port(a)) &&
	       !strcmp(fin_addr_format(a, a_text), fin_addr_format(b, b_text));
}

static enum scheme take_scheme(const char **text)
{
	*text += strspn(*text, " \t");
	if (!strncasecmp(*text, "http://", strlen("http://"))) {
		*text += strlen("http://");
		return SCHEME_HTTP;
	}
	if (!strncasecmp(*text, "https://", strlen("https://"))) {
		*text += strlen("https://");
		return SCHEME_HTTPS;
	}
	return SCHEME_UNSAID;
}

/* As in any URL, there may be a final slash, and the scheme gives the port if there is none. */
static const char *read_authority(struct fin_addr *addr, enum scheme scheme, const char *text,
				  size_t len)
{
	char authority[2 * FIN_ADDR_TEXT_MAX];

	len = min_size(len, FIN_ADDR_TEXT_MAX);
	while (len && strchr("/ \t\r\n", text[len - 1]))
		len--;
	*(char *)mempcpy(authority, text, len) = '\0';
	if (!read_address(addr, authority))
		return NULL;
	stpcpy(authority + len, scheme == SCHEME_HTTPS ? ":443" : ":80");
	return read_address(addr, len ? authority : "");
}

const char *read_listen(void *unused, const char *text)
{
	struct listen listen = { .scheme = take_scheme(&text) };
	const char *cure = listen.scheme ?
				   read_authority(&listen.addr, listen.scheme, text, strlen(text)) :
				   read_address(&listen.addr, text);

	if (cure)
		return cure;
	for (size_t i = 0; i < config.nr_listen; i++) {
		if (is_same(&listen.addr, &config.listen[i].addr))
			return "this address is given twice: leave one out";
	}
	config.listen =
		must_have(reallocarray(config.listen, config.nr_listen + 1, sizeof(listen)));
	config.listen[config.nr_listen++] = listen;
	return NULL;
}

/* It may be given as the URL that a scraper has. */
const char *read_metrics(void *addr, const char *text)
{
	enum scheme scheme = take_scheme(&text);

	if (scheme == SCHEME_HTTPS)
		return "metrics are served without TLS: leave out https://";
	return scheme ? read_authority(addr, scheme, text, strcspn(text, "/")) :
			read_address(addr, text);
}

__attribute__((noreturn)) static void refuse(const char *flag, const struct fin_addr *addr, int err)
{
	const char *cure = "choose another address";
	char text[FIN_ADDR_TEXT_MAX];

	if (err == -EMFILE)
		die(EXIT_FAILURE, "--workers %u: %s: give fewer, or raise the limit",
		    config.workers, fin_strerror(err));
	if (addr->sa.sa_family == AF_UNIX)
		cure = err == -EADDRINUSE ? "stop what listens there, or remove the file" : cure;
	else if (err == -EADDRINUSE)
		cure = "stop what listens there, or choose another port";
	else if (err == -EACCES)
		cure = "choose a port from 1024 up, start as root with --user, or grant CAP_NET_BIND_SERVICE";
	else if (err == -EADDRNOTAVAIL)
		cure = "choose an address of this host";
	die(EXIT_FAILURE, "--%s %s: %s: %s", flag, fin_addr_format(addr, text), fin_strerror(err),
	    cure);
}

/* "[::]" takes IPv4 too, unless an IPv4 address with its port is given as well. */
static bool leaves_out_ipv4(const struct fin_addr *addr)
{
	for (size_t i = 0; i < config.nr_listen && fin_addr_port(addr); i++) {
		if (config.listen[i].addr.sa.sa_family == AF_INET &&
		    fin_addr_port(&config.listen[i].addr) == fin_addr_port(addr))
			return true;
	}
	return false;
}

static int set_option(int fd, int level, int option, int value)
{
	return setsockopt(fd, level, option, &value, sizeof(value));
}

static int get_option(int fd, int option)
{
	int value;

	return getsockopt(fd, SOL_SOCKET, option, &value, &(socklen_t){ sizeof(value) }) ? -1 :
											   value;
}

static int bind_socket(const char *flag, const struct fin_addr *addr, bool shares_port)
{
	int fd = socket(addr->sa.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd < 0 || set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1) ||
	    (shares_port && set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1)) ||
	    (addr->sa.sa_family == AF_INET6 &&
	     set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, leaves_out_ipv4(addr))) ||
	    bind(fd, &addr->sa, addr->len))
		refuse(flag, addr, -errno);
	return fd;
}

static int get_address(int fd, struct fin_addr *addr)
{
	*addr = (struct fin_addr){ .len = sizeof(addr->storage) };
	return getsockname(fd, &addr->sa, &addr->len);
}

/* If the port in @addr is 0, it becomes the one that the socket got. */
static int open_socket(const char *flag, struct fin_addr *addr, bool shares_port)
{
	int fd;

	socket_file_remove_if_stale(addr);
	fd = bind_socket(flag, addr, shares_port);
	socket_file_claim(addr);
	if (listen(fd, INT_MAX) || get_address(fd, addr))
		refuse(flag, addr, -errno);
	return fd;
}

static struct endpoint *add_endpoint(const struct fin_addr *addr, enum fin_drain_mode drain_mode)
{
	endpoints = must_have(reallocarray(endpoints, nr_endpoints + 1, sizeof(*endpoints)));
	endpoints[nr_endpoints] = (struct endpoint){
		.addr = *addr,
		.drain_mode = drain_mode,
		.is_secure = config.server.tls,
		.fds = must_have(calloc(config.workers, sizeof(int))),
	};
	return &endpoints[nr_endpoints++];
}

static void share_socket(struct endpoint *endpoint, int fd)
{
	endpoint->fds[0] = fd;
	for (unsigned int i = 1; i < config.workers; i++) {
		endpoint->fds[i] = fcntl(fd, F_DUPFD_CLOEXEC, 0);
		if (endpoint->fds[i] < 0)
			refuse("listen", &endpoint->addr, -errno);
	}
}

static struct endpoint *open_endpoint(const struct fin_addr *addr)
{
	struct endpoint *endpoint = add_endpoint(addr, FIN_DRAIN_PACED);

	if (addr->sa.sa_family == AF_UNIX || config.workers == 1) {
		share_socket(endpoint, open_socket("listen", &endpoint->addr, false));
		return endpoint;
	}
	/* Workers share their port, and would just as silently share it with another server. */
	close(bind_socket("listen", addr, false));
	for (unsigned int i = 0; i < config.workers; i++)
		endpoint->fds[i] = open_socket("listen", &endpoint->addr, true);
	return endpoint;
}

static void check_passed(int fd)
{
	if (get_option(fd, SO_TYPE) != SOCK_STREAM || get_option(fd, SO_ACCEPTCONN) != 1)
		die(EXIT_FAILURE,
		    "LISTEN_FDS: descriptor %d is not a listening stream socket: use ListenStream= and Accept=no",
		    fd);
}

/* These sockets outlive the process, so a stop leaves their backlogs for the next one. */
static void take_passed(void)
{
	int end = FIRST_PASSED_FD + systemd_count_sockets();

	/* All are checked first, since a copy of one could take the number of one that is missing. */
	for (int fd = FIRST_PASSED_FD; fd < end; fd++)
		check_passed(fd);
	for (int fd = FIRST_PASSED_FD; fd < end; fd++) {
		struct fin_addr addr;

		if (get_address(fd, &addr))
			die(EXIT_FAILURE, "LISTEN_FDS: descriptor %d: %s", fd, strerror(errno));
		if (metrics_fd < 0 && is_same(&addr, &config.metrics))
			metrics_fd = fd;
		else
			share_socket(add_endpoint(&addr, FIN_DRAIN_NOTHING), fd);
	}
}

static struct endpoint *find_endpoint(const struct fin_addr *addr)
{
	for (size_t i = 0; i < nr_endpoints; i++) {
		if (is_same(addr, &endpoints[i].addr))
			return &endpoints[i];
	}
	return NULL;
}

static size_t count_secure(void)
{
	size_t count = 0;

	for (size_t i = 0; i < nr_endpoints; i++)
		count += endpoints[i].is_secure;
	return count;
}

void sockets_open(void)
{
	take_passed();
	if (!nr_endpoints && !config.nr_listen)
		read_listen(NULL, DEFAULT_ADDRESS);
	for (size_t i = 0; i < config.nr_listen; i++) {
		if (is_same(&config.listen[i].addr, &config.metrics))
			die(EXIT_USAGE,
			    "--metrics has the address of --listen: give it another port");
		if (config.listen[i].scheme == SCHEME_HTTPS && !config.server.tls)
			die(EXIT_USAGE,
			    "--listen https:// needs a certificate: add --tls-cert FILE");
	}
	if (config.metrics.len && metrics_fd < 0)
		metrics_fd = open_socket("metrics", &config.metrics, false);
	for (size_t i = 0; i < config.nr_listen; i++) {
		const struct listen *listen = &config.listen[i];
		struct endpoint *endpoint = find_endpoint(&listen->addr) ?:
						    open_endpoint(&listen->addr);

		endpoint->is_secure &= listen->scheme != SCHEME_HTTP;
	}
	if (config.server.tls && !count_secure())
		die(EXIT_USAGE, "--tls-cert would not be used: add --listen https://ADDR");
}

bool sockets_is_secure(size_t which)
{
	return endpoints[which].is_secure;
}

bool sockets_have_plain(void)
{
	return count_secure() < nr_endpoints;
}

/* Returns the port of the first address that has TLS, or 0. */
uint16_t sockets_https_port(void)
{
	for (size_t i = 0; i < nr_endpoints; i++) {
		if (endpoints[i].is_secure && endpoints[i].addr.sa.sa_family != AF_UNIX)
			return fin_addr_port(&endpoints[i].addr);
	}
	return 0;
}

size_t sockets_count(void)
{
	return nr_endpoints;
}

const struct fin_addr *sockets_addr(size_t which)
{
	return &endpoints[which].addr;
}

int sockets_give(struct fin_http_server *server, unsigned int worker_index)
{
	int err = 0;

	for (size_t i = 0; i < nr_endpoints && !err; i++)
		err = fin_http_server_add_socket_with(
			server, endpoints[i].fds[worker_index], endpoints[i].drain_mode,
			endpoints[i].is_secure ? config.server.tls : NULL);
	return err;
}

int sockets_give_metrics(struct fin_http_server *server)
{
	return fin_http_server_add_socket(server, metrics_fd, FIN_DRAIN_NOTHING);
}

void sockets_free(void)
{
	for (size_t i = 0; i < nr_endpoints; i++)
		free(endpoints[i].fds);
	free(endpoints);
}
