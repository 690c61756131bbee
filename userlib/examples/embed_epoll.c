// SPDX-License-Identifier: MIT
/*
 * embed_epoll [FILE] - print a file, or /proc/loadavg, three times at short intervals.
 *
 * The program's own epoll loop keeps the time, and finloop reads the file inside that loop.
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <finloop/finloop.h>

static int timer_fd, rounds_left = 3;

static int64_t check(int64_t result, const char *what)
{
	if (result < 0) {
		fprintf(stderr, "embed_epoll: %s: %s\n", what, fin_strerror((int)result));
		exit(1);
	}
	return result;
}

static int check_errno(ssize_t result, const char *what)
{
	return check(result < 0 ? -errno : result, what);
}

static void watch(int epoll_fd, int fd)
{
	struct epoll_event event = { .events = EPOLLIN, .data.fd = fd };

	check_errno(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event), "epoll_ctl");
}

static void start_timer(void)
{
	const struct itimerspec once = { .it_value.tv_nsec = FIN_MS(100) };

	check_errno(timerfd_settime(timer_fd, 0, &once, NULL), "timerfd_settime");
}

static void on_contents(void *path, const char *data, ssize_t len)
{
	fwrite(data, 1, check(len, path), stdout);
	fflush(stdout);
	if (--rounds_left)
		start_timer();
}

int main(int argc, char **argv)
{
	char *path = argc > 1 ? argv[1] : "/proc/loadavg";
	int epoll_fd = check_errno(epoll_create1(EPOLL_CLOEXEC), "epoll_create1");
	struct fin_loop *loop;

	timer_fd = check_errno(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), "timerfd_create");
	check(fin_loop_new(&loop, NULL), "fin_loop_new");
	watch(epoll_fd, check(fin_loop_fd(loop), "fin_loop_fd"));
	watch(epoll_fd, timer_fd);
	start_timer();

	while (rounds_left) {
		struct epoll_event event;
		uint64_t ticks;

		/* There is no timeout. The descriptor shows all that finloop has to do. */
		if (epoll_wait(epoll_fd, &event, 1, -1) < 0) {
			check(errno == EINTR ? 0 : -errno, "epoll_wait");
		} else if (event.data.fd == timer_fd) {
			check_errno(read(timer_fd, &ticks, sizeof(ticks)), "read");
			check(fin_fs_read_file(loop, path, 1 << 24, on_contents, path), path);
		} else {
			check(fin_loop_run(loop, FIN_RUN_NOWAIT), "fin_loop_run");
		}
	}

	close(epoll_fd);
	close(timer_fd);
	return fin_loop_close(loop) != 0;
}
