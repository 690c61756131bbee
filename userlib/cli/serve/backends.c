// SPDX-License-Identifier: MIT
/* The values of --proxy. Those that have the same prefix become the members of one group. */
#include <limits.h>

#include "cli/serve/serve.h"

#define UNIX_CURE "write a Unix socket as PREFIX=unix:PATH; it is spoken to without TLS"

/* This is the most that a route's target can list. */
#define MAX_MEMBERS 64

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

static const char *read_unix_member(struct member *member, const char *text)
{
	const char *path = text + strlen("unix:");
	struct fin_addr addr;

	/* Some programs write the path as that of a URL with no host. */
	if (!strncmp(path, "///", 3))
		path += 2;
	if (snprintf(member->target, sizeof(member->target), "unix:%s", path) >=
		    (int)sizeof(member->target) ||
	    fin_addr_parse(&addr, member->target))
		return "give the socket's path, of at most 107 bytes, as in /api=unix:/run/app.sock";
	fin_addr_format(&addr, member->target);
	member->is_unix = true;
	fin_url_parse(&member->url, UNIX_URL);
	return NULL;
}

static const char *read_member(struct member *member, const char *text)
{
	struct fin_url *url = &member->url;

	text += strspn(text, " \t\r\n");
	if (strchr(text, ','))
		return "give one backend, with no comma: repeat --proxy with the same prefix for more";
	if (!strncasecmp(text, "unix:", strlen("unix:")))
		return read_unix_member(member, text);
	if (strcasestr(text, "://unix:") || strcasestr(text, "+unix:"))
		return UNIX_CURE;
	if (fin_url_parse(url, text))
		return "give PREFIX=URL, such as /api=http://127.0.0.1:9000 or /api=unix:/run/app.sock";
	/* As a route's target, "unix:80" would be a socket in the current directory. */
	if (!strcmp(url->host, "unix"))
		return UNIX_CURE;
	if (strspn(url->path, "/") < url->path_len)
		return "leave the path out of the URL: each request's own is passed on unchanged";
	stpcpy(member->target, url->target);
	return NULL;
}

static struct backend *find_or_add_backend(const char *prefix)
{
	size_t at = config.nr_backends;

	for (size_t i = 0; i < config.nr_backends; i++) {
		if (!strcmp(config.backends[i].prefix, prefix))
			return &config.backends[i];
	}
	config.backends = must_have(
		reallocarray(config.backends, ++config.nr_backends, sizeof(*config.backends)));
	for (; at && strlen(config.backends[at - 1].prefix) < strlen(prefix); at--)
		config.backends[at] = config.backends[at - 1];
	config.backends[at] = (struct backend){ .prefix = must_have(strdup(prefix)) };
	return &config.backends[at];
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

static const char *add_member(struct backend *backend, const struct member *member)
{
	char url[sizeof("https://") + sizeof(member->url.authority)];

	for (size_t i = 0; i < backend->nr_members; i++) {
		if (backend->members[i].url.tls != member->url.tls)
			return "the backends of one prefix must all be https, or none of them";
		if (!strcmp(backend->members[i].target, member->target))
			return "that prefix has this backend already: give it once";
	}
	if (backend->nr_members == MAX_MEMBERS)
		return "give one prefix at most 64 backends";
	backend->members =
		must_have(reallocarray(backend->members, backend->nr_members + 1, sizeof(*member)));
	backend->members[backend->nr_members++] = *member;
	snprintf(url, sizeof(url), "%s://%s", member->url.tls ? "https" : "http",
		 member->url.authority);
	backend->url = backend->url ?: must_have(strdup(url));
	append(&backend->targets, ",", member->target);
	append(&backend->label, ", ", member->is_unix ? member->target : url);
	return NULL;
}

const char *read_proxy(void *unused, const char *text)
{
	const char *equals = strchr(text, '='), *cure;
	struct member member = { 0 };
	char prefix[3 * PATH_MAX + 1];

	if (!equals)
		return "give PREFIX=URL, such as /api=http://127.0.0.1:9000";
	cure = read_member(&member, equals + 1);
	if (cure)
		return cure;
	if (!read_prefix(prefix, text, equals))
		return "the prefix is the start of a path, such as /api, with no pattern or query";
	return add_member(find_or_add_backend(prefix), &member);
}

bool backends_speak_tls(void)
{
	for (size_t i = 0; i < config.nr_backends; i++) {
		if (config.backends[i].members[0].url.tls)
			return true;
	}
	return false;
}

/* Returns a request with only the members that say where it goes. */
struct fin_http_request backend_request(const struct backend *backend)
{
	return (struct fin_http_request){
		.size = sizeof(struct fin_http_request),
		.url = backend->url,
		.connect_to = backend->targets,
		.flags = backend->nr_members > 1 ? FIN_HTTP_OWN_NAMES : 0,
	};
}

void backends_free(void)
{
	for (size_t i = 0; i < config.nr_backends; i++) {
		free(config.backends[i].prefix);
		free(config.backends[i].members);
		free(config.backends[i].url);
		free(config.backends[i].targets);
		free(config.backends[i].label);
	}
	free(config.backends);
}
