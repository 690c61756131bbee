// SPDX-License-Identifier: MIT
/* Media types, by a file's extension. */
#include "cli/serve/files.h"

#define TEXT(subtype) "text/" subtype "; charset=utf-8"

struct media {
	char extension[12];
	const char *type;
};

/* The table is sorted, for a binary search. */
static const struct media known[] = {
	{ "avif", "image/avif" },
	{ "css", TEXT("css") },
	{ "csv", TEXT("csv") },
	{ "gif", "image/gif" },
	{ "gz", "application/gzip" },
	{ "htm", TEXT("html") },
	{ "html", TEXT("html") },
	{ "ico", "image/vnd.microsoft.icon" },
	{ "jpeg", "image/jpeg" },
	{ "jpg", "image/jpeg" },
	{ "js", TEXT("javascript") },
	{ "json", "application/json" },
	{ "map", "application/json" },
	{ "md", TEXT("markdown") },
	{ "mjs", TEXT("javascript") },
	{ "mp3", "audio/mpeg" },
	{ "mp4", "video/mp4" },
	{ "ogg", "audio/ogg" },
	{ "otf", "font/otf" },
	{ "pdf", "application/pdf" },
	{ "png", "image/png" },
	{ "svg", "image/svg+xml" },
	{ "tar", "application/x-tar" },
	{ "ttf", "font/ttf" },
	{ "txt", TEXT("plain") },
	{ "wasm", "application/wasm" },
	{ "wav", "audio/wav" },
	{ "webm", "video/webm" },
	{ "webmanifest", "application/manifest+json" },
	{ "webp", "image/webp" },
	{ "woff", "font/woff" },
	{ "woff2", "font/woff2" },
	{ "xml", "application/xml" },
	{ "yaml", "application/yaml" },
	{ "yml", "application/yaml" },
	{ "zip", "application/zip" },
};

static int compare(const void *extension, const void *media)
{
	return strcasecmp(extension, ((const struct media *)media)->extension);
}

const char *media_type(const char *path)
{
	const char *dot = strrchr(path, '.');
	const struct media *media =
		dot ? bsearch(dot + 1, known, ARRAY_SIZE(known), sizeof(*media), compare) : NULL;

	return media ? media->type : "application/octet-stream";
}
