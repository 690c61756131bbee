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
	const char *advice; /* NULL if it is fine */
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
	pid_t pid;     /* 0 if not known */
	bool inferred; /* from its listener, or from other sockets with that peer */
	char process[ESCAPED_SIZE(16)];
	char peer[64]; /* for accepted connections, without its port */
	uint16_t port; /* on which they were accepted, or 0 */
	unsigned long inode;
	size_t count;
};

struct socket_report {
	int error;
	size_t by_state[NR_STATES];
	struct socket_group *groups; /* CLOSE_WAIT and TIME_WAIT, largest first */
	size_t nr_groups;
	bool has_hidden; /* some processes' descriptors cannot be read */
};

/* system.c */
void system_check(struct system_report *host);

/* sockets.c */
void sockets_scan(struct socket_report *sockets);

#endif
