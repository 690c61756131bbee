// SPDX-License-Identifier: MIT
/* Numbers with units, as people type them. Letter case and spaces make no difference. */
#include <ctype.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "cli/quantity.h"

#define SPACES " \t\r\n"

struct unit {
	const char *name;
	double factor;
};

/* Take a decimal number and one of @units, with the spaces around them. Returns -1 otherwise. */
static double take_quantity(const char **at, const struct unit *units)
{
	const char *text = *at + strspn(*at, SPACES);
	char *end;
	double number = strtod(text, &end);
	size_t len = 0;

	if (end == text || end != text + strspn(text, "0123456789."))
		return -1;
	end += strspn(end, SPACES);
	while (isalpha((unsigned char)end[len]))
		len++;
	*at = end + len + strspn(end + len, SPACES);
	for (; units->name; units++) {
		if (len == strlen(units->name) && !strncasecmp(end, units->name, len))
			return number * units->factor;
	}
	return -1;
}

static double whole_quantity(const char *text, const struct unit *units)
{
	double number = take_quantity(&text, units);

	return *text ? -1 : number;
}

double parse_number(const char *text)
{
	return whole_quantity(text, (const struct unit[]){ { "", 1 }, { 0 } });
}

double parse_bytes(const char *text)
{
	static const struct unit units[] = {
		{ "", 1 },	   { "B", 1 },	     { "K", 0x1p10 },	{ "KB", 0x1p10 },
		{ "KiB", 0x1p10 }, { "M", 0x1p20 },  { "MB", 0x1p20 },	{ "MiB", 0x1p20 },
		{ "G", 0x1p30 },   { "GB", 0x1p30 }, { "GiB", 0x1p30 }, { 0 },
	};

	return whole_quantity(text, units);
}

/* A number of seconds, or a sum such as "1m30s" in which every part has its unit. */
double parse_nanoseconds(const char *text)
{
	static const struct unit units[] = {
		{ "us", 1e3 },	 { "ms", 1e6 },	  { "s", 1e9 },	    { "sec", 1e9 }, { "m", 60e9 },
		{ "min", 60e9 }, { "h", 3600e9 }, { "d", 86400e9 }, { 0 },
	};
	double sum = parse_number(text) * 1e9;

	if (sum >= 0)
		return sum;
	sum = 0;
	do {
		double part = take_quantity(&text, units);

		if (part < 0)
			return -1;
		sum += part;
	} while (*text);
	return sum;
}
