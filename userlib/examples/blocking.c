// SPDX-License-Identifier: MIT
/*
 * blocking - an ordinary pool of blocking sockets, shared by threads, that has adopted finwatch.
 *
 * It uses no loop, and links without liburing. The lines that call fin_watch are all that it took.
 * Its backend is a thread for each connection, which hangs up after 200 ms of idleness.
 */
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <finloop/watch.h>

#define THREADS 4

struct conn {
	struct fin_watch watch;
	struct conn *next;
};

static struct sockaddr_in backend = { .sin_family = AF_INET };
/* This is NULL without the module, and the calls still work. */
static struct fin_watchset *watchset;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct conn *idle;
static atomic_int reused, found_closed, failed;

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
	fin_watch_add(watchset, &conn->watch, fd, FIN_WATCH_REAP, 0);
	return conn;
}

static void release(struct conn *conn)
{
	if (fin_watch_idle(&conn->watch)) {
		destroy(conn);
		return;
	}
	pthread_mutex_lock(&lock);
	conn->next = idle;
	idle = conn;
	pthread_mutex_unlock(&lock);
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

int main(void)
{
	static int listener;
	int err = fin_watchset_open(&watchset, 1024);
	pthread_t server, threads[THREADS];

	printf("Watching with %s%s\n", err ? "a peek. " : "finwatch", err ? fin_strerror(err) : "");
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
	printf("%d reused, %d found closed, %d failed\n", reused, found_closed, failed);
	for (struct conn *conn; (conn = pop_idle());)
		destroy(conn);
	fin_watchset_close(watchset);
	return failed != 0;
}
