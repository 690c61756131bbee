/* SPDX-License-Identifier: MIT */
/* Learning a peer's idle timeout from when it closes. All times are the caller's. */
#ifndef POOL_ESTIMATE_H
#define POOL_ESTIMATE_H

#include <finloop/base.h>

#define ESTIMATE_SAMPLES 8

struct estimate {
	uint64_t ages_ns[ESTIMATE_SAMPLES]; /* the latest; FIN_NEVER for one that was not closed */
	uint64_t count;
	uint64_t sampled_ns;
	uint64_t timeout_ns; /* FIN_NEVER while unknown */
};

/* One spell of idleness of one connection. */
struct idle_spell {
	uint64_t since_ns;
	uint64_t rtt_ns;
	bool outlived; /* it has lasted so long that the estimate cannot be true of it */
};

void estimate_init(struct estimate *estimate);
void estimate_note_close(struct estimate *estimate, const struct idle_spell *spell,
			 uint64_t now_ns);
void estimate_note_survival(struct estimate *estimate, const struct idle_spell *spell,
			    uint64_t now_ns);
bool estimate_forbids(struct estimate *estimate, struct idle_spell *spell, uint64_t now_ns,
		      uint64_t *until_ns);
uint64_t spell_risky_from(const struct idle_spell *spell, uint64_t timeout_ns);

#endif
