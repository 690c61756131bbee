// SPDX-License-Identifier: MIT
/* The values of --proxy. Those that have the same prefix are the backends of one upstream. */
#include <limits.h>

#include "cli/serve/serve.h"

#define UNIX_CURE "write a Unix socket as PREFIX=unix:PATH; it is spoken to without TLS"

/* This is the most that a route's target can list. */
#define MAX_BACKENDS 64

/* A backend on a Unix socket has no name, so it is sent this one. */
#define UNIX_URL "http://localhost"

/* Normalize the prefix, so that two ways to write the same prefix compare equal. */
static bool read_prefix(char plain[3 * PATH_MAX + 1], const char *text, const char *end)
{
	char typed[PATH_MAX], path[PATH_MAX];

	text += strspn(text, " \t");
	while (end > text && strchr(" \t", end[-1]))
		end--;
	snprintf(typed, sizeof(typed), "/%.*s/", (int)(end - text), text);
	if (strpbrk(typed, "?#*") || path_decode(typed, path, sizeof(path)))
		return false;
	path_encode(stpcpy(plain, "/"), path)[-1] = '\0';
	return true;
}

static const char *read_unix_backend(struct backend *backend, const char *text)
{
	const char *path = text + strlen("unix:");
	struct fin_addr addr;

	/* Some programs write the path as that of a URL with no host. */
	if (!strncmp(path, "///", 3))
		path += 2;
	if (snprintf(backend->target, sizeof(backend->target), "unix:%s", path) >=
		    (int)sizeof(backend->target) ||
	    fin_addr_parse(&addr, backend->target))
		return "give the socket's path, of at most 107 bytes, as in /api=unix:/run/app.sock";
	fin_addr_format(&addr, backend->target);
	backend->is_unix = true;
	fin_url_parse(&backend->url, UNIX_URL);
	return NULL;
}

static const char *read_backend(struct backend *backend, const char *text)
{
	struct fin_url *url = &backend->url;

	text += strspn(text, " \t\r\n");
	if (strchr(text, ','))
		return "give one backend, with no comma: repeat --proxy with the same prefix for more";
	if (!strncasecmp(text, "unix:", strlen("unix:")))
		return read_unix_backend(backend, text);
	if (strcasestr(text, "://unix:") || strcasestr(text, "+unix:"))
		return UNIX_CURE;
	if (fin_url_parse(url, text))
		return "give PREFIX=URL, such as /api=http://127.0.0.1:9000 or /api=unix:/run/app.sock";
	/* As a route's target, "unix:80" would be a socket in the current directory. */
	if (!strcmp(url->host, "unix"))
		return UNIX_CURE;
	if (strspn(url->path, "/") < url->path_len)
		return "leave the path out of the URL: each request's own is passed on unchanged";
	stpcpy(backend->target, url->target);
	return NULL;
}

static struct upstream *find_or_add_upstream(const char *prefix)
{
	size_t at = config.nr_upstreams;

	for (size_t i = 0; i < config.nr_upstreams; i++) {
		if (!strcmp(config.upstreams[i].prefix, prefix))
			return &config.upstreams[i];
	}
	config.upstreams = must_have(
		reallocarray(config.upstreams, ++config.nr_upstreams, sizeof(*config.upstreams)));
	for (; at && strlen(config.upstreams[at - 1].prefix) < strlen(prefix); at--)
		config.upstreams[at] = config.upstreams[at - 1];
	config.upstreams[at] = (struct upstream){ .prefix = must_have(strdup(prefix)) };
	return &config.upstreams[at];
}

/* Add an item to a list, which is NULL while it is empty. */
static void append(char **list, const char *separator, const char *item)
{
	char *longer;

	if (asprintf(&longer, "%s%s%s", *list ?: "", *list ? separator : "", item) < 0)
		must_have(NULL);
	free(*list);
	*list = longer;
}

static const char *add_backend(struct upstream *upstream, const struct backend *backend)
{
	char url[sizeof("https://") + sizeof(backend->url.authority)];

	for (size_t i = 0; i < upstream->nr_backends; i++) {
		if (upstream->backends[i].url.tls != backend->url.tls)
			return "the backends of one prefix must all be https, or none of them";
		if (!strcmp(upstream->backends[i].target, backend->target))
			return "that prefix has this backend already: give it once";
	}
	if (upstream->nr_backends == MAX_BACKENDS)
		return "give one prefix at most 64 backends";
	upstream->backends = must_have(
		reallocarray(upstream->backends, upstream->nr_backends + 1, sizeof(*backend)));
	upstream->backends[upstream->nr_backends++] = *backend;
	snprintf(url, sizeof(url), "%s://%s", backend->url.tls ? "https" : "http",
		 backend->url.authority);
	upstream->url = upstream->url ?: must_have(strdup(url));
	append(&upstream->targets, ",", backend->target);
	append(&upstream->label, ", ", backend->is_unix ? backend->target : url);
	return NULL;
}

const char *read_proxy(void *unused, const char *text)
{
	const char *equals = strchr(text, '='), *cure;
	struct backend backend = { 0 };
	char prefix[3 * PATH_MAX + 1];

	if (!equals)
		return "give PREFIX=URL, such as /api=http://127.0.0.1:9000";
	cure = read_backend(&backend, equals + 1);
	if (cure)
		return cure;
	if (!read_prefix(prefix, text, equals))
		return "the prefix is the start of a path, such as /api, with no pattern or query";
	return add_backend(find_or_add_upstream(prefix), &backend);
}

bool upstreams_speak_tls(void)
{
	for (size_t i = 0; i < config.nr_upstreams; i++) {
		if (config.upstreams[i].backends[0].url.tls)
			return true;
	}
	return false;
}

/* Returns a request with only the members that say where it goes. */
struct fin_http_request upstream_request(const struct upstream *upstream)
{
	return (struct fin_http_request){
		.size = sizeof(struct fin_http_request),
		.url = upstream->url,
		.connect_to = upstream->targets,
		.flags = upstream->nr_backends > 1 ? FIN_HTTP_OWN_NAMES : 0,
	};
}

void upstreams_free(void)
{
	for (size_t i = 0; i < config.nr_upstreams; i++) {
		free(config.upstreams[i].prefix);
		free(config.upstreams[i].backends);
		free(config.upstreams[i].url);
		free(config.upstreams[i].targets);
		free(config.upstreams[i].label);
	}
	free(config.upstreams);
}
