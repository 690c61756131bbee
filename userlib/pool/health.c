// SPDX-License-Identifier: MIT
/* What a route remembers of its backends' failures: see struct health. */
#include "pool/group.h"

#define FIRST_DELAY_NS FIN_MS(100)
#define LAST_DELAY_NS  FIN_SEC(5)
#define MAX_DOUBLINGS  6

/* If all have failed, none is left out. So a route with one backend always tries that. */
bool backend_is_left_out(const struct backend *backend)
{
	if (!backend->health.failures)
		return false;
	for_each_backend(backend_group(backend), other) {
		if (other->is_listed && !other->health.failures)
			return true;
	}
	return false;
}

/* Idle connections are held back while their backend is left out, so they have to be checked. */
static void set_failures(struct backend *backend, uint32_t failures)
{
	struct conn_group *group = backend_group(backend);

	backend->health.failures = failures;
	backend->health.changed_ns = fin_now();
	if (!failures)
		backend->health.trial = NULL;
	if (group_has_choice(group))
		group_recheck_idle(group);
}

/* All that were in flight together fail together, and count as one failure. */
static void note_failure(struct backend *backend, uint64_t began_ns, bool was_reported)
{
	struct health *health = &backend->health;
	uint64_t delay_ns = FIRST_DELAY_NS << min_size(health->failures, MAX_DOUBLINGS);

	health->suspected_ns = fin_now();
	if (began_ns < health->changed_ns)
		return;
	health->was_reported = was_reported;
	health->retry_ns = health->suspected_ns + min_time(delay_ns, LAST_DELAY_NS);
	set_failures(backend, health->failures + 1);
}

/* A connect is taking so long that the backend may be dropping it. */
void backend_note_slow(struct backend *backend, uint64_t began_ns)
{
	note_failure(backend, began_ns, false);
}

/* A connection could not be opened. */
void backend_note_refusal(struct backend *backend, uint64_t began_ns, int error,
			  enum fin_acquire_stage stage)
{
	note_failure(backend, began_ns, false);
	backend->health.refused_ns = backend->health.suspected_ns;
	backend->health.error = error;
	backend->health.stage = stage;
}

/* The holder of a lease has reported a failure. */
void backend_note_report(struct backend *backend, uint64_t began_ns)
{
	note_failure(backend, began_ns, true);
}

void backend_note_opened(struct backend *backend)
{
	if (backend->health.failures && !backend->health.was_reported)
		set_failures(backend, 0);
}

/* A lease has ended, and its holder has reported nothing. */
void backend_note_served(struct backend *backend, uint64_t began_ns)
{
	if (backend->health.failures && began_ns > backend->health.changed_ns)
		set_failures(backend, 0);
}

/* Whether an acquire that began at @since_ns has another backend left that may not be slow. */
bool backend_has_faster_peer(const struct backend *backend, uint64_t since_ns)
{
	for_each_backend(backend_group(backend), other) {
		if (other != backend && other->is_listed &&
		    (!other->health.failures || other->health.suspected_ns < since_ns))
			return true;
	}
	return false;
}

/*
 * @backend has just refused a connection. Returns NULL if an acquire that began at @since_ns has
 * another left to try. Otherwise returns the refusal to tell it of: the one that came furthest.
 */
const struct health *backends_all_refused(const struct backend *backend, uint64_t since_ns)
{
	const struct health *furthest = NULL;

	for_each_backend(backend_group(backend), other) {
		const struct health *health = &other->health;

		if (other != backend && !other->is_listed)
			continue;
		if (endpoint_awaits_more(other->endpoint))
			return NULL;
		if (other != backend && (!health->failures || health->refused_ns < since_ns))
			return NULL;
		if (!furthest || health->stage > furthest->stage)
			furthest = health;
	}
	return furthest;
}
