// SPDX-License-Identifier: MIT
/* Percent-decoding, of single bytes and of the path and the query in a request's target. */
#include <ctype.h>
#include <errno.h>
#include <string.h>

#include <finloop/http.h>

static int hex_value(char digit)
{
	return isdigit((unsigned char)digit) ? digit - '0' :
					       tolower((unsigned char)digit) - 'a' + 10;
}

int fin_url_decode_byte(const char **at)
{
	const char *c = *at;

	if (!*c)
		return -FIN_EURL;
	++*at;
	if (*c != '%')
		return (unsigned char)*c;
	if (!isxdigit((unsigned char)c[1]) || !isxdigit((unsigned char)c[2]))
		return -FIN_EURL;
	*at += 2;
	return 16 * hex_value(c[1]) + hex_value(c[2]);
}

/* Decode one segment onto the end of @path. */
static int add_segment(const char **at, char *path, size_t *len, size_t size)
{
	while (**at && **at != '/' && **at != '?') {
		int byte = fin_url_decode_byte(at);

		if (byte <= 0)
			return -FIN_EURL;
		if (byte == '/')
			return -ENOENT;
		/* A slash and a NUL may follow. */
		if (*len + 2 >= size)
			return -ENAMETOOLONG;
		path[(*len)++] = (char)byte;
	}
	path[*len] = '\0';
	return 0;
}

int fin_url_decode_path(const char *target, char *path, size_t size)
{
	size_t len = 0;

	if (*target && *target != '/' && *target != '?')
		return -FIN_EURL;
	if (!size)
		return -ENAMETOOLONG;
	while (*target == '/') {
		size_t start = len;
		int err;

		target++;
		err = add_segment(&target, path, &len, size);
		if (err)
			return err;
		if (!strcmp(path + start, "..")) {
			if (!start)
				return -FIN_EURL;
			for (len = start - 1; len && path[len - 1] != '/'; len--)
				continue;
		} else if (!strcmp(path + start, ".")) {
			len = start;
		} else if (len > start && *target == '/') {
			path[len++] = '/';
		}
	}
	path[len] = '\0';
	return 0;
}

/* A form writes a space as "+". A stray "%" stands for itself, as it does in a browser. */
static int take_query_byte(const char **at)
{
	bool is_space = **at == '+';
	int byte = fin_url_decode_byte(at);

	return is_space ? ' ' : byte < 0 ? '%' : byte;
}

/* Returns what follows the name of the parameter at @at if that is @name, and otherwise NULL. */
static const char *after_name(const char *at, const char *name)
{
	while (*at && *at != '=' && *at != '&') {
		if (!*name || take_query_byte(&at) != (unsigned char)*name++)
			return NULL;
	}
	return *name ? NULL : at + (*at == '=');
}

ssize_t fin_url_query(const char *target, const char *name, char *value, size_t size)
{
	const char *at = NULL;
	size_t len = 0;

	for (const char *next = strchr(target, '?'); next && !at; next = strchr(next + 1, '&'))
		at = after_name(next + 1, name);
	if (size)
		value[0] = '\0';
	if (!at)
		return -ENOENT;
	for (; *at && *at != '&'; len++) {
		int byte = take_query_byte(&at);

		if (!byte)
			return -FIN_EURL;
		if (len + 1 < size) {
			value[len] = (char)byte;
			value[len + 1] = '\0';
		}
	}
	return (ssize_t)len;
}
