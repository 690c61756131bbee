// SPDX-License-Identifier: MIT
/* Percent-decoding, of single bytes and of the path in a request's target. */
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
