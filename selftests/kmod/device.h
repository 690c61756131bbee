/* SPDX-License-Identifier: GPL-2.0 */
/* The module's fixture: the device, used through its bare ABI, and one connection. */
#ifndef SELFTESTS_KMOD_DEVICE_H
#define SELFTESTS_KMOD_DEVICE_H

#include <netinet/tcp.h>
#include <sys/ioctl.h>

#define EVERY_TEST_NEEDS_MODULE
#include "module.h"

#define SLOTS 256

static int dev, sock, peer;
static uint32_t *table;

static inline int call(int fd, unsigned long request, void *arg)
{
	return ioctl(fd, request, arg) ? -errno : 0;
}

static inline int set_up(int fd, uint32_t slots)
{
	return call(fd, FINWATCH_SETUP, &(struct finwatch_setup){ FINWATCH_ABI_VERSION, 0, slots });
}

static inline void open_device(void)
{
	dev = MUST(open(FINWATCH_DEVICE, O_RDWR | O_CLOEXEC));
	MUST(set_up(dev, SLOTS));
	table = mmap(NULL, SLOTS * sizeof(*table), PROT_READ | PROT_WRITE, MAP_SHARED, dev, 0);
	CHECK(table != MAP_FAILED);
}

static inline void connect_pair(const char *where)
{
	int fds[2];

	peer_pair(fds, where);
	sock = fds[0];
	peer = fds[1];
}

FIXTURE(finwatch){};

FIXTURE_SETUP(finwatch)
{
	open_device();
	connect_pair("127.0.0.1:0");
}

FIXTURE_TEARDOWN(finwatch)
{
}

static inline int try_add(int fd)
{
	return call(dev, FINWATCH_ADD, &(struct finwatch_add){ .fd = fd });
}

static inline struct finwatch_add add(int fd, uint32_t flags)
{
	struct finwatch_add arg = { .fd = fd, .flags = flags, .cookie = 0xc00c1e00000000 + fd };

	MUST(call(dev, FINWATCH_ADD, &arg));
	return arg;
}

static inline int remove_watch(struct finwatch_add watch)
{
	return call(dev, FINWATCH_REMOVE,
		    &(struct finwatch_remove){ watch.slot, watch.generation });
}

static inline uint32_t word(struct finwatch_add watch)
{
	return __atomic_load_n(&table[watch.slot], __ATOMIC_SEQ_CST);
}

static inline bool swap(struct finwatch_add watch, uint32_t from, uint32_t to)
{
	return __atomic_compare_exchange_n(&table[watch.slot], &from, to, false, __ATOMIC_SEQ_CST,
					   __ATOMIC_SEQ_CST);
}

static inline struct finwatch_add add_idle(int fd, uint32_t flags)
{
	struct finwatch_add watch = add(fd, flags);

	CHECK(swap(watch, 0, FINWATCH_IDLE));
	return watch;
}

static inline struct finwatch_event next_event(void)
{
	struct finwatch_event event;

	CHECK(await_readable(dev) && read(dev, &event, sizeof(event)) == sizeof(event));
	return event;
}

/* The module's callback runs under the socket's lock, which tcp_state() takes. */
static inline void await_arrival(int fd)
{
	CHECK(await_readable(fd));
	tcp_state(fd);
}

/* Long enough for a reap to have run, if one was going to. */
static inline void allow_time_to_reap(void)
{
	usleep(50000);
}

static inline long counter(const char *name)
{
	char path[64], text[1024];

	snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", dev);
	MUST(file_read(path, text, sizeof(text)));
	CHECK(strstr(text, name));
	return strtol(strstr(text, name) + strlen(name) + 1, NULL, 10);
}

#endif
