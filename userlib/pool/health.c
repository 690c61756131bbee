// SPDX-License-Identifier: MIT
/*
 * The health of a route's backends. One is healthy until something fails on it, and is then left out
 * for as long as another is healthy. After a delay that doubles it gets one connection, the trial,
 * whose success restores it.
 *
 * If all have failed, none is left out. If all keep refusing connections, the route is down: it has
 * one trial at a time, after a much shorter delay, and the acquires in between fail at once.
 */
#include "pool/group.h"

/* How long a backend that is left out waits for its trial. */
#define FIRST_TRIAL_DELAY_NS FIN_MS(100)
#define LAST_TRIAL_DELAY_NS  FIN_SEC(5)
#define MAX_DOUBLINGS	     6

/* The same while its route is down. */
#define FIRST_RECONNECT_DELAY_NS FIN_MS(2)
#define LAST_RECONNECT_DELAY_NS	 FIN_MS(100)

/* Fewer in a row may be the fault of one login. */
#define REFUSALS_TO_BE_DOWN 3

/* One request that gets no answer may be slow itself, or crash its handler. */
#define SILENCES_TO_FAIL 2

static uint64_t backoff(const struct health *health, uint64_t first_ns, uint64_t last_ns)
{
	return min_time(first_ns << min_size(health->failures, MAX_DOUBLINGS), last_ns);
}

/* Idle connections are held back while their backend is left out, so they have to be checked. */
static void set_failures(struct backend *backend, uint32_t failures)
{
	struct conn_group *group = backend_group(backend);

	backend->health.failures = failures;
	backend->health.changed_ns = fin_now();
	if (!failures)
		backend->trial = NULL;
	if (group_has_choice(group))
		group_recheck_idle(group);
}

/* All that were in flight together fail together, and count as one failure. */
static void note_failure(struct backend *backend, uint64_t began_ns, bool was_reported)
{
	struct health *health = &backend->health;
	uint64_t delay_ns = backoff(health, FIRST_TRIAL_DELAY_NS, LAST_TRIAL_DELAY_NS);

	health->suspected_ns = fin_now();
	if (began_ns < health->changed_ns)
		return;
	health->was_reported = was_reported;
	health->retry_ns = health->suspected_ns + delay_ns;
	set_failures(backend, health->failures + 1);
}

/* A connect is taking so long that the backend may be dropping it. */
void backend_note_slow(struct backend *backend, uint64_t began_ns)
{
	backend_lock(backend);
	note_failure(backend, began_ns, false);
	backend_unlock(backend);
}

/* A connection could not be opened. */
void backend_note_refusal(struct backend *backend, uint64_t began_ns, const struct refusal *refusal)
{
	struct health *health = &backend->health;

	backend_lock(backend);
	note_failure(backend, began_ns, false);
	health->refused_ns = health->suspected_ns;
	health->refusal = *refusal;
	health->refusals += health->refusals < REFUSALS_TO_BE_DOWN;
	health->reconnect_ns = health->refused_ns +
			       backoff(health, FIRST_RECONNECT_DELAY_NS, LAST_RECONNECT_DELAY_NS);
	backend_unlock(backend);
}

/* The holder of a lease has reported a failure. */
void backend_note_report(struct backend *backend, uint64_t began_ns)
{
	backend_lock(backend);
	note_failure(backend, began_ns, true);
	backend_unlock(backend);
}

/* A slow connect has had to give up its slot. It may have needed only more time. */
void backend_note_cut_short(struct backend *backend, uint64_t began_ns)
{
	backend_lock(backend);
	backend->health.cut_short_ns = max_time(backend->health.cut_short_ns, fin_now() - began_ns);
	backend_unlock(backend);
}

void backend_note_opened(struct backend *backend)
{
	backend_lock(backend);
	backend->health.cut_short_ns = 0;
	backend->health.refusals = 0;
	if (backend->health.failures && !backend->health.was_reported)
		set_failures(backend, 0);
	backend_unlock(backend);
}

/* A lease has ended, and its holder has reported nothing. */
void backend_note_served(struct backend *backend, uint64_t began_ns)
{
	if (!backend->health.failures)
		return;
	backend_lock(backend);
	if (backend->health.failures && began_ns > backend->health.changed_ns) {
		backend->health.is_silent = false;
		set_failures(backend, 0);
	}
	backend_unlock(backend);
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
 * @backend has just refused a connection. Returns false if an acquire that began at @since_ns has
 * another left to try.
 */
bool backends_all_refused(const struct backend *backend, uint64_t since_ns)
{
	for_each_backend(backend_group(backend), other) {
		const struct health *health = &other->health;

		if (other != backend && !other->is_listed)
			continue;
		if (endpoint_awaits_more(other->endpoint))
			return false;
		if (other != backend && (!health->failures || health->refused_ns < since_ns))
			return false;
	}
	return true;
}

/* All have refused. An acquire is told of the refusal that came furthest: theirs, or @latest. */
const struct refusal *backends_furthest_refusal(const struct conn_group *group,
						const struct refusal *latest)
{
	const struct refusal *furthest = latest;

	for_each_backend(group, backend) {
		const struct refusal *refusal = &backend->health.refusal;

		if (backend->is_listed && (!furthest || refusal->stage > furthest->stage))
			furthest = refusal;
	}
	return furthest;
}

bool backend_has_healthy_peer(const struct backend *backend)
{
	for_each_backend(backend_group(backend), other) {
		if (other != backend && other->is_listed && !other->health.failures)
			return true;
	}
	return false;
}

bool backend_is_left_out(const struct backend *backend)
{
	return backend->health.failures && backend_has_healthy_peer(backend);
}

bool backend_is_due_for_trial(const struct backend *backend)
{
	return backend_is_left_out(backend) && !backend->trial &&
	       fin_now() >= backend->health.retry_ns;
}

static void set_silent(struct backend *backend, bool is_silent)
{
	if (backend->health.is_silent == is_silent)
		return;
	backend_lock(backend);
	backend->health.is_silent = is_silent;
	backend_unlock(backend);
}

/* The backend has not answered a request whose lease began in @turn. Returns whether it is failing. */
bool backend_note_silence(struct backend *backend, uint64_t turn)
{
	if (backend->answered_turn < turn && ++backend->silences >= SILENCES_TO_FAIL)
		set_silent(backend, true);
	return backend->health.is_silent;
}

void backend_note_answer(struct backend *backend)
{
	backend->answered_turn = backend_group(backend)->turns;
	backend->silences = 0;
	set_silent(backend, false);
}

bool backends_are_down(const struct conn_group *group)
{
	for_each_backend(group, backend) {
		if (backend->is_listed && (backend->health.refusals < REFUSALS_TO_BE_DOWN ||
					   endpoint_awaits_more(backend->endpoint)))
			return false;
	}
	return true;
}

/* The route is down. Returns the backend whose trial is due, or NULL. */
struct backend *backend_for_trial(const struct conn_group *group)
{
	struct backend *first = NULL;

	for_each_backend(group, backend) {
		if (backend->is_listed &&
		    (!first || backend->health.reconnect_ns < first->health.reconnect_ns))
			first = backend;
	}
	return first && first->health.reconnect_ns <= fin_now() ? first : NULL;
}
