// SPDX-License-Identifier: GPL-2.0
/* Measuring a process, with all its threads and the kernel's workers for it. */
#include <dirent.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <time.h>

#include "bench.h"

#define SUB_BITS 6 /* This gives each latency to within 2%. */

static pid_t measured;
static clockid_t cpu_clock = CLOCK_PROCESS_CPUTIME_ID;
static uint64_t started_ns, started_cpu_ns, started_allocations, allocations;
static uint64_t paused_ns, paused_cpu_ns, pauses;
static uint64_t buckets[64 << SUB_BITS], samples;
static int counters[256], nr_counters;

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);

void *malloc(size_t size)
{
	__atomic_add_fetch(&allocations, 1, __ATOMIC_RELAXED);
	return __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
	__atomic_add_fetch(&allocations, 1, __ATOMIC_RELAXED);
	return __libc_calloc(count, size);
}

void *realloc(void *old, size_t size)
{
	__atomic_add_fetch(&allocations, 1, __ATOMIC_RELAXED);
	return __libc_realloc(old, size);
}

static long read_number(const char *path, const char *format)
{
	FILE *file = fopen(path, "re");
	char line[256];
	long found = -1;

	while (file && fgets(line, sizeof(line), file) && sscanf(line, format, &found) != 1)
		continue;
	if (file)
		fclose(file);
	return found;
}

long resident_kib(pid_t pid)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/smaps_rollup", pid);
	return read_number(path, "Rss: %ld");
}

static uint64_t cpu_ns(void)
{
	struct timespec used;

	must_sys(clock_gettime(cpu_clock, &used));
	return FIN_SEC(used.tv_sec) + used.tv_nsec;
}

/* The tracepoint slows every call, so a round that counts them is not timed. It needs root. */
static void count_system_calls(void)
{
	struct perf_event_attr attr = {
		.type = PERF_TYPE_TRACEPOINT,
		.size = sizeof(attr),
		.config = read_number("/sys/kernel/tracing/events/raw_syscalls/sys_enter/id",
				      "%ld"),
		.inherit = 1,
	};
	const struct dirent *entry;
	char path[64];
	DIR *threads;

	snprintf(path, sizeof(path), "/proc/%d/task", measured);
	threads = must_have(opendir(path));
	while ((entry = readdir(threads)) && nr_counters < (int)COUNT(counters)) {
		pid_t thread = (pid_t)number(entry->d_name);

		counters[nr_counters] =
			thread ? (int)syscall(SYS_perf_event_open, &attr, thread, -1, -1, 0) : -1;
		nr_counters += counters[nr_counters] >= 0;
	}
	closedir(threads);
}

void meter_begin(pid_t pid)
{
	measured = pid ?: getpid();
	must(-clock_getcpuclockid(measured, &cpu_clock));
	if (getenv("BENCH_SYSTEM_CALLS"))
		count_system_calls();
	memset(buckets, 0, sizeof(buckets));
	samples = 0;
	pauses = 0;
	started_allocations = allocations;
	started_cpu_ns = cpu_ns();
	started_ns = fin_now();
}

void meter_pause(void)
{
	for (int i = 0; i < nr_counters; i++, pauses++)
		must_sys(ioctl(counters[i], PERF_EVENT_IOC_DISABLE, 0));
	paused_ns = fin_now();
	paused_cpu_ns = cpu_ns();
}

void meter_resume(void)
{
	started_cpu_ns += cpu_ns() - paused_cpu_ns;
	started_ns += fin_now() - paused_ns;
	for (int i = 0; i < nr_counters; i++)
		must_sys(ioctl(counters[i], PERF_EVENT_IOC_ENABLE, 0));
}

void meter_latency(uint64_t duration_ns)
{
	int shift = 63 - __builtin_clzll(duration_ns | 1 << SUB_BITS) - SUB_BITS;

	buckets[(shift << SUB_BITS) + (duration_ns >> shift)]++;
	samples++;
}

uint64_t meter_percentile_ns(int percent)
{
	uint64_t seen = 0;
	size_t i = 0, shift;

	while ((seen += buckets[i]) * 100 < samples * percent)
		i++;
	shift = i >> SUB_BITS ? (i >> SUB_BITS) - 1 : 0;
	return (i - (shift << SUB_BITS)) << shift;
}

void meter_end(uint64_t operations)
{
	double elapsed_ns = (double)(fin_now() - started_ns),
	       used_ns = (double)(cpu_ns() - started_cpu_ns);
	double each = 1 / (double)operations,
	       allocated = (double)(allocations - started_allocations);
	uint64_t calls = 0, count;

	for (int i = 0; i < nr_counters; i++)
		calls += read(counters[i], &count, sizeof(count)) == sizeof(count) ? count : 0;
	/* The call that stops a counter is itself counted. */
	calls -= pauses;
	printf("{\"rate\": %f, \"cpu_us\": %f, \"rss_kib\": %ld", 1e9 / elapsed_ns / each,
	       used_ns / 1e3 * each, resident_kib(measured));
	if (samples)
		printf(", \"p50_us\": %f, \"p99_us\": %f", (double)meter_percentile_ns(50) / 1e3,
		       (double)meter_percentile_ns(99) / 1e3);
	if (nr_counters)
		printf(", \"system_calls\": %f", (double)calls * each);
	if (measured == getpid())
		printf(", \"allocations\": %f", allocated * each);
	puts("}");
}
