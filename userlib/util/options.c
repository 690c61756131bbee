// SPDX-License-Identifier: MIT
#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "util/options.h"

/* In the order of enum fin_watcher. */
const char *const watcher_names[] = { "auto", "finwatch", "poll", NULL };

/* Copy in a struct from a caller that may have been built against an older or a newer header. */
int fin_opts_read(void *ours, size_t size, const void *theirs)
{
	size_t their_size;

	memset(ours, 0, size);
	if (!theirs)
		return 0;
	their_size = *(const size_t *)theirs;
	if (their_size < sizeof(size_t))
		return -EINVAL;
	for (size_t i = size; i < their_size; i++) {
		if (((const char *)theirs)[i])
			return -E2BIG;
	}
	memcpy(ours, theirs, min_size(size, their_size));
	return 0;
}

/* Copy out as much as the caller has room for. Fields that we do not know read as zero. */
void options_write(void *theirs, const void *ours, size_t size)
{
	size_t their_size = *(size_t *)theirs;

	assert(their_size >= sizeof(size_t));
	memset(theirs, 0, their_size);
	memcpy(theirs, ours, min_size(size, their_size));
	*(size_t *)theirs = their_size;
}

/* Copy @text without the spaces around it. Returns false if it does not fit. */
bool options_trim(char *out, size_t size, const char *text)
{
	size_t len;

	while (isspace((unsigned char)*text))
		text++;
	len = strlen(text);
	while (len && isspace((unsigned char)text[len - 1]))
		len--;
	if (len >= size)
		return false;
	memcpy(out, text, len);
	out[len] = '\0';
	return true;
}

/* The index of a variable's value among @choices, which end with NULL: 0 if unset, -1 if none. */
int options_env_choice(const char *name, const char *const choices[])
{
	char value[16];

	if (!options_trim(value, sizeof(value), secure_getenv(name) ?: ""))
		return -1;
	for (int i = 0; choices[i]; i++) {
		if (!value[0] || !strcasecmp(value, choices[i]))
			return i;
	}
	return -1;
}

/* Decimal digits and nothing else. */
bool options_number(const char *text, unsigned long max, uint32_t *number)
{
	unsigned long value = strtoul(text, NULL, 10);

	*number = value;
	return text[0] && !text[strspn(text, "0123456789")] && value <= max;
}

/* A variable's value from 1 to @max, or -1 if it is anything else. */
long options_env_number(const char *name, uint32_t if_unset, uint32_t max)
{
	uint32_t number = if_unset;
	char value[16];

	if (!options_trim(value, sizeof(value), secure_getenv(name) ?: ""))
		return -1;
	return !value[0] || (options_number(value, max, &number) && number) ? (long)number : -1;
}
