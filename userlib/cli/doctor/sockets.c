// SPDX-License-Identifier: MIT
/*
 * Listing the TCP sockets of this network namespace and their owners. Each socket starts as a group
 * of one. The groups are then sorted, and equal neighbours are merged.
 */
#include <dirent.h>
#include <unistd.h>

#include "cli/doctor/doctor.h"

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

struct port {
	bool listens;
	pid_t pid;
};

/* The kernel prints an address as 32-bit words in the host's byte order. */
static void name_peer(struct socket_group *socket, const char *hex, uint16_t port)
{
	struct fin_addr addr = { .in6 = { .sin6_family = AF_INET6, .sin6_port = htons(port) } };
	uint32_t *words = addr.in6.sin6_addr.s6_addr32;
	int count = sscanf(hex, "%8x%8x%8x%8x", &words[0], &words[1], &words[2], &words[3]);
	char text[FIN_ADDR_TEXT_MAX];

	if (count == 1 || IN6_IS_ADDR_V4MAPPED(&addr.in6.sin6_addr))
		addr.in = (struct sockaddr_in){
			AF_INET, htons(port), { words[count == 1 ? 0 : 3] }, { 0 }
		};
	snprintf(socket->peer, sizeof(socket->peer), "%.63s", fin_addr_format(&addr, text));
}

static int read_table(struct socket_report *sockets, const char *path, size_t *capacity)
{
	FILE *file = fopen(path, "re");
	char line[512], hex[33];

	if (!file)
		return -errno;
	while (fgets(line, sizeof(line), file)) {
		struct socket_group socket = { .count = 1 };
		unsigned int state;
		uint16_t port;

		if (sscanf(line, "%*s %*[0-9A-F]:%hx %32[0-9A-F]:%hx %x %*s %*s %*s %*s %*s %lu",
			   &socket.port, hex, &port, &state, &socket.inode) != 5 ||
		    state >= NR_STATES)
			continue;
		socket.state = (int)state;
		name_peer(&socket, hex, port);
		if (sockets->nr_groups == *capacity) {
			*capacity *= 2;
			sockets->groups =
				must_have(reallocarray(sockets->groups, *capacity, sizeof(socket)));
		}
		sockets->groups[sockets->nr_groups++] = socket;
		sockets->by_state[state]++;
	}
	fclose(file);
	return 0;
}

static int by_inode(const void *one, const void *other)
{
	const struct socket_group *a = one, *b = other;

	return COMPARE(a->inode, b->inode);
}

/* Within a peer, those with an owner come first. */
static int by_peer(const void *one, const void *other)
{
	const struct socket_group *a = one, *b = other;

	return strcmp(a->peer, b->peer)		 ?:
		       COMPARE(a->port, b->port) ?:
		       COMPARE(b->pid, a->pid)	 ?:
						   COMPARE(a->state, b->state);
}

static int by_count(const void *one, const void *other)
{
	const struct socket_group *a = one, *b = other;

	return COMPARE(b->count, a->count) ?: by_peer(a, b);
}

static void sort(struct socket_report *sockets, int (*compare)(const void *one, const void *other))
{
	qsort(sockets->groups, sockets->nr_groups, sizeof(*sockets->groups), compare);
}

static void assign_owner(struct socket_report *sockets, pid_t pid)
{
	struct socket_group key, *socket;
	const struct dirent *entry;
	char text[64];
	DIR *fds;

	snprintf(text, sizeof(text), "/proc/%d/fd", pid);
	fds = opendir(text);
	sockets->has_hidden |= !fds && errno == EACCES;
	while (fds && (entry = readdir(fds))) {
		memset(text, 0, sizeof(text));
		if (readlinkat(dirfd(fds), entry->d_name, text, sizeof(text) - 1) < 0 ||
		    sscanf(text, "socket:[%lu]", &key.inode) != 1)
			continue;
		socket = bsearch(&key, sockets->groups, sockets->nr_groups, sizeof(key), by_inode);
		if (socket && !socket->pid)
			socket->pid = pid;
	}
	if (fds)
		closedir(fds);
}

static void find_owners(struct socket_report *sockets)
{
	DIR *proc = opendir("/proc");
	const struct dirent *entry;

	sort(sockets, by_inode);
	while (proc && (entry = readdir(proc))) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (pid > 0)
			assign_owner(sockets, pid);
	}
	if (proc)
		closedir(proc);
}

/* A socket in TIME_WAIT, or not yet accepted, has no owner. Its neighbours suggest one. */
static void infer_owners(struct socket_report *sockets)
{
	struct port *ports = must_have(calloc(UINT16_MAX + 1, sizeof(*ports)));
	struct socket_group *socket, *end = sockets->groups + sockets->nr_groups;

	for (socket = sockets->groups; socket < end; socket++) {
		if (socket->state == TCP_LISTEN)
			ports[socket->port] = (struct port){ true, socket->pid };
	}
	for (socket = sockets->groups; socket < end; socket++) {
		socket->inferred = !socket->inode;
		if (!ports[socket->port].listens) {
			socket->port = 0;
			continue;
		}
		*strrchr(socket->peer, ':') = '\0';
		if (socket->inferred)
			socket->pid = ports[socket->port].pid;
	}
	free(ports);
	sort(sockets, by_peer);
	for (struct socket_group *first = socket = sockets->groups; socket < end; socket++) {
		if (strcmp(socket->peer, first->peer) != 0 || socket->port != first->port)
			first = socket;
		/* The owners are in order, so the first and the last agree only if there is one. */
		if (socket > first && socket->inferred && !socket->port &&
		    socket[-1].pid == first->pid)
			socket->pid = first->pid;
	}
}

static void name_process(struct socket_group *group)
{
	char path[32], name[17] = "";
	FILE *file;
	size_t len;

	snprintf(path, sizeof(path), "/proc/%d/comm", group->pid);
	file = group->pid ? fopen(path, "re") : NULL;
	if (!file)
		return;
	len = fread(name, 1, sizeof(name) - 1, file);
	fclose(file);
	name[len - (len && name[len - 1] == '\n')] = '\0';
	put_escaped(group->process, name);
}

static void merge(struct socket_report *sockets)
{
	struct socket_group *groups = sockets->groups;
	size_t count = 0;

	sort(sockets, by_peer);
	for (size_t i = 0; i < sockets->nr_groups; i++) {
		if (groups[i].state != TCP_CLOSE_WAIT && groups[i].state != TCP_TIME_WAIT)
			continue;
		if (count && !by_peer(&groups[count - 1], &groups[i])) {
			groups[count - 1].count++;
			continue;
		}
		groups[count] = groups[i];
		name_process(&groups[count++]);
	}
	sockets->nr_groups = count;
	sort(sockets, by_count);
}

void sockets_scan(struct socket_report *sockets)
{
	size_t capacity = 64;

	*sockets = (struct socket_report){ .groups = must_have(
						   calloc(capacity, sizeof(*sockets->groups))) };
	sockets->error = read_table(sockets, "/proc/net/tcp", &capacity);
	/* A kernel may have no IPv6. */
	read_table(sockets, "/proc/net/tcp6", &capacity);
	find_owners(sockets);
	infer_owners(sockets);
	merge(sockets);
}
