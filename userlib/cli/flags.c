// SPDX-License-Identifier: MIT
/* Reading flags and their values. Letter case and spaces are ignored, except in a path. */
#include <unistd.h>

#include "cli/flags.h"
#include "cli/quantity.h"

#define HELP_COLUMN 30

static bool is_word(const char *text, const char *word)
{
	text += strspn(text, " \t");
	return !strncasecmp(text, word, strlen(word)) &&
	       !text[strlen(word) + strspn(text + strlen(word), " \t\r\n")];
}

static bool is_no_limit(const char *text)
{
	return is_word(text, "none") || is_word(text, "never") || is_word(text, "off");
}

const char *read_switch(void *on, const char *text)
{
	*(bool *)on = true;
	return NULL;
}

const char *read_path(void *path, const char *text)
{
	*(const char **)path = text;
	return text[0] ? NULL : "give a path";
}

const char *read_count(void *count, const char *text)
{
	double number = parse_number(text);

	if (number < 1 || number > 1e9 || number != (uint32_t)number)
		return "give a whole number from 1 to 1000000000";
	*(uint32_t *)count = (uint32_t)number;
	return NULL;
}

const char *read_time(void *time_ns, const char *text)
{
	double number = parse_nanoseconds(text);

	if (!is_no_limit(text) && (number < 1 || number > 1e18))
		return "give a time above zero, such as 250ms, 5s or 1m30s, or \"none\"";
	*(uint64_t *)time_ns = is_no_limit(text) ? FIN_NEVER : (uint64_t)(number + 0.5);
	return NULL;
}

const char *read_size(void *bytes, const char *text)
{
	double number = parse_bytes(text);

	if (!is_no_limit(text) && (number < 1 || number > 1e18))
		return "give a size above zero, such as 512K, 16M or 1G, or \"none\"";
	*(uint64_t *)bytes = is_no_limit(text) ? UINT64_MAX : (uint64_t)number;
	return NULL;
}

/* An IPv6 socket takes IPv4 too, but a kernel may be without IPv6. */
static const char *every_interface(void)
{
	int fd = socket(AF_INET6, SOCK_STREAM, 0);

	if (fd < 0)
		return "0.0.0.0";
	close(fd);
	return "[::]";
}

const char *read_address(void *addr, const char *text)
{
	char whole[FIN_ADDR_TEXT_MAX];

	text += strspn(text, " \t");
	if (text[0] == ':' || (text[0] == '*' && text[1] == ':'))
		snprintf(whole, sizeof(whole), "%s%s", every_interface(), strchr(text, ':'));
	else
		snprintf(whole, sizeof(whole), "127.0.0.1:%s", text);
	if (!fin_addr_parse(addr, text) || !fin_addr_parse(addr, whole))
		return NULL;
	return "give an address and a port, such as 127.0.0.1:8080, or :8080 for every interface";
}

static void print_help(const struct flag *flags, size_t count, const char *intro)
{
	fputs(intro, stdout);
	for (const struct flag *flag = flags; flag < flags + count; flag++) {
		int width;

		if (!flag->name) {
			printf("\n%s\n", flag->help);
			continue;
		}
		width = printf("  --%s %s", flag->name, flag->argument ?: "");
		printf("%*s%s", width < HELP_COLUMN ? HELP_COLUMN - width : 1, "", flag->help);
		if (flag->usual)
			printf(" (%s)", flag->usual);
		putchar('\n');
	}
}

/* Only whole names count: an abbreviation would break when another flag was added. */
static const struct flag *find(const struct flag *flags, size_t count, const char *word)
{
	size_t len = strcspn(word, "=");

	for (const struct flag *flag = flags; flag < flags + count; flag++) {
		if (flag->name && len == 2 + strlen(flag->name) && !strncmp(word, "--", 2) &&
		    !strncasecmp(word + 2, flag->name, len - 2))
			return flag;
	}
	return NULL;
}

void flags_parse(const struct flag *flags, size_t count, const char *intro, int argc, char **argv)
{
	uint64_t seen = 0;

	for (const struct flag *flag = flags; flag < flags + count; flag++) {
		if (flag->usual)
			flag->read(flag->into, flag->usual);
	}
	for (int i = 1; i < argc; i++) {
		const struct flag *flag = find(flags, count, argv[i]);
		const char *value = strchr(argv[i], '='), *cure;

		if (!strcasecmp(argv[i], "--help") || !strcmp(argv[i], "-h")) {
			print_help(flags, count, intro);
			exit(fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS);
		}
		if (!flag && argv[i][0] != '-')
			die(EXIT_USAGE,
			    "%s follows no flag: put a value that has spaces in quotes, or see finloop %s --help",
			    argv[i], argv[0]);
		if (!flag)
			die(EXIT_USAGE, "%s is not a flag of %s: see finloop %s --help", argv[i],
			    argv[0], argv[0]);
		if (flag->into && (seen >> (flag - flags) & 1))
			die(EXIT_USAGE, "--%s is given twice: leave one out", flag->name);
		seen |= UINT64_C(1) << (flag - flags);
		if (value && !flag->argument)
			die(EXIT_USAGE, "--%s takes no value: leave out \"%s\"", flag->name, value);
		if (value)
			value++;
		else if (flag->argument && (i + 1 == argc || !strncmp(argv[i + 1], "--", 2)))
			die(EXIT_USAGE, "--%s needs a value: write --%s %s", flag->name, flag->name,
			    flag->argument);
		else if (flag->argument)
			value = argv[++i];
		cure = flag->read(flag->into, value);
		if (cure)
			die(EXIT_USAGE, "--%s \"%s\": %s", flag->name, value, cure);
	}
}
