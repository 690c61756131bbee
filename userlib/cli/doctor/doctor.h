/* SPDX-License-Identifier: MIT */
/* What finloop doctor finds. */
#ifndef CLI_DOCTOR_H
#define CLI_DOCTOR_H

#include <netinet/tcp.h>

#include "cli/cli.h"

#define NR_STATES (TCP_CLOSING + 1)

struct finding {
	const char *section;
	const char *name;
	char value[64];
	const char *advice; /* This is NULL if the value is fine. */
};

struct system_report {
	int ring_error;
	int module_error;
	struct finding findings[16];
	size_t nr_findings;
};

/* Sockets in one state, of one process, with one peer. */
struct socket_group {
	int state;
	pid_t pid; /* This is 0 if the owner is not known. */
	/* The owner was inferred from a listener, or from other sockets with that peer. */
	bool inferred;
	char process[ESCAPED_SIZE(16)];
	char peer[64]; /* For accepted connections, the port is left out. */
	uint16_t port; /* The port on which they were accepted, or 0. */
	unsigned long inode;
	size_t count;
};

struct socket_report {
	int error;
	size_t by_state[NR_STATES];
	struct socket_group *groups; /* The groups in CLOSE_WAIT and TIME_WAIT, largest first. */
	size_t nr_groups;
	bool has_hidden; /* The descriptors of some processes could not be read. */
};

/* system.c */
void system_check(struct system_report *host);

/* sockets.c */
void sockets_scan(struct socket_report *sockets);

#endif
