// SPDX-License-Identifier: MIT
/*
 * A slab is one mapping: its header, a bit for each object, a state for each page, and the objects.
 * Nothing is kept in a free object, so any page after the header can go back.
 */
#include <stdbool.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/macros.h"
#include "util/slab.h"

/* Between these, each slab adds half to its set. So a set has few mappings, however large it is. */
#define MIN_SLAB_BYTES ((size_t)32 << 10)
#define MAX_SLAB_BYTES ((size_t)32 << 20)

/* A page that is in use has PAGE_FREE plus the number of objects that lie on it. */
enum {
	PAGE_ABSENT,
	PAGE_FREE,
};

struct slab {
	struct slab_set *set;
	struct slab *next, **link; /* In the set, while it has room. */
	struct slab *next_to_sweep;
	bool awaits_sweep;
	size_t size, page_size, object_size;
	size_t start; /* The offset of the first object. */
	size_t nr_objects, nr_used;
	size_t first_word; /* No word of used[] before this has a clear bit. */
	size_t first_page; /* No page before this is PAGE_FREE. */
	uint16_t *pages;
	uint64_t used[];
};

static size_t round_up(size_t size, size_t unit)
{
	return (size + unit - 1) / unit * unit;
}

static void link_slab(struct slab *slab)
{
	slab->link = &slab->set->with_room;
	slab->next = *slab->link;
	if (slab->next)
		slab->next->link = &slab->next;
	*slab->link = slab;
}

static void unlink_slab(struct slab *slab)
{
	*slab->link = slab->next;
	if (slab->next)
		slab->next->link = slab->link;
}

static void hold_pages(struct slab *slab, size_t offset, size_t len)
{
	size_t last = (offset + len - 1) / slab->page_size;

	for (size_t page = offset / slab->page_size; page <= last; page++)
		slab->pages[page] += slab->pages[page] == PAGE_ABSENT ? 2 : 1;
}

/* Returns whether any of the pages has become free. */
static bool drop_pages(struct slab *slab, size_t offset, size_t len)
{
	size_t first = offset / slab->page_size, last = (offset + len - 1) / slab->page_size;
	bool has_freed = false;

	for (size_t page = first; page <= last; page++)
		has_freed |= --slab->pages[page] == PAGE_FREE;
	if (has_freed)
		slab->first_page = min_size(slab->first_page, first);
	return has_freed;
}

static bool map_slab(struct slab_set *set, size_t object_size, size_t nr_objects)
{
	size_t page_size = sysconf(_SC_PAGESIZE), bytes = nr_objects * object_size;
	size_t nr_words = round_up(nr_objects, 64) / 64;
	/* There is a state for each page of the header too, which is far smaller than the objects. */
	size_t max_pages = (bytes + bytes / 64) / page_size + 3;
	size_t start = round_up(sizeof(struct slab) + nr_words * sizeof(uint64_t) +
					max_pages * sizeof(uint16_t),
				_Alignof(max_align_t));
	size_t size = round_up(start + bytes, page_size);
	struct slab *slab = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
				 -1, 0);

	if (slab == MAP_FAILED)
		return false;
	/* The kernel would fill in what has been given back, to make a huge page of it. */
	madvise(slab, size, MADV_NOHUGEPAGE);
	*slab = (struct slab){ .set = set,
			       .size = size,
			       .page_size = page_size,
			       .object_size = object_size,
			       .start = start,
			       .nr_objects = nr_objects,
			       .pages = (uint16_t *)&slab->used[nr_words] };
	hold_pages(slab, 0, start);
	link_slab(slab);
	set->mapped_bytes += size;
	return true;
}

/* Near a limit on address space, a smaller slab may still fit. */
static bool grow(struct slab_set *set, size_t object_size)
{
	size_t bytes = min_size(MIN_SLAB_BYTES + set->mapped_bytes / 2, MAX_SLAB_BYTES);
	size_t nr_objects = round_up(bytes, object_size) / object_size;

	while (nr_objects && !map_slab(set, object_size, nr_objects))
		nr_objects /= 2;
	return nr_objects;
}

/* It takes the lowest free object, so that those in use share few pages. */
void *slab_get(struct slab_set *set, size_t size, uint32_t *offset)
{
	struct slab *slab;
	unsigned int bit;

	if (!set->with_room && !grow(set, size))
		return NULL;
	slab = set->with_room;
	while (slab->used[slab->first_word] == UINT64_MAX)
		slab->first_word++;
	bit = __builtin_ctzll(~slab->used[slab->first_word]);
	slab->used[slab->first_word] |= UINT64_C(1) << bit;
	if (++slab->nr_used == slab->nr_objects)
		unlink_slab(slab);
	*offset = slab->start + (slab->first_word * 64 + bit) * size;
	hold_pages(slab, *offset, size);
	return (char *)slab + *offset;
}

void slab_put(struct slab_sweeper *sweeper, void *object, uint32_t offset)
{
	struct slab *slab = (struct slab *)((char *)object - offset);
	size_t index = (offset - slab->start) / slab->object_size;

	slab->used[index / 64] &= ~(UINT64_C(1) << index % 64);
	slab->first_word = min_size(slab->first_word, index / 64);
	if (slab->nr_used-- == slab->nr_objects)
		link_slab(slab);
	if ((drop_pages(slab, offset, slab->object_size) || !slab->nr_used) &&
	    !slab->awaits_sweep) {
		slab->awaits_sweep = true;
		slab->next_to_sweep = sweeper->first;
		sweeper->first = slab;
	}
}

/* Give back each run of free pages with one call. Returns false if *@budget ran out first. */
static bool sweep_pages(struct slab *slab, size_t *budget)
{
	size_t nr_pages = slab->size / slab->page_size;

	while (slab->first_page < nr_pages && *budget) {
		size_t first = slab->first_page, end = first;

		for (; end < nr_pages && slab->pages[end] == PAGE_FREE && *budget; end++) {
			slab->pages[end] = PAGE_ABSENT;
			*budget -= min_size(*budget, slab->page_size);
		}
		if (end > first)
			madvise((char *)slab + first * slab->page_size,
				(end - first) * slab->page_size, MADV_DONTNEED);
		slab->first_page = end > first ? end : first + 1;
	}
	return slab->first_page == nr_pages;
}

void slab_sweep(struct slab_sweeper *sweeper, size_t bytes)
{
	while (sweeper->first && sweep_pages(sweeper->first, &bytes)) {
		struct slab *slab = sweeper->first;

		sweeper->first = slab->next_to_sweep;
		slab->awaits_sweep = false;
		if (slab->nr_used)
			continue;
		unlink_slab(slab);
		slab->set->mapped_bytes -= slab->size;
		munmap(slab, slab->size);
	}
}
