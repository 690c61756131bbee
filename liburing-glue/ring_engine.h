/* SPDX-License-Identifier: MIT */
/* The io_uring engine, as the loop sees it. Only the other files of this directory include liburing. */
#ifndef GLUE_RING_ENGINE_H
#define GLUE_RING_ENGINE_H

#include "io/engine.h"

struct ring_config {
	uint32_t entries;
	uint32_t kernel_workers;
};

/* Why there is no ring, where errno alone would mislead. */
enum ring_refusal {
	RING_NOT_REFUSED,
	RING_SECCOMP,
	RING_SYSCTL,
	RING_OLD_KERNEL,
	RING_MEMLOCK,
};

int ring_create(struct engine **engine, struct buffer_pool *buffers,
		const struct ring_config *config, enum ring_refusal *refusal);

#endif
