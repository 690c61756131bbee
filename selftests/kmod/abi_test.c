// SPDX-License-Identifier: GPL-2.0
/* What the module refuses, and with which error. */
#include <sys/uio.h>

#include "device.h"

TEST_F(finwatch, set_up_comes_first_and_once_and_checks_its_argument)
{
	struct finwatch_event event;

	EXPECT_EQ(-EBUSY, set_up(dev, 1));
	dev = MUST(open(FINWATCH_DEVICE, O_RDWR));
	EXPECT_EQ(-ENXIO, try_add(sock));
	EXPECT_TRUE(read(dev, &event, sizeof(event)) < 0 && errno == ENXIO);
	EXPECT_EQ(MAP_FAILED, mmap(NULL, 4096, PROT_READ, MAP_SHARED, dev, 0));

	EXPECT_EQ(-EPROTO, call(dev, FINWATCH_SETUP, &(struct finwatch_setup){ 2, 0, 1 }));
	EXPECT_EQ(-EINVAL, call(dev, FINWATCH_SETUP, &(struct finwatch_setup){ 1, 1, 1 }));
	EXPECT_EQ(-EINVAL, set_up(dev, 0));
	EXPECT_EQ(-EINVAL, set_up(dev, FINWATCH_MAX_SLOTS + 1));
	EXPECT_EQ(-EFAULT, call(dev, FINWATCH_SETUP, NULL));
	EXPECT_EQ(-ENOTTY, call(dev, _IO(FINWATCH_IOCTL, 99), NULL));
	EXPECT_EQ(0, set_up(dev, 1));
}

TEST_F(finwatch, only_the_table_can_be_mapped)
{
	long page = sysconf(_SC_PAGESIZE);

	EXPECT_EQ(MAP_FAILED, mmap(NULL, 2 * page, PROT_READ, MAP_SHARED, dev, 0));
	EXPECT_EQ(MAP_FAILED, mmap(NULL, page, PROT_READ, MAP_SHARED, dev, page));
	EXPECT_EQ(MAP_FAILED, mmap(NULL, page, PROT_READ, MAP_PRIVATE, dev, 0));
	EXPECT_EQ(MAP_FAILED, mremap(table, page, 2 * page, MREMAP_MAYMOVE));
}

TEST_F(finwatch, only_tcp_sockets_can_be_watched)
{
	EXPECT_EQ(-EBADF, try_add(-1));
	EXPECT_EQ(-ENOTSOCK, try_add(dev));
	EXPECT_EQ(-EPROTONOSUPPORT, try_add(MUST(socket(AF_UNIX, SOCK_STREAM, 0))));
	EXPECT_EQ(-EPROTONOSUPPORT, try_add(MUST(socket(AF_INET, SOCK_DGRAM, 0))));
	EXPECT_EQ(-EINVAL, call(dev, FINWATCH_ADD, &(struct finwatch_add){ sock, .flags = 2 }));
	EXPECT_EQ(0, counter("watches"));
}

TEST_F(finwatch, a_full_table_refuses_until_a_slot_is_free)
{
	struct finwatch_add first, second;

	dev = MUST(open(FINWATCH_DEVICE, O_RDWR));
	MUST(set_up(dev, 1));
	first = add(sock, 0);
	EXPECT_EQ(-ENOSPC, try_add(peer));
	EXPECT_EQ(0, remove_watch(first));

	second = add(peer, 0);
	EXPECT_EQ(first.slot, second.slot);
	EXPECT_EQ(-ENOENT, remove_watch(first));
	EXPECT_EQ(-ENOENT, remove_watch((struct finwatch_add){ .slot = ~0U }));
	EXPECT_EQ(0, remove_watch(second));
}

TEST_F(finwatch, a_bad_buffer_loses_no_event_and_leaves_no_watch)
{
	struct finwatch_add *arg = mmap(NULL, 4096, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct finwatch_event event;

	arg->fd = sock;
	MUST(mprotect(arg, 4096, PROT_READ));
	EXPECT_EQ(-EFAULT, call(dev, FINWATCH_ADD, arg));

	add(sock, 0);
	close(peer);
	ASSERT_TRUE(await_readable(dev));
	EXPECT_TRUE(read(dev, arg, sizeof(event)) < 0 && errno == EFAULT);
	EXPECT_TRUE(read(dev, &event, sizeof(event) - 1) < 0 && errno == EINVAL);
	EXPECT_EQ(FINWATCH_FIN, next_event().flags);
}

TEST_F(finwatch, a_read_blocks_unless_told_not_to_and_returns_whole_events)
{
	struct finwatch_event events[3];
	struct iovec iov = { events, sizeof(events) - 1 };
	pid_t pid;

	add(sock, 0);
	add(peer, 0);
	EXPECT_TRUE(preadv2(dev, &iov, 1, -1, RWF_NOWAIT) < 0 && errno == EAGAIN);
	pid = MUST(fork());
	if (!pid) {
		usleep(20000);
		_exit(shutdown(peer, SHUT_WR));
	}
	EXPECT_EQ(sizeof(events[0]), readv(dev, &iov, 1));
	EXPECT_EQ(0, exit_status(pid));

	MUST(fcntl(dev, F_SETFL, O_NONBLOCK));
	EXPECT_TRUE(readv(dev, &iov, 1) < 0 && errno == EAGAIN);
}

TEST_HARNESS_MAIN
