// SPDX-License-Identifier: MIT
/* What a client says that it accepts (RFC 9110, 12.5). */
#include "http/handlers/files.h"

#define FULL_WEIGHT 1000
#define NOT_NAMED   (-1)

const struct coding_names coding_names[NR_CODINGS] = {
	[CODING_NONE] = { "identity", "" },
	[CODING_BROTLI] = { "br", ".br" },
	[CODING_ZSTD] = { "zstd", ".zst" },
	[CODING_GZIP] = { "gzip", ".gz" },
};

/* Read a number such as 0.25 from the bytes before @end, in thousandths. */
static int read_weight(const char *at, const char *end)
{
	int weight = 0;

	if (at == end || *at++ != '0')
		return FULL_WEIGHT;
	at += at < end && *at == '.';
	for (int unit = FULL_WEIGHT / 10; unit && at < end && *at >= '0' && *at <= '9'; unit /= 10)
		weight += unit * (*at++ - '0');
	return weight;
}

/* Cut the parameters off an element such as "gzip;q=0.5", and return its weight. */
static int take_weight(struct element *element)
{
	const char *at = element->text, *end = at + element->len;

	while (at < end && *at != ';' && *at != ' ' && *at != '\t')
		at++;
	element->len = at - element->text;
	for (; at + 1 < end; at++) {
		if ((*at | 0x20) == 'q' && at[1] == '=' && strchr("; \t", at[-1]))
			return read_weight(at + 2, end);
	}
	return FULL_WEIGHT;
}

static void note_coding(int weights[NR_CODINGS], int *others, struct element element)
{
	int weight = take_weight(&element);

	if (ELEMENT_IS(element, "*"))
		*others = weight;
	else if (ELEMENT_IS(element, "x-gzip"))
		weights[CODING_GZIP] = weight;
	for (int coding = 0; coding < NR_CODINGS; coding++) {
		const char *name = coding_names[coding].name;

		if (element.len == strlen(name) && !strncasecmp(element.text, name, element.len))
			weights[coding] = weight;
	}
}

/* List the codings that the client takes, the best first, and then CODING_NONE. */
void rank_codings(const struct fields *request, uint8_t order[NR_CODINGS])
{
	int weights[NR_CODINGS] = { NOT_NAMED, NOT_NAMED, NOT_NAMED, NOT_NAMED }, others = 0;
	size_t count = 0;

	for_each_field_named(field, request, TOKEN_ACCEPT_ENCODING)
	{
		struct element element;

		for (const char *list = field->value; list_next(&list, &element);)
			note_coding(weights, &others, element);
	}
	for (int coding = CODING_NONE + 1; coding < NR_CODINGS; coding++) {
		size_t at = count;

		if (weights[coding] == NOT_NAMED)
			weights[coding] = others;
		if (!weights[coding] || weights[coding] < weights[CODING_NONE])
			continue;
		for (count++; at && weights[order[at - 1]] < weights[coding]; at--)
			order[at] = order[at - 1];
		order[at] = coding;
	}
	order[count] = CODING_NONE;
}

static bool accepts(const struct fields *request, const char *type)
{
	for_each_field_named(field, request, TOKEN_ACCEPT)
	{
		struct element element;

		for (const char *list = field->value; list_next(&list, &element);) {
			if (take_weight(&element) && element.len == strlen(type) &&
			    !strncasecmp(element.text, type, element.len))
				return true;
		}
	}
	return false;
}

/*
 * Whether a request is for a page, and not for a part of one such as a script. A browser says so on a
 * secure site, unless a script asks. Otherwise the path's last name and the Accept header have to tell.
 */
bool is_navigation(const struct fields *request, const char *path)
{
	const char *destination = fields_value(request, TOKEN_SEC_FETCH_DEST);
	const struct media *media = media_of(path);

	if (destination && strcasecmp(destination, "empty") != 0)
		return !strcasecmp(destination, "document") || !strcasecmp(destination, "iframe") ||
		       !strcasecmp(destination, "frame");
	if (media_is_known(media) && strncmp(media->type, "text/html", strlen("text/html")) != 0)
		return false;
	if (accepts(request, "text/html"))
		return true;
	return !strchr(strrchr(path, '/') ?: path, '.') &&
	       (!fields_have(request, TOKEN_ACCEPT) || accepts(request, "*/*"));
}
