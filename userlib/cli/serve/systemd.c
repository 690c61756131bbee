// SPDX-License-Identifier: MIT
/* The two protocols of systemd that sd_listen_fds(3) and sd_notify(3) describe. */
#include <inttypes.h>
#include <limits.h>
#include <stddef.h>
#include <unistd.h>

#include "cli/serve/serve.h"

static struct fin_addr manager;
static int notifier = -1; /* This is -1 if there is nobody to tell, or nothing more to say. */

/* Returns -1 if the variable is not set. */
static int number_in(const char *name)
{
	const char *text = getenv(name);
	char *end;
	long number;

	if (!text || !text[0])
		return -1;
	number = strtol(text, &end, 10);
	if (*end || number < 0 || number > INT_MAX - FIRST_PASSED_FD)
		die(EXIT_FAILURE, "%s=%s: that is not a whole number", name, text);
	return (int)number;
}

/* The variables may have been meant for one of our ancestors. */
int systemd_count_sockets(void)
{
	int count = number_in("LISTEN_PID") == getpid() ? number_in("LISTEN_FDS") : 0;

	return count < 0 ? 0 : count;
}

void systemd_open_notifier(void)
{
	const char *path = getenv("NOTIFY_SOCKET");
	const struct timeval timeout = { .tv_sec = 1 };
	size_t len = path ? strlen(path) : 0;

	if (!len)
		return;
	if ((path[0] != '/' && path[0] != '@') || len >= sizeof(manager.un.sun_path))
		die(EXIT_FAILURE, "NOTIFY_SOCKET=%s: that is not the address of a Unix socket",
		    path);
	manager.un.sun_family = AF_UNIX;
	memcpy(manager.un.sun_path, path, len);
	if (path[0] == '@')
		manager.un.sun_path[0] = '\0';
	manager.len = offsetof(struct sockaddr_un, sun_path) + len;
	notifier = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (notifier < 0 ||
	    setsockopt(notifier, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)))
		die(EXIT_FAILURE, "NOTIFY_SOCKET=%s: %s", path, strerror(errno));
}

/* A lost message would fail the unit, so this waits if systemd is busy. No worker calls it. */
static void notify(const char *message)
{
	if (notifier >= 0 && TEMP_FAILURE_RETRY(sendto(notifier, message, strlen(message), 0,
						       &manager.sa, manager.len)) < 0)
		report("NOTIFY_SOCKET=%s: %s", getenv("NOTIFY_SOCKET"), fin_strerror(-errno));
}

void systemd_notify_ready(void)
{
	notify("READY=1");
}

/* Type=notify-reload needs the time, to tell that this reload is the one that it asked for. */
void systemd_notify_reloading(void)
{
	char message[64];

	snprintf(message, sizeof(message), "RELOADING=1\nMONOTONIC_USEC=%" PRIu64,
		 fin_now() / 1000);
	notify(message);
}

/* A reload that ends after this must not say that the server is ready. */
void systemd_notify_stopping(void)
{
	notify("STOPPING=1");
	if (notifier >= 0)
		close(notifier);
	notifier = -1;
}
