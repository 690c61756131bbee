// SPDX-License-Identifier: MIT
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "util/disk.h"

/* That of a SATA disk, which has the shortest of the usual ones. */
#define USUAL_QUEUE_LENGTH 64

atomic_uint nr_misses;

static void forget_parents_misses(void)
{
	nr_misses = 0;
}

static __attribute__((constructor)) void watch_for_forks(void)
{
	pthread_atfork(NULL, NULL, forget_parents_misses);
}

/* How many requests it takes before the next has to wait. A partition has the queue of its disk. */
unsigned int disk_queue_length(unsigned int major, unsigned int minor)
{
	unsigned int length = 0;

	for (int is_partition = 0; !length && is_partition <= 1; is_partition++) {
		char text[sizeof("/sys/dev/block/4294967295:4294967295/../queue/nr_requests")];
		FILE *file;

		snprintf(text, sizeof(text), "/sys/dev/block/%u:%u/%squeue/nr_requests", major,
			 minor, is_partition ? "../" : "");
		file = fopen(text, "re");
		if (!file)
			continue;
		if (fgets(text, sizeof(text), file))
			length = strtoul(text, NULL, 10);
		fclose(file);
	}
	return length ?: USUAL_QUEUE_LENGTH;
}
