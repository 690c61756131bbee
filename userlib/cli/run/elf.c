// SPDX-License-Identifier: MIT
/* Telling whether an executable has a copy of libuv in it. No offset in the file is trusted. */
#include <link.h>

#include "cli/run/run.h"

#define NATIVE_CLASS (sizeof(void *) == 8 ? ELFCLASS64 : ELFCLASS32)

struct span {
	const char *start;
	size_t size;
};

/* Return a part of @whole, which is empty if it would not fit. */
static struct span slice(struct span whole, uint64_t offset, uint64_t size)
{
	if (offset > whole.size || size > whole.size - offset)
		return (struct span){ whole.start, 0 };
	return (struct span){ whole.start + offset, size };
}

/* Entries are copied out, since a damaged file may misalign them. */
static bool get_entry(struct span table, size_t index, void *entry, size_t size)
{
	if (index >= table.size / size)
		return false;
	memcpy(entry, table.start + index * size, size);
	return true;
}

static bool name_starts_with(struct span names, uint64_t offset, const char *prefix)
{
	struct span name = slice(names, offset, strlen(prefix));

	return name.size && !memcmp(name.start, prefix, name.size);
}

static bool defines_libuv(struct span symbols, struct span names)
{
	ElfW(Sym) symbol;

	for (size_t i = 0; get_entry(symbols, i, &symbol, sizeof(symbol)); i++) {
		if (symbol.st_shndx != SHN_UNDEF &&
		    name_starts_with(names, symbol.st_name, "uv_fs_req_cleanup"))
			return true;
	}
	return false;
}

/* Debian's and conda-forge's node reach libuv through libnode. */
static bool needs_libuv(struct span dynamic, struct span names)
{
	ElfW(Dyn) entry;

	for (size_t i = 0; get_entry(dynamic, i, &entry, sizeof(entry)); i++) {
		if (entry.d_tag == DT_NEEDED &&
		    (name_starts_with(names, entry.d_un.d_val, "libuv.so") ||
		     name_starts_with(names, entry.d_un.d_val, "libnode.so")))
			return true;
	}
	return false;
}

/*
 * A stripped program still has libuv's names for errors, and Linux has no error of this name. The
 * NUL is added at run time, so that the finloop command does not match itself.
 */
static bool has_libuv_text(struct span file)
{
	char name[] = "EAI_BADHINTS?";

	name[strlen(name) - 1] = '\0';
	return memmem(file.start, file.size, name, sizeof(name) - 1);
}

bool elf_contains_libuv(const void *image, size_t size)
{
	struct span file = { image, size }, sections;
	ElfW(Shdr) section, linked;
	ElfW(Ehdr) header;
	bool shared = false;

	if (!get_entry(file, 0, &header, sizeof(header)) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
	    header.e_ident[EI_CLASS] != NATIVE_CLASS)
		return false;
	sections = slice(file, header.e_shoff, header.e_shnum * sizeof(section));
	for (size_t i = 0; get_entry(sections, i, &section, sizeof(section)); i++) {
		struct span table = slice(file, section.sh_offset, section.sh_size), names;

		if (!get_entry(sections, section.sh_link, &linked, sizeof(linked)))
			continue;
		names = slice(file, linked.sh_offset, linked.sh_size);
		if (section.sh_type == SHT_DYNAMIC)
			shared |= needs_libuv(table, names);
		if ((section.sh_type == SHT_DYNSYM || section.sh_type == SHT_SYMTAB) &&
		    defines_libuv(table, names))
			return true;
	}
	return sections.size && !shared && has_libuv_text(file);
}
