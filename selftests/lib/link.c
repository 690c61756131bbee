// SPDX-License-Identifier: GPL-2.0
/*
 * The link is a TUN device. A thread returns each packet to it later, with the two addresses
 * swapped, which leaves the checksums right.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "link.h"
#include "support.h"

#define MTU	     1500
#define MAX_PACKETS  4096
#define HELD_STEP_NS FIN_MS(1)

/* This outlasts any stall. More would keep the namespace alive for minutes, by its closed sockets. */
#define RTO_MIN_MS 10000

static struct packet {
	uint64_t due_ns;
	size_t len;
	union {
		struct iphdr header;
		char bytes[MTU];
	};
} packets[MAX_PACKETS];

/* The lock guards the packets, the two counts and is_held. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static size_t nr_taken, nr_returned;
static bool is_held;
static uint64_t delay_ns;
static int tun;
static sem_t thread_started;

static bool has_room(void)
{
	return nr_taken - nr_returned < MAX_PACKETS;
}

static void take_packets(void)
{
	while (has_room()) {
		struct packet *packet = &packets[nr_taken % MAX_PACKETS];
		ssize_t len = read(tun, packet->bytes, MTU);
		uint32_t source;

		if (len < 0) {
			CHECK(errno == EAGAIN);
			return;
		}
		if (packet->header.version != 4)
			continue;
		source = packet->header.saddr;
		packet->header.saddr = packet->header.daddr;
		packet->header.daddr = source;
		packet->len = len;
		packet->due_ns = fin_now() + delay_ns;
		nr_taken++;
	}
}

static void return_packet(void)
{
	const struct packet *packet = &packets[nr_returned++ % MAX_PACKETS];

	MUST(write(tun, packet->bytes, packet->len));
}

/* Returns how long to wait before the next call. */
static uint64_t return_due_packets(void)
{
	while (nr_returned < nr_taken) {
		uint64_t due_ns = packets[nr_returned % MAX_PACKETS].due_ns, now_ns = fin_now();

		if (due_ns > now_ns)
			return due_ns - now_ns;
		if (is_held)
			return HELD_STEP_NS;
		return_packet();
	}
	return FIN_SEC(60);
}

/* Returns whether there were any. */
static bool return_all_packets(void)
{
	take_packets();
	if (nr_returned == nr_taken)
		return false;
	while (nr_returned < nr_taken)
		return_packet();
	return true;
}

static void *carry(void *unused)
{
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, NULL);
	MUST(sem_post(&thread_started));
	for (;;) {
		struct pollfd device = { .fd = tun };
		uint64_t wait_ns;

		pthread_mutex_lock(&lock);
		take_packets();
		wait_ns = return_due_packets();
		device.events = has_room() ? POLLIN : 0;
		pthread_mutex_unlock(&lock);
		ppoll(&device, 1,
		      &(struct timespec){ (time_t)(wait_ns / FIN_SEC(1)),
					  (long)(wait_ns % FIN_SEC(1)) },
		      NULL);
	}
	return NULL;
}

static void set_address(int fd, struct ifreq *device, unsigned long request, const char *address)
{
	struct sockaddr_in *in = (struct sockaddr_in *)&device->ifr_addr;

	*in = (struct sockaddr_in){ .sin_family = AF_INET, .sin_addr.s_addr = inet_addr(address) };
	MUST(ioctl(fd, request, device));
}

struct attribute {
	struct rtattr header;
	uint32_t value;
};

#define ATTRIBUTE(type, value)                            \
	{                                                 \
		{ sizeof(struct attribute), type }, value \
	}

/* As "ip route replace NET dev DEVICE rto_min TIME". A retransmission would spoil the evidence. */
static void put_off_retransmissions(const char *device)
{
	struct {
		struct nlmsghdr header;
		struct rtmsg route;
		struct attribute network, device;
		struct rtattr metrics;
		struct attribute lock, rto_min;
	} request = {
		.header = { sizeof(request), RTM_NEWROUTE,
			    NLM_F_REQUEST | NLM_F_REPLACE | NLM_F_ACK },
		.route = { .rtm_family = AF_INET,
			   .rtm_dst_len = 24,
			   .rtm_table = RT_TABLE_MAIN,
			   .rtm_scope = RT_SCOPE_LINK,
			   .rtm_type = RTN_UNICAST },
		.network = ATTRIBUTE(RTA_DST, inet_addr(LINK_FAR_NET "0")),
		.device = ATTRIBUTE(RTA_OIF, if_nametoindex(device)),
		.metrics = { RTA_LENGTH(2 * sizeof(struct attribute)), RTA_METRICS },
		.lock = ATTRIBUTE(RTAX_LOCK, 1 << RTAX_RTO_MIN),
		.rto_min = ATTRIBUTE(RTAX_RTO_MIN, RTO_MIN_MS),
	};
	struct {
		struct nlmsghdr header;
		struct nlmsgerr status;
	} reply;
	int fd = MUST(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));

	MUST(send(fd, &request, sizeof(request), 0));
	MUST(recv(fd, &reply, sizeof(reply), 0));
	MUST(reply.status.error);
	close(fd);
}

bool link_start(uint64_t round_trip_ns)
{
	struct ifreq device = { .ifr_name = "slow", .ifr_flags = IFF_TUN | IFF_NO_PI };
	pthread_t thread;
	int fd;

	if (!enter_namespace(CLONE_NEWNET))
		return false;
	tun = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
	if (tun < 0)
		return false;
	MUST(ioctl(tun, TUNSETIFF, &device));
	fd = MUST(socket(AF_INET, SOCK_DGRAM, 0));
	set_address(fd, &device, SIOCSIFADDR, LINK_FAR_NET "1");
	set_address(fd, &device, SIOCSIFNETMASK, "255.255.255.0");
	device.ifr_flags = IFF_UP;
	MUST(ioctl(fd, SIOCSIFFLAGS, &device));
	close(fd);
	put_off_retransmissions(device.ifr_name);
	delay_ns = round_trip_ns / 2;
	MUST(sem_init(&thread_started, 0, 0));
	CHECK(!pthread_create(&thread, NULL, carry, NULL));
	pthread_detach(thread);
	/* A thread that is starting holds locks in ASan, which a fork would leave held in the child. */
	MUST(sem_wait(&thread_started));
	return true;
}

void link_hold(void)
{
	pthread_mutex_lock(&lock);
	is_held = true;
	pthread_mutex_unlock(&lock);
}

bool link_carries(const char *text)
{
	bool found = false;

	pthread_mutex_lock(&lock);
	for (size_t i = nr_returned; i < nr_taken && !found; i++) {
		const struct packet *packet = &packets[i % MAX_PACKETS];

		found = memmem(packet->bytes, packet->len, text, strlen(text));
	}
	pthread_mutex_unlock(&lock);
	return found;
}

void link_advance(void)
{
	pthread_mutex_lock(&lock);
	return_all_packets();
	pthread_mutex_unlock(&lock);
}

void link_release(void)
{
	pthread_mutex_lock(&lock);
	while (return_all_packets())
		continue;
	is_held = false;
	pthread_mutex_unlock(&lock);
}
