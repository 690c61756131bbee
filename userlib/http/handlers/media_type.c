// SPDX-License-Identifier: MIT
/* Media types, by a file's extension. */
#include <stdlib.h>

#include "http/handlers/files.h"

#define TEXT(subtype) "text/" subtype "; charset=utf-8"

static const struct media unknown = { "", false, "application/octet-stream" };

/* The table is sorted, for a binary search. */
static const struct media known[] = {
	{ "7z", true, "application/x-7z-compressed" },
	{ "aac", true, "audio/aac" },
	{ "apk", true, "application/vnd.android.package-archive" },
	{ "apng", true, "image/apng" },
	{ "atom", false, "application/atom+xml" },
	{ "avi", true, "video/x-msvideo" },
	{ "avif", true, "image/avif" },
	{ "bmp", false, "image/bmp" },
	{ "bz2", true, "application/x-bzip2" },
	{ "cjs", false, TEXT("javascript") },
	{ "css", false, TEXT("css") },
	{ "csv", false, TEXT("csv") },
	{ "doc", false, "application/msword" },
	{ "docx", true, "application/vnd.openxmlformats-officedocument.wordprocessingml.document" },
	{ "eot", false, "application/vnd.ms-fontobject" },
	{ "epub", true, "application/epub+zip" },
	{ "flac", true, "audio/flac" },
	{ "geojson", false, "application/geo+json" },
	{ "gif", true, "image/gif" },
	{ "glb", false, "model/gltf-binary" },
	{ "gltf", false, "model/gltf+json" },
	{ "gz", true, "application/gzip" },
	{ "heic", true, "image/heic" },
	{ "htm", false, TEXT("html") },
	{ "html", false, TEXT("html") },
	{ "ico", false, "image/vnd.microsoft.icon" },
	{ "ics", false, TEXT("calendar") },
	{ "jpeg", true, "image/jpeg" },
	{ "jpg", true, "image/jpeg" },
	{ "js", false, TEXT("javascript") },
	{ "json", false, "application/json" },
	{ "jsonld", false, "application/ld+json" },
	{ "jxl", true, "image/jxl" },
	{ "m3u", false, "audio/mpegurl" },
	{ "m3u8", false, "application/vnd.apple.mpegurl" },
	{ "m4a", true, "audio/mp4" },
	{ "m4s", true, "video/iso.segment" },
	{ "m4v", true, "video/mp4" },
	{ "map", false, "application/json" },
	{ "markdown", false, TEXT("markdown") },
	{ "md", false, TEXT("markdown") },
	{ "mjs", false, TEXT("javascript") },
	{ "mkv", true, "video/matroska" },
	{ "mov", true, "video/quicktime" },
	{ "mp3", true, "audio/mpeg" },
	{ "mp4", true, "video/mp4" },
	{ "mpd", false, "application/dash+xml" },
	{ "mpeg", true, "video/mpeg" },
	{ "mpg", true, "video/mpeg" },
	{ "odt", true, "application/vnd.oasis.opendocument.text" },
	{ "oga", true, "audio/ogg" },
	{ "ogg", true, "audio/ogg" },
	{ "ogv", true, "video/ogg" },
	{ "opus", true, "audio/ogg" },
	{ "otf", false, "font/otf" },
	{ "pdf", false, "application/pdf" },
	{ "png", true, "image/png" },
	{ "pptx", true,
	  "application/vnd.openxmlformats-officedocument.presentationml.presentation" },
	{ "rss", false, "application/rss+xml" },
	{ "rtf", false, "application/rtf" },
	{ "srt", false, "application/x-subrip" },
	{ "svg", false, "image/svg+xml" },
	{ "tar", false, "application/x-tar" },
	{ "text", false, TEXT("plain") },
	{ "tgz", true, "application/gzip" },
	{ "tif", false, "image/tiff" },
	{ "tiff", false, "image/tiff" },
	{ "toml", false, "application/toml" },
	{ "ts", true, "video/mp2t" },
	{ "tsv", false, TEXT("tab-separated-values") },
	{ "ttf", false, "font/ttf" },
	{ "txt", false, TEXT("plain") },
	{ "vcf", false, TEXT("vcard") },
	{ "vtt", false, TEXT("vtt") },
	{ "wasm", false, "application/wasm" },
	{ "wav", false, "audio/wav" },
	{ "weba", true, "audio/webm" },
	{ "webm", true, "video/webm" },
	{ "webmanifest", false, "application/manifest+json" },
	{ "webp", true, "image/webp" },
	{ "woff", true, "font/woff" },
	{ "woff2", true, "font/woff2" },
	{ "xhtml", false, "application/xhtml+xml" },
	{ "xls", false, "application/vnd.ms-excel" },
	{ "xlsx", true, "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet" },
	{ "xml", false, "application/xml" },
	{ "xsl", false, "application/xslt+xml" },
	{ "xslt", false, "application/xslt+xml" },
	{ "xz", true, "application/x-xz" },
	{ "yaml", false, "application/yaml" },
	{ "yml", false, "application/yaml" },
	{ "zip", true, "application/zip" },
	{ "zst", true, "application/zstd" },
};

static int compare(const void *extension, const void *media)
{
	return strcasecmp(extension, ((const struct media *)media)->extension);
}

const struct media *media_of(const char *path)
{
	const char *dot = strrchr(path, '.');
	const struct media *media =
		dot ? bsearch(dot + 1, known, ARRAY_SIZE(known), sizeof(*media), compare) : NULL;

	return media ?: &unknown;
}

bool media_is_known(const struct media *media)
{
	return media != &unknown;
}
