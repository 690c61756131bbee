// SPDX-License-Identifier: GPL-2.0
/* What tests work on: random numbers, recognisable bytes, and files in a scratch directory. */
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support.h"
#include "util/macros.h"

uint64_t random_state = 1;

uint32_t random_below(uint32_t limit)
{
	random_state = random_state * 6364136223846793005 + 1442695040888963407;
	return (random_state >> 32) * limit >> 32;
}

int rounds(int on_hardware)
{
	return on_hardware / (int)strtol(getenv("FINLOOP_TEST_DIVISOR") ?: "1", NULL, 10);
}

/*
 * The byte at an offset is offset % SHORT_PERIOD + offset / LONG_PERIOD, which does not repeat at any
 * power of two that a buffer might have. So the pattern is made of runs that count upwards.
 */
#define SHORT_PERIOD 251
#define LONG_PERIOD  65521

static uint8_t counting[UINT8_MAX + SHORT_PERIOD];

static __attribute__((constructor)) void fill_counting(void)
{
	for (size_t i = 0; i < sizeof(counting); i++)
		counting[i] = (uint8_t)i;
}

/* Returns the run that starts at @offset, and in *len its length, which is at most @limit. */
static const uint8_t *run_at(size_t offset, size_t limit, size_t *len)
{
	*len = min_size(SHORT_PERIOD - offset % SHORT_PERIOD, LONG_PERIOD - offset % LONG_PERIOD);
	*len = min_size(*len, limit);
	return &counting[(uint8_t)(offset % SHORT_PERIOD + offset / LONG_PERIOD)];
}

void pattern_fill(void *buf, size_t len, size_t offset)
{
	for (size_t done = 0, step; done < len; done += step) {
		const uint8_t *run = run_at(offset + done, len - done, &step);

		memcpy((uint8_t *)buf + done, run, step);
	}
}

bool pattern_matches(const void *buf, size_t len, size_t offset)
{
	for (size_t done = 0, step; done < len; done += step) {
		const uint8_t *run = run_at(offset + done, len - done, &step);

		if (memcmp((const uint8_t *)buf + done, run, step) != 0)
			return false;
	}
	return true;
}

void file_write(const char *path, const void *data, size_t len)
{
	int fd = MUST(open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644));

	CHECK(write(fd, data, len) == (ssize_t)len);
	close(fd);
}

/* Read a file as cat would, and add a NUL at the end. */
ssize_t file_read(const char *path, char *buf, size_t size)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t len = 0, got;

	if (fd < 0)
		return -1;
	while ((got = read(fd, buf + len, size - 1 - len)) > 0)
		len += got;
	buf[len] = '\0';
	close(fd);
	return len;
}

static char scratch[] = "/tmp/finloop-test-XXXXXX";

void scratch_enter(void)
{
	CHECK(mkdtemp(scratch));
	MUST(chmod(scratch, 0755));
	MUST(chdir(scratch));
}

static int remove_entry(const char *path, const struct stat *st, int type, struct FTW *where)
{
	return remove(path);
}

void scratch_remove(void)
{
	MUST(nftw(scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS));
}
