/* SPDX-License-Identifier: MIT */
/*
 * The places that a route connects to. Its target is a list of endpoints, each an address or a name.
 * A backend is one address: an endpoint's own, or one of those that its name has.
 */
#ifndef POOL_BACKEND_H
#define POOL_BACKEND_H

#include <finloop/addr.h>

#include "loop/loop.h"
#include "pool/estimate.h"
#include "pool/slots.h"

/*
 * A name server may give a changing subset of a name's addresses, so one answer does not show that
 * the name has lost an address. It takes nothing but such answers for this long.
 */
#define LOST_AFTER_NS FIN_SEC(20)

/* The time between the lookups of a busy name. With the above, it is within the promised 30 s. */
#define REFRESH_NS FIN_SEC(5)

struct conn;
struct conn_group;

/* Why a connection could not be opened. */
struct refusal {
	int error;
	enum fin_acquire_stage stage;
	char message[FIN_MESSAGE_MAX];
};

/* See health.c. */
struct health {
	uint32_t failures; /* How many there have been in a row. */
	bool was_reported; /* A user reported the last, so it takes a lease to show success. */
	bool is_silent; /* It has stopped answering, so a lease that is discarded is a failure. */
	uint64_t changed_ns; /* What began before this time says nothing new. */
	uint64_t retry_ns;   /* When the next trial is due. */

	uint64_t suspected_ns; /* When it last failed in any way, or was slow to connect. */
	uint64_t refused_ns;   /* When a connection last failed to open. */
	struct refusal refusal;
	uint32_t refusals;     /* How many there have been since a connection opened. */
	uint64_t reconnect_ns; /* When the next trial is due if the route is down. */
	uint64_t
		cut_short_ns; /* The age of the oldest connect evicted since a connection opened. */
};

struct backend {
	struct list in_group;
	struct endpoint *endpoint;
	struct fin_addr addr; /* Its len is 0 if the backend stands for a name. */
	/* Only a listed backend gets new connections. Others stay until their last has closed. */
	bool is_listed;
	uint64_t missed_ns; /* When the latest answer for its name came, if that lacked it; or 0. */
	uint64_t missing_ns; /* For how long the answers have lacked it. */
	uint64_t last_turn;  /* From group->turns, when it last got a lease or a connect. */
	uint64_t open_ns;    /* How long its latest connection took to open. */
	struct slots slots;  /* It has no limit of its own. */
	struct estimate estimate;
	struct health health;
	struct shared_backend *shared; /* NULL unless those two are copies: see shared_backend.c. */
	const struct conn *trial;
	uint64_t answered_turn; /* From group->turns, when it last answered a request. */
	uint32_t silences;	/* The requests since then that it has not answered. */
};

/*
 * The connects that wait for room in the backlog of a Unix socket. The kernel has no event for that,
 * so only the first of them tries again, after a delay that doubles. Each success starts the next at
 * once.
 */
struct backlog_queue {
	struct list connects; /* Streams, by their in_backlog, oldest first. */
	struct alarm retry;
	uint64_t delay_ns;
};

struct endpoint {
	/* For a name, this is listed only while no address is known. It takes failed lookups. */
	struct backend own;
	struct conn_group *group;
	const char *target;
	uint32_t index; /* Its place in the route's target. */
	struct backlog_queue backlog;

	/* These are for a name: see lookup.c. */
	fin_op lookup;	       /* The lookup in progress, or 0. */
	uint64_t asked_ns;     /* When that began. */
	int error;	       /* How the last one failed, if it did. */
	uint64_t answered_ns;  /* When the last one ended. */
	struct list awaiting;  /* The connections that wait for it, by their in_lookup. */
	struct alarm wait_end; /* After this, they use the addresses that are known. */
	/* If the known addresses refuse, acquires wait until this time for the lookup to add others. */
	uint64_t more_due_ns;
	uint64_t busy_until_ns; /* Until then, the name is looked up in the background. */
	struct alarm refresh;	/* It starts the next such lookup. */
	bool is_refreshing; /* The lookup is one of those, and no new connection has needed it. */
};

/* The list. */
void endpoint_init(struct endpoint *endpoint, struct conn_group *group, uint32_t index,
		   const char *target, const struct fin_addr *addr);
struct backend *backend_find(struct conn_group *group, uint32_t endpoint,
			     const struct fin_addr *addr);
void backend_free_if_unused(struct backend *backend);
void backends_free(struct conn_group *group);
int endpoint_set_addresses(struct endpoint *endpoint, const struct fin_addr *addrs, size_t count,
			   bool is_partial);
bool endpoint_may_lose_address(const struct endpoint *endpoint);
bool backends_await_lookups(const struct conn_group *group);

/* health.c */
void backend_note_slow(struct backend *backend, uint64_t began_ns);
void backend_note_refusal(struct backend *backend, uint64_t began_ns,
			  const struct refusal *refusal);
void backend_note_report(struct backend *backend, uint64_t began_ns);
void backend_note_cut_short(struct backend *backend, uint64_t began_ns);
void backend_note_opened(struct backend *backend);
void backend_note_served(struct backend *backend, uint64_t began_ns);
bool backend_has_faster_peer(const struct backend *backend, uint64_t since_ns);
bool backends_all_refused(const struct backend *backend, uint64_t since_ns);
const struct refusal *backends_furthest_refusal(const struct conn_group *group,
						const struct refusal *latest);
bool backend_has_healthy_peer(const struct backend *backend);
bool backend_is_left_out(const struct backend *backend);
bool backend_is_due_for_trial(const struct backend *backend);
bool backend_note_silence(struct backend *backend, uint64_t turn);
void backend_note_answer(struct backend *backend);
bool backends_are_down(const struct conn_group *group);
struct backend *backend_for_trial(const struct conn_group *group);

/* The choice. */
struct backend *backend_to_open(const struct conn_group *group, const struct endpoint *endpoint);
struct backend *backend_to_reuse(const struct conn_group *group);
bool backend_lacks_share(const struct backend *backend, const struct backend *busier);

static inline struct conn_group *backend_group(const struct backend *backend)
{
	return backend->endpoint->group;
}

/* Its connections are closed as soon as nobody holds them. */
static inline bool backend_is_lost(const struct backend *backend)
{
	return backend->missing_ns >= LOST_AFTER_NS;
}

static inline bool endpoint_is_name(const struct endpoint *endpoint)
{
	return !endpoint->own.addr.len;
}

static inline bool endpoint_has_address(const struct endpoint *endpoint)
{
	return !endpoint_is_name(endpoint) || !endpoint->own.is_listed;
}

static inline bool endpoint_awaits_more(const struct endpoint *endpoint)
{
	return endpoint->more_due_ns && fin_now() < endpoint->more_due_ns;
}

#endif
