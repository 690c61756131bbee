// SPDX-License-Identifier: MIT
/* The values of --proxy. Those that have the same prefix are the backends of one upstream. */
#include <limits.h>

#include "cli/serve/serve.h"

#define UNIX_CURE \
	"write a Unix socket as PREFIX=unix:PATH; it is spoken to in HTTP/1.1, without TLS"

#define H2C "h2c://"

/* This is the most that fin_http_route_proxy() takes. */
#define MAX_BACKENDS 64

#define BACKEND_SIZE (sizeof("https://") + sizeof(((struct fin_url *)0)->authority))

/* Normalize the prefix, so that two ways to write the same prefix compare equal. */
static bool read_prefix(char typed[PATH_MAX], char plain[PATH_MAX], const char *text,
			const char *end)
{
	text += strspn(text, " \t");
	while (end > text && strchr(" \t", end[-1]))
		end--;
	snprintf(typed, PATH_MAX, "/%.*s/", (int)(end - text), text);
	plain[0] = '/';
	if (strpbrk(typed, "?#") || fin_url_decode_path(typed, plain + 1, PATH_MAX - 1))
		return false;
	plain[strlen(plain) - 1] = '\0';
	return true;
}

static const char *read_unix_backend(char backend[BACKEND_SIZE], const char *text)
{
	const char *path = text + strlen("unix:");
	struct fin_addr addr;

	/* Some programs write the path as that of a URL with no host. */
	if (!strncmp(path, "///", 3))
		path += 2;
	if (snprintf(backend, BACKEND_SIZE, "unix:%s", path) >= (int)BACKEND_SIZE ||
	    fin_addr_parse(&addr, backend))
		return "give the socket's path, of at most 107 bytes, as in /api=unix:/run/app.sock";
	fin_addr_format(&addr, backend);
	return NULL;
}

/* @backend receives the plain form. */
static const char *read_backend(char backend[BACKEND_SIZE], const char *text)
{
	char as_http[PATH_MAX];
	struct fin_url url;
	bool is_h2c;

	text += strspn(text, " \t\r\n");
	is_h2c = !strncasecmp(text, H2C, strlen(H2C));
	if (is_h2c) {
		snprintf(as_http, sizeof(as_http), "http://%s", text + strlen(H2C));
		text = as_http;
	}
	if (strchr(text, ','))
		return "give one backend, with no comma: repeat --proxy with the same prefix for more";
	if (!strncasecmp(text, "unix:", strlen("unix:")))
		return read_unix_backend(backend, text);
	if (strcasestr(text, "://unix:") || strcasestr(text, "+unix:"))
		return UNIX_CURE;
	if (fin_url_parse(&url, text))
		return "give PREFIX=URL, such as /api=http://127.0.0.1:9000 or /api=unix:/run/app.sock; HTTP/2 without TLS is h2c://HOST:PORT";
	if (!strcmp(url.host, "unix"))
		return UNIX_CURE;
	if (strspn(url.path, "/") < url.path_len)
		return "leave the path out of the URL: each request's own is passed on unchanged";
	if (is_h2c)
		snprintf(backend, BACKEND_SIZE, H2C "%s", url.authority);
	else
		snprintf(backend, BACKEND_SIZE, "%s://%s", url.tls ? "https" : "http",
			 url.authority);
	return NULL;
}

static struct upstream *find_or_add_upstream(const char *typed, const char *prefix)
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
	config.upstreams[at] = (struct upstream){ .prefix = must_have(strdup(prefix)),
						  .typed = must_have(strdup(typed)) };
	return &config.upstreams[at];
}

static bool lists(const char *backends, const char *backend)
{
	size_t len = strlen(backend);

	for (const char *at = backends; at && (at = strstr(at, backend)); at++) {
		if ((at == backends || at[-1] == ' ') && (!at[len] || at[len] == ','))
			return true;
	}
	return false;
}

static const char *add_backend(struct upstream *upstream, const char *backend)
{
	bool is_secure = !strncmp(backend, "https:", strlen("https:"));

	if (upstream->nr_backends && upstream->is_secure != is_secure)
		return "the backends of one prefix must all be https, or none of them";
	if (upstream->nr_backends &&
	    !strncmp(upstream->backends, H2C, strlen(H2C)) != !strncmp(backend, H2C, strlen(H2C)))
		return "the backends of one prefix must all be h2c, or none of them";
	if (lists(upstream->backends, backend))
		return "that prefix has this backend already: give it once";
	if (++upstream->nr_backends > MAX_BACKENDS)
		return "give one prefix at most 64 backends";
	upstream->is_secure = is_secure;
	append(&upstream->backends, ", ", backend);
	return NULL;
}

const char *read_proxy(void *unused, const char *text)
{
	char backend[BACKEND_SIZE], typed[PATH_MAX], prefix[PATH_MAX];
	const char *equals = strchr(text, '='), *cure;

	if (!equals)
		return "give PREFIX=URL, such as /api=http://127.0.0.1:9000";
	cure = read_backend(backend, equals + 1);
	if (cure)
		return cure;
	if (!read_prefix(typed, prefix, text, equals))
		return PREFIX_CURE;
	return add_backend(find_or_add_upstream(typed, prefix), backend);
}

bool upstreams_speak_tls(void)
{
	for (size_t i = 0; i < config.nr_upstreams; i++) {
		if (config.upstreams[i].is_secure)
			return true;
	}
	return false;
}

void upstreams_free(void)
{
	for (size_t i = 0; i < config.nr_upstreams; i++) {
		free(config.upstreams[i].prefix);
		free(config.upstreams[i].typed);
		free(config.upstreams[i].backends);
	}
	free(config.upstreams);
}
