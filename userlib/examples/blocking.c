// SPDX-License-Identifier: MIT
/*
 * blocking - an ordinary pool of blocking sockets, shared by threads, that has adopted finwatch.
 *
 * It uses no loop, and links without liburing. The lines that call fin_watch are all that it took.
 * One thread closes idle connections as soon as their peer has, with the module or without it.
 * Its backend is a thread for each connection, which hangs up after 200 ms of idleness.
 */
#include <errno.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <finloop/watch.h>

#define THREADS 4

struct conn {
	struct fin_watch watch;
	struct conn *next;
};

static struct sockaddr_in backend = { .sin_family = AF_INET };
static struct fin_watchset *watchset;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct conn *idle;
static atomic_int reused, closed_idle, found_closed, failed;

static void destroy(struct conn *conn)
{
	fin_watch_remove(watchset, &conn->watch);
	close(conn->watch.fd);
	free(conn);
}

static struct conn *pop_idle(void)
{
	struct conn *conn;

	pthread_mutex_lock(&lock);
	conn = idle;
	if (conn)
		idle = conn->next;
	pthread_mutex_unlock(&lock);
	return conn;
}

static struct conn *acquire(void)
{
	struct conn *conn;
	int fd;

	while ((conn = pop_idle())) {
		if (!fin_watch_lease(&conn->watch)) {
			reused++;
			return conn;
		}
		found_closed++;
		destroy(conn);
	}
	conn = malloc(sizeof(*conn));
	fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (!conn || connect(fd, (struct sockaddr *)&backend, sizeof(backend))) {
		perror("blocking: connect");
		exit(1);
	}
	fin_watch_add(watchset, &conn->watch, fd, FIN_WATCH_REAP, (uintptr_t)conn);
	return conn;
}

/* The check is under the lock, so the event of a later FIN finds the connection on the list. */
static void release(struct conn *conn)
{
	pthread_mutex_lock(&lock);
	if (fin_watch_idle(&conn->watch)) {
		destroy(conn);
	} else {
		conn->next = idle;
		idle = conn;
	}
	pthread_mutex_unlock(&lock);
}

/* The event's connection may be leased, or freed by now. It is ours only if it is on the list. */
static void close_if_idle(const struct fin_watch_event *event)
{
	pthread_mutex_lock(&lock);
	for (struct conn **link = &idle, *conn; (conn = *link); link = &conn->next) {
		if ((uintptr_t)conn == event->cookie &&
		    conn->watch.generation == event->generation) {
			*link = conn->next;
			destroy(conn);
			closed_idle++;
			break;
		}
	}
	pthread_mutex_unlock(&lock);
}

/* Runs until the descriptor at @stop is readable. */
static void *close_ended(void *stop)
{
	struct pollfd fds[] = { { .fd = fin_watchset_fd(watchset), .events = POLLIN },
				{ .fd = *(int *)stop, .events = POLLIN } };
	struct fin_watch_event event;

	while (poll(fds, 2, -1) > 0 && !fds[1].revents) {
		while (fin_watchset_read(watchset, &event, 1) > 0)
			close_if_idle(&event);
	}
	return NULL;
}

static void *make_requests(void *arg)
{
	for (int i = 0; i < 100; i++) {
		struct conn *conn = acquire();
		char byte;

		if (send(conn->watch.fd, "?", 1, MSG_NOSIGNAL) == 1 &&
		    read(conn->watch.fd, &byte, 1) == 1) {
			release(conn);
		} else {
			failed++;
			destroy(conn);
		}
	}
	return NULL;
}

/* Takes one connection, after starting a thread for the next. */
static void *serve(void *listener)
{
	struct pollfd client = { .fd = accept(*(int *)listener, NULL, NULL), .events = POLLIN };
	pthread_t next;
	char byte;

	if (client.fd >= 0 && !pthread_create(&next, NULL, serve, listener))
		pthread_detach(next);
	while (poll(&client, 1, 200) > 0 && read(client.fd, &byte, 1) == 1)
		send(client.fd, "!", 1, MSG_NOSIGNAL);
	close(client.fd);
	return NULL;
}

static int fail(int err)
{
	fprintf(stderr, "blocking: %s\n", fin_strerror(err));
	return 1;
}

int main(void)
{
	static int listener;
	pthread_t server, closer, threads[THREADS];
	int stop = eventfd(0, EFD_CLOEXEC), err;

	if (stop < 0)
		return fail(-errno);
	err = fin_watchset_new(&watchset, 1024, 0);
	if (err)
		return fail(err);
	err = pthread_create(&closer, NULL, close_ended, &stop);
	if (err)
		return fail(-err);
	err = fin_watchset_module_error(watchset);
	if (err)
		printf("Watching with epoll. %s\n", fin_strerror(err));
	else
		puts("Watching with finwatch");
	listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	backend.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	if (bind(listener, (struct sockaddr *)&backend, sizeof(backend)) || listen(listener, 64) ||
	    getsockname(listener, (struct sockaddr *)&backend, &(socklen_t){ sizeof(backend) }) ||
	    pthread_create(&server, NULL, serve, &listener) || pthread_detach(server)) {
		perror("blocking: backend");
		return 1;
	}

	for (int burst = 0; burst < 3; burst++) {
		usleep(burst ? 600000 : 0);
		for (int i = 0; i < THREADS; i++) {
			if (pthread_create(&threads[i], NULL, make_requests, NULL))
				return 1;
		}
		for (int i = 0; i < THREADS; i++)
			pthread_join(threads[i], NULL);
	}
	eventfd_write(stop, 1);
	pthread_join(closer, NULL);
	printf("%d reused, %d closed while idle, %d found closed, %d failed\n", reused, closed_idle,
	       found_closed, failed);
	for (struct conn *conn; (conn = pop_idle());)
		destroy(conn);
	fin_watchset_close(watchset);
	return failed != 0;
}
