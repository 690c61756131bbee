// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <string.h>

#include "pool/target_list.h"

/* Parse the @len bytes at @text. There is room for spaces around the longest target. */
static int parse_part(struct target *target, const char *text, size_t len)
{
	char part[2 * MAX_ENDPOINT_LEN];

	if (!text[len])
		return target_parse(target, text);
	if (len >= sizeof(part))
		return -FIN_EADDRESS;
	*(char *)mempcpy(part, text, len) = '\0';
	return target_parse(target, part);
}

static bool starts_with_target(const char *text)
{
	return !parse_part(&(struct target){ 0 }, text, strcspn(text, ","));
}

/* Returns the entry's length or an error. A path keeps any comma that no target follows. */
static ssize_t parse_entry(struct target *target, const char *text)
{
	for (size_t len = strcspn(text, ",");; len += 1 + strcspn(text + len + 1, ",")) {
		int err = parse_part(target, text, len);

		if (err)
			return err;
		if (!text[len] || target->addr.sa.sa_family != AF_UNIX ||
		    starts_with_target(text + len + 1))
			return (ssize_t)len;
	}
}

/* An entry that is there already is dropped. */
static int add_entry(struct target_list *list, const struct target *target)
{
	char plain[MAX_ENDPOINT_LEN];

	if (target->addr.len)
		fin_addr_format(&target->addr, plain);
	else
		snprintf(plain, sizeof(plain), "%s:%s", target->host, target->service);
	for (size_t at = 0; at < list->size; at += strlen(list->entries + at) + 1) {
		if (!strcmp(list->entries + at, plain))
			return 0;
	}
	if (list->count == MAX_ENDPOINTS)
		return -E2BIG;
	list->count++;
	list->size = stpcpy(list->entries + list->size, plain) + 1 - list->entries;
	return 0;
}

/* A comma at the end is allowed. */
int target_list_parse(struct target_list *list, const char *text)
{
	list->count = 0;
	list->size = 0;
	do {
		struct target target;
		ssize_t len = parse_entry(&target, text);
		int err = len < 0 ? (int)len : add_entry(list, &target);

		if (err)
			return err;
		text += len + !!text[len];
	} while (text[strspn(text, " \t\r\n")]);
	return 0;
}

/* Write the plain form of the whole list, which takes list->size bytes. */
void target_list_join(const struct target_list *list, char *text)
{
	for (size_t i = 0; i + 1 < list->size; i++)
		text[i] = (char)(list->entries[i] ?: ',');
	text[list->size - 1] = '\0';
}
