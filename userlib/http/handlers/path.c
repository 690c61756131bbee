// SPDX-License-Identifier: MIT
/* The paths in request targets. */
#include <ctype.h>
#include <string.h>

#include "http/handlers/path.h"
#include "http/message.h"

/* As fin_url_decode_path(). Returns 0, or the status that refuses the target. */
int path_decode(const char *target, char *path, size_t size)
{
	int err = fin_url_decode_path(target, path, size);

	if (!err)
		return 0;
	return err == -FIN_EURL ? 400 : 404;
}

/* @path comes from path_decode(). */
bool path_is_hidden(const char *path)
{
	while (*path) {
		size_t len = strcspn(path, "/");

		if (*path == '.' &&
		    (len != strlen(WELL_KNOWN) || strncmp(path, WELL_KNOWN, len) != 0))
			return true;
		path += len + (path[len] == '/');
	}
	return false;
}

/* Whether @name is @original, or what log rotation or an editor would call a copy of it. */
bool is_copy_name(const char *name, const char *original)
{
	static const char *const endings[] = {
		"", "~", ".bak", ".old", ".gz", ".xz", ".bz2", ".zst"
	};
	size_t len = strlen(original);

	if (strncmp(name, original, len) != 0)
		return false;
	name += len;
	for (size_t i = 0; i < sizeof(endings) / sizeof(endings[0]); i++) {
		if (!strcmp(name, endings[i]))
			return true;
	}
	return strchr(".-_", name[0]) && isdigit((unsigned char)name[1]);
}

/* Writes at most three bytes for each, and a NUL. */
char *path_encode(char *out, const char *path)
{
	for (const unsigned char *c = (const void *)path; *c; c++) {
		if (isalnum(*c) || strchr("/-._~", *c))
			*out++ = (char)*c;
		else
			out = put_escape(out, *c);
	}
	*out = '\0';
	return out;
}

/*
 * Whether what follows a prefix could lead above it. Backends differ on whether an encoded slash or
 * a backslash separates segments. A ".." therefore counts if any backend could see it, and a step
 * down counts only if every backend would. Some backends ignore what follows a ";" in a segment.
 */
bool path_climbs_out(const char *rest)
{
	bool counted = true, named = false, in_parameters = false;
	int depth = 0, dots = 0;

	for (;;) {
		bool at_end = !*rest || *rest == '?', plain_slash = *rest == '/';
		int byte = at_end ? '/' : fin_url_decode_byte(&rest);

		if (byte != '/' && byte != '\\') {
			in_parameters |= byte == ';';
			dots += !in_parameters && byte == '.';
			named |= !in_parameters && byte != '.';
			continue;
		}
		if (!named && dots == 2 && --depth < 0)
			return true;
		if (at_end)
			return false;
		depth += !counted && (named || dots > 2);
		counted = !plain_slash;
		named = in_parameters = false;
		dots = 0;
	}
}

/* Whether every reading of @target leaves it as it is. */
bool path_is_plain(const char *target)
{
	for (const char *c = target; *c && *c != '?'; c++) {
		if (*c == '%' || *c == '\\' || *c == ';' ||
		    (*c == '/' && (c[1] == '.' || c[1] == '/')))
			return false;
	}
	return true;
}

/* The ways of reading a path that could make a difference to @target. */
unsigned int path_doubts(const char *target)
{
	unsigned int doubts = PATH_MERGE_SLASHES;

	while (*target && *target != '?') {
		bool is_encoded = *target == '%';
		int byte = fin_url_decode_byte(&target);

		if (byte == '/' && is_encoded)
			doubts |= PATH_ENCODED_SLASH;
		else if (byte == '\\')
			doubts |= PATH_BACKSLASH;
		else if (byte == ';')
			doubts |= PATH_PARAMETERS;
	}
	return doubts;
}

/* Decode one segment, up to its separator, and encode it plainly. Returns NULL for a NUL byte. */
static char *resolve_segment(const char **at, unsigned int reading, char *out, bool *is_last)
{
	bool in_parameters = false;

	*is_last = false;
	while (**at && **at != '?') {
		bool plain_slash = **at == '/';
		int byte = fin_url_decode_byte(at);

		if (!byte)
			return NULL;
		if (plain_slash || (byte == '/' && (reading & PATH_ENCODED_SLASH)) ||
		    (byte == '\\' && (reading & PATH_BACKSLASH)))
			return out;
		in_parameters |= byte == ';' && (reading & PATH_PARAMETERS);
		if (in_parameters)
			continue;
		/* What would be taken for a separator or an escape stays encoded. */
		if (byte < 0 || byte == '%' || byte == '/' || byte == '?')
			out = put_escape(out, byte < 0 ? '%' : byte);
		else
			*out++ = (char)byte;
	}
	*is_last = true;
	return out;
}

/*
 * Write the target that a backend with one @reading would see in @target, without its query. @out
 * has RESOLVED_SIZE() bytes. Returns false if it climbs above the root, or has a NUL byte.
 */
bool path_resolve(const char *target, unsigned int reading, char *out)
{
	char *end = out;
	bool is_last = false;

	for (target++; !is_last;) {
		char *start = end;

		*start = '/';
		end = resolve_segment(&target, reading, start + 1, &is_last);
		if (!end)
			return false;
		*end = '\0';
		if (!strcmp(start, "/..")) {
			end = memrchr(out, '/', start - out);
			if (!end)
				return false;
		} else if (!strcmp(start, "/.") || (!start[1] && (reading & PATH_MERGE_SLASHES))) {
			end = start;
		}
	}
	stpcpy(end, end == out ? "/" : "");
	return true;
}
