// SPDX-License-Identifier: GPL-2.0
/* The cache of blocks: what it gives back to the system, in which steps, and what it leaves alone. */
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <kselftest_harness.h>

#include <finloop/extend.h>

#include "frozen_clock.h"
#include "rig.h"
#include "util/block.h"
#include "util/macros.h"

#define MIB   ((size_t)1 << 20)
#define BURST (24 * MIB)

static struct block_cache cache;
static char *blocks[BURST / 256];
static int heap_trims;

/* It stands in for libc's. */
int malloc_trim(size_t pad)
{
	heap_trims++;
	return 0;
}

RIG_FIXTURE(block);

TEST_F(block, a_loop_gives_a_burst_back_and_leaves_the_hosts_heap_alone)
{
	size_t before = heap_in_use();

	for (int i = 0; i < 32; i++)
		blocks[i] = memset(fin_block_get(loop, 64 << 10), 1, 64 << 10);
	for (int i = 0; i < 32; i++)
		fin_block_put(loop, blocks[i]);
	ASSERT_GT(heap_in_use(), before + MIB);
	POLL_UNTIL(heap_in_use() < before + MIB);
	EXPECT_EQ(0, heap_trims);
}

/* An embedded loop goes on trimming, since its host runs it for that. */
TEST_F(block, a_loop_that_has_run_out_of_work_keeps_little)
{
	size_t before;

	rig_is_embedded = false;
	rig_reopen(NULL);
	before = heap_in_use();
	for (int i = 0; i < 64; i++)
		CHECK((blocks[i] = fin_block_get(loop, MIB)));
	for (int i = 0; i < 64; i++)
		fin_block_put(loop, blocks[i]);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_LT(heap_in_use(), before + 18 * MIB);
}

TEST_F(block, the_peaks_of_different_sizes_do_not_add_up)
{
	for (size_t size = 16 << 10; size <= 256 << 10; size += size / 4) {
		for (size_t i = 0; i < 16 * MIB / size; i++)
			CHECK((blocks[i] = block_get(&cache, size)));
		for (size_t i = 0; i < 16 * MIB / size; i++)
			block_put(&cache, blocks[i]);
		ASSERT_LT(cache.spare_bytes, 90 * MIB);
	}
	block_cache_free(&cache);
}

TEST_F(block, each_new_block_can_be_refused_and_a_spare_one_needs_nothing)
{
	void *first = block_get(&cache, 100);

	fail_allocations(1);
	EXPECT_EQ(NULL, block_get(&cache, 100));
	block_put(&cache, first);
	EXPECT_EQ(first, block_get(&cache, 100));
	block_put(&cache, first);
	fail_allocations(0);
	EXPECT_EQ(NULL, block_get(&cache, SIZE_MAX));
	block_cache_free(&cache);
}

TEST_F(block, blocks_keep_their_bytes_while_others_come_and_go)
{
	static size_t sizes[1000];

	for (int n = 0; n < rounds(20000); n++) {
		uint32_t i = random_below(ARRAY_SIZE(sizes));

		if (n % 200 == 0)
			block_cache_trim(&cache);
		ASSERT_TRUE(pattern_matches(blocks[i], sizes[i], i));
		block_put(&cache, blocks[i]);
		/* In every other phase the blocks dwindle, so that there is something to trim. */
		sizes[i] = n / 2500 % 2 ? 0 : random_below(2 << random_below(14));
		blocks[i] = block_get(&cache, sizes[i]);
		ASSERT_EQ(0, (uintptr_t)blocks[i] % _Alignof(max_align_t));
		pattern_fill(blocks[i], sizes[i], i);
	}
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
		block_put(&cache, blocks[i]);
	block_cache_free(&cache);
}

#ifdef __SANITIZE_ADDRESS__

TEST_F(block, asan_sees_an_overrun_and_a_use_after_the_put)
{
	for (size_t size = 100; size < 2 * MIB; size *= 100) {
		char *block = block_get(&cache, size);

		EXPECT_EQ(block + size, __asan_region_is_poisoned(block, size + 1));
		block_put(&cache, block);
		EXPECT_TRUE(__asan_address_is_poisoned(block));
	}
	block_cache_free(&cache);
}

int __lsan_do_recoverable_leak_check(void);

TEST_F(block, a_block_that_is_lost_is_reported_as_a_leak)
{
	pid_t pid = MUST(fork());

	if (!pid) {
		close(STDERR_FILENO);
		for (int i = 0; i < 10; i++)
			block_get(&cache, 100);
		syscall(SYS_exit_group, __lsan_do_recoverable_leak_check());
	}
	EXPECT_EQ(1, exit_status(pid));
}

#else /* Under ASan the blocks come from malloc(), which keeps what is freed. */

static bool is_resident(const char *address)
{
	size_t page_size = sysconf(_SC_PAGESIZE);
	unsigned char state;

	return !syscall(SYS_mincore, (uintptr_t)address & -page_size, page_size, &state) && state;
}

static size_t take(size_t size, size_t total)
{
	for (size_t i = 0; i < total / size; i++)
		blocks[i] = memset(block_get(&cache, size), 1, size);
	return total / size;
}

/* Put back all but one in every @kept. */
static void put_back(size_t count, size_t kept)
{
	for (size_t i = 0; i < count; i++) {
		if ((i + 1) % kept)
			block_put(&cache, blocks[i]);
	}
}

static size_t resident_bytes(size_t count, size_t size)
{
	size_t step = min_size(size, 4096), stride = 4096 / step, bytes = 0;

	for (size_t i = 0; i < count; i += stride) {
		for (size_t offset = 0; offset < size; offset += step)
			bytes += is_resident(blocks[i] + offset) ? 4096 : 0;
	}
	return bytes;
}

static void trim(void)
{
	do
		block_cache_trim(&cache);
	while (cache.is_trimming);
}

static size_t mapped_bytes(void)
{
	char text[128];

	MUST(file_read("/proc/self/statm", text, sizeof(text)));
	return strtoul(text, NULL, 10) * sysconf(_SC_PAGESIZE);
}

static int count_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	int count = 0, c;

	while ((c = getc(maps)) != EOF)
		count += c == '\n';
	fclose(maps);
	return count;
}

TEST_F(block, a_burst_of_any_size_goes_back_in_small_steps_by_the_second_trim)
{
	static const size_t sizes[] = { 256, 17 << 10, MIB, BURST };

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		size_t count = take(sizes[i], BURST), left = resident_bytes(count, sizes[i]);

		ASSERT_GT(left, BURST - MIB);
		put_back(count, SIZE_MAX);
		block_cache_trim(&cache);
		ASSERT_EQ(left, resident_bytes(count, sizes[i]));
		do {
			size_t before = left, spare = cache.spare_bytes;

			block_cache_trim(&cache);
			if (cache.spare_bytes) {
				ASSERT_LE(spare - cache.spare_bytes, 17 * MIB);
				continue;
			}
			left = resident_bytes(count, sizes[i]);
			ASSERT_LE(before - left, 5 * MIB);
		} while (cache.is_trimming);
		EXPECT_EQ(0, left);
		EXPECT_FALSE(block_cache_has_surplus(&cache));
	}
}

TEST_F(block, a_loop_takes_the_steps_of_a_trim_without_a_pause)
{
	size_t before = mapped_bytes();

	/* A loop with nothing to keep it alive would give everything back at once. */
	fin_loop_ref(loop);
	freeze_clock();
	for (int i = 0; i < 512; i++)
		CHECK((blocks[i] = fin_block_get(loop, MIB)));
	for (int i = 0; i < 512; i++)
		fin_block_put(loop, blocks[i]);
	/* The first trim finds what is spare, and the second begins to give it back. */
	run_iterations(1);
	advance_clock(FIN_SEC(1));
	advance_clock(FIN_SEC(1));
	ASSERT_GT(mapped_bytes(), before + 256 * MIB);
	run_iterations(512);
	EXPECT_LT(mapped_bytes(), before + 8 * MIB);
}

TEST_F(block, those_that_stay_in_use_keep_only_their_own_pages)
{
	size_t count = take(256, BURST);

	put_back(count, 4096);
	trim();
	trim();
	EXPECT_LT(resident_bytes(count, 256), BURST / 6);
}

TEST_F(block, a_size_in_steady_use_stays_while_the_others_go)
{
	size_t count = take(4096, 2 * MIB), before;

	put_back(count, SIZE_MAX);
	block_put(&cache, block_get(&cache, 4 * MIB));
	before = allocations;
	for (int i = 0; i < 3; i++) {
		trim();
		block_put(&cache, block_get(&cache, 4 * MIB));
	}
	EXPECT_EQ(before, allocations);
	EXPECT_EQ(0, resident_bytes(count, 4096));
}

TEST_F(block, a_fragmented_gigabyte_takes_few_mappings)
{
	int before = count_mappings();
	size_t count = 0;

	/* Only the page with a block's header is touched. */
	while (count < 4096)
		CHECK((blocks[count++] = block_get(&cache, 256 << 10)));
	put_back(count, 2);
	trim();
	trim();
	EXPECT_LT(count_mappings(), before + 64);
}

TEST_F(block, large_blocks_of_many_sizes_do_not_pile_up)
{
	size_t before = mapped_bytes();

	for (size_t size = 8 * MIB; size <= 64 * MIB; size += MIB)
		block_put(&cache, block_get(&cache, size));
	EXPECT_LT(mapped_bytes(), before + 3 * (64 * MIB));
}

TEST_F(block, spare_ones_make_way_at_a_limit_on_address_space)
{
	struct rlimit limit;

	put_back(take(4096, 8 * MIB), SIZE_MAX);
	MUST(getrlimit(RLIMIT_AS, &limit));
	MUST(setrlimit(RLIMIT_AS, &(struct rlimit){ mapped_bytes(), limit.rlim_max }));
	blocks[0] = block_get(&cache, 4 * MIB);
	blocks[1] = block_get(&cache, 32 * MIB);
	MUST(setrlimit(RLIMIT_AS, &limit));
	EXPECT_NE(NULL, blocks[0]);
	EXPECT_EQ(NULL, blocks[1]);
}

#endif

TEST_HARNESS_MAIN
