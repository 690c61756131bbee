// SPDX-License-Identifier: MIT
/* The flags that say what is served, and the routes that a worker makes of them. */
#include <limits.h>
#include <unistd.h>

#include "cli/serve/serve.h"

#define SPACES " \t\r\n"

#define HEADER_CURE  "give 'NAME: VALUE' on one line, such as 'X-Frame-Options: DENY'"
#define TRUSTED_CURE "give an address or a block, such as 10.0.0.0/8 or ::1, or \"unix\""

static char *trimmed_copy(const char *text, size_t len)
{
	for (; len && strchr(SPACES, *text); len--)
		text++;
	while (len && strchr(SPACES, text[len - 1]))
		len--;
	return must_have(strndup(text, len));
}

const char *read_header(void *unused, const char *text)
{
	const char *colon = strchr(text, ':');

	if (!colon || text + strspn(text, SPACES) == colon)
		return HEADER_CURE;
	config.headers = must_have(
		reallocarray(config.headers, config.nr_headers + 2, sizeof(*config.headers)));
	config.headers[config.nr_headers++] = (struct fin_http_header){
		trimmed_copy(text, colon - text), trimmed_copy(colon + 1, strlen(colon + 1))
	};
	config.headers[config.nr_headers] = (struct fin_http_header){ 0 };
	config.server.headers = config.headers;
	return NULL;
}

const char *read_trusted(void *unused, const char *text)
{
	append(&config.trusted, ", ", text);
	return text[strspn(text, "," SPACES)] ? NULL : TRUSTED_CURE;
}

static bool takes_header(struct fin_loop *loop, const char *name, const char *value)
{
	struct fin_http_server *server = NULL;
	int err = fin_http_server_new(
		loop, &server,
		FIN_OPTS(fin_http_server_opts, .on_request = fin_http_dispatch,
			 .max_connections = 1, .headers = FIN_HEADERS({ name, value })));

	fin_close(server);
	return err != -FIN_EHEADER;
}

/* If it would be taken under a longer name, then it is well formed, and its name is reserved. */
static void check_header(struct fin_loop *loop, const struct fin_http_header *header)
{
	char longer[64];

	if (takes_header(loop, header->name, header->value))
		return;
	snprintf(longer, sizeof(longer), "X-%s", header->name);
	die(EXIT_USAGE, "--header \"%s\": %s", header->name,
	    takes_header(loop, longer, header->value) ?
		    "the server writes this itself: leave it out" :
		    HEADER_CURE);
}

/* The library is the judge of these values. It needs a loop for that, which root does not make. */
void site_check_values(struct fin_loop *loop)
{
	struct fin_http_router *router = NULL;

	if (fin_http_router_new(loop, &router,
				FIN_OPTS(fin_http_router_opts,
					 .trusted_proxies = config.trusted)) == -FIN_EADDRESS)
		die(EXIT_USAGE, "--trusted-proxy \"%s\": " TRUSTED_CURE, config.trusted);
	if (router && config.files.fallback &&
	    fin_http_route_files(router, "/", config.root, &config.files) == -EINVAL)
		die(EXIT_USAGE,
		    "--fallback %s: this name is hidden: choose another, or add --serve-hidden",
		    config.files.fallback);
	for (size_t i = 0; router && i < config.nr_upstreams; i++) {
		if (fin_http_route(router, NULL, config.upstreams[i].typed, fin_http_dispatch,
				   NULL) == -FIN_EURL)
			die(EXIT_USAGE, "--proxy \"%s\": " PREFIX_CURE, config.upstreams[i].prefix);
	}
	fin_close(router);
	for (size_t i = 0; i < config.nr_headers; i++)
		check_header(loop, &config.headers[i]);
}

static bool is_file_in_root(const char *name)
{
	char path[2 * PATH_MAX];
	struct stat st;

	snprintf(path, sizeof(path), "%s/%s", config.root, name);
	return !stat(path, &st) && S_ISREG(st.st_mode);
}

/* The file may be named from the root, or by a path that leads into the root, as a shell completes it. */
static void find_fallback(void)
{
	char root[PATH_MAX], file[PATH_MAX];
	const char *name = config.files.fallback;
	size_t len;

	if (!realpath(config.root, root))
		stpcpy(root, "/");
	len = strlen(root) - !root[1];
	if (!is_file_in_root(name) && realpath(name, file) && !strncmp(file, root, len) &&
	    file[len] == '/')
		name = file + len;
	if (!is_file_in_root(name) || strstr(name, "../"))
		die(EXIT_FAILURE,
		    "--fallback %s: there is no such file under %s: name one, such as index.html",
		    config.files.fallback, config.root);
	config.files.fallback = config.fallback = must_have(strdup(name));
}

void site_check_root(void)
{
	struct stat st;

	if (!config.root && !config.nr_upstreams)
		config.root = ".";
	if (!config.root && config.files.fallback)
		die(EXIT_USAGE, "--fallback needs files to serve: add --root DIR");
	if (!config.root)
		return;
	errno = ENOTDIR;
	if (stat(config.root, &st) || !S_ISDIR(st.st_mode) || access(config.root, X_OK))
		die(EXIT_FAILURE, "--root %s: %s: name a directory that this user can enter",
		    config.root, strerror(errno));
	if (config.files.fallback)
		find_fallback();
}

static void handler_failed(void *unused, const char *message)
{
	complain("%s", message);
}

/* The files come first, so the upstream of "/" gets what they do not have. */
int site_route(struct fin_http_router **router)
{
	struct fin_http_proxy_opts proxy = config.proxy;
	int err = fin_http_router_new(worker.loop, router,
				      FIN_OPTS(fin_http_router_opts, .on_error = handler_failed,
					       .trusted_proxies = config.trusted,
					       .https_port = config.https_port));

	if (!err && config.root)
		err = fin_http_route_files(*router, "/", config.root, &config.files);
	proxy.client = worker.client;
	proxy.on_websocket_done = access_log_add_websocket;
	for (size_t i = 0; i < config.nr_upstreams && !err; i++)
		err = fin_http_route_proxy(*router, config.upstreams[i].typed,
					   config.upstreams[i].backends, &proxy);
	return err;
}

void site_free(void)
{
	for (size_t i = 0; i < config.nr_headers; i++) {
		free((char *)config.headers[i].name);
		free((char *)config.headers[i].value);
	}
	free(config.headers);
	free(config.trusted);
	free(config.fallback);
}
