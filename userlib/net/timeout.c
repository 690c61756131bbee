// SPDX-License-Identifier: MIT
/*
 * A stream's clock: its timeouts, and the wait at its end. Moving bytes only notes the time; the
 * one alarm rings at the earliest that anything could be due, and looks.
 */
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>

#include "net/stream.h"

#define LINGER_STEP_NS	FIN_MS(100)
#define LINGER_QUIET_NS FIN_SEC(1) /* for a peer that is still sending, and so may not have read */
#define LINGER_MOST_NS	FIN_SEC(5)
#define END_STALL_NS	FIN_SEC(30)

struct stream_clock {
	struct alarm alarm;
	struct fin_stream *stream;
	uint64_t idle_timeout_ns;
	uint64_t write_timeout_ns;
	uint64_t moved_ns; /* bytes last moved either way, or a reader began to wait */
	uint64_t sent_ns;  /* bytes last left, or some were queued where none had been */
	int unacknowledged;
};

static uint64_t first_due(const struct stream_clock *clock)
{
	uint64_t idle_ns = FIN_NEVER, write_ns = FIN_NEVER;

	if (input_is_awaited(clock->stream))
		idle_ns = time_after(clock->moved_ns, clock->idle_timeout_ns);
	if (!output_is_flushed(clock->stream))
		write_ns = time_after(clock->sent_ns, clock->write_timeout_ns);
	return min_time(idle_ns, write_ns);
}

static void move_up(uint64_t *time_ns, uint64_t later_ns)
{
	if (later_ns > *time_ns)
		*time_ns = later_ns;
}

/*
 * Completions do not show all progress. The loop may have been too busy to poll; and a send waits
 * until a third of the socket's buffer is free, which can take a slow reader very long.
 */
static void ask_kernel(struct stream_clock *clock, uint64_t now_ns)
{
	const struct fin_stream *stream = clock->stream;
	struct pollfd ready = { .fd = stream->fd, .events = POLLIN | POLLOUT };
	struct tcp_info info;

	poll(&ready, 1, 0);
	if ((ready.revents & POLLIN) || stream->recv.state == IO_DONE)
		clock->moved_ns = now_ns;
	if ((io_is_busy(&stream->send) && (ready.revents & POLLOUT)) ||
	    stream->send.state == IO_DONE || !list_empty(&stream->flush.link))
		clock->sent_ns = now_ns;
	/* Data alone could be a retransmission, and an acknowledgement alone a probe's. */
	if (!getsockopt(stream->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) })) {
		uint32_t ago_ms = info.tcpi_last_data_sent > info.tcpi_last_ack_recv ?
					  info.tcpi_last_data_sent :
					  info.tcpi_last_ack_recv;

		move_up(&clock->sent_ns, now_ns - min_time(now_ns, FIN_MS(ago_ms)));
	}
	move_up(&clock->moved_ns, clock->sent_ns);
}

static void check_timeouts(struct alarm *alarm)
{
	struct stream_clock *clock = container_of(alarm, struct stream_clock, alarm);
	uint64_t now_ns = fin_now();

	if (first_due(clock) <= now_ns)
		ask_kernel(clock, now_ns);
	if (first_due(clock) <= now_ns)
		stream_fail(clock->stream, -ETIME);
	else
		wheel_set(&stream_loop(clock->stream)->wheel, alarm, first_due(clock));
}

/* Restart the timeouts in @which, a mask of enum clock_hand. */
void clock_restart(struct stream_clock *clock, unsigned int which)
{
	uint64_t now_ns = fin_now(), due_ns;

	if (which & CLOCK_IDLE)
		clock->moved_ns = now_ns;
	if (clock->alarm.ring != check_timeouts)
		return;
	if (which & CLOCK_WRITE)
		clock->sent_ns = now_ns;
	due_ns = first_due(clock);
	if (!alarm_is_set(&clock->alarm) || due_ns < clock->alarm.due_ns)
		wheel_set(&stream_loop(clock->stream)->wheel, &clock->alarm, due_ns);
}

void clock_free(struct fin_stream *stream)
{
	if (!stream->clock)
		return;
	alarm_stop(stream_loop(stream), &stream->clock->alarm);
	block_put(&stream_loop(stream)->blocks, stream->clock);
	stream->clock = NULL;
}

int fin_stream_set_timeouts(struct fin_stream *stream, uint64_t idle_ns, uint64_t write_ns)
{
	struct stream_clock *clock = stream->clock;

	if (stream_is_ending(stream))
		return -FIN_ECLOSED;
	if (!clock) {
		clock = block_get(&stream_loop(stream)->blocks, sizeof(*clock));
		if (!clock)
			return -ENOMEM;
		*clock = (struct stream_clock){ .stream = stream };
		alarm_init(&clock->alarm, check_timeouts);
		stream->clock = clock;
	}
	clock->idle_timeout_ns = idle_ns ?: FIN_NEVER;
	clock->write_timeout_ns = write_ns ?: FIN_NEVER;
	clock_restart(clock, CLOCK_IDLE | CLOCK_WRITE);
	return 0;
}

/* Nobody is left to give up on a peer that takes nothing, so the stream has to. */
void clock_begin_end(struct fin_stream *stream)
{
	uint64_t write_ns = stream->clock ? stream->clock->write_timeout_ns : FIN_NEVER;

	fin_stream_set_timeouts(stream, FIN_NEVER, min_time(write_ns, END_STALL_NS));
}

static void check_linger(struct alarm *alarm)
{
	struct stream_clock *clock = container_of(alarm, struct stream_clock, alarm);
	uint64_t now_ns = fin_now();
	int unacknowledged = 0, unread = 0;
	bool is_sending;

	ioctl(clock->stream->fd, SIOCOUTQ, &unacknowledged);
	if (unacknowledged != clock->unacknowledged)
		clock->sent_ns = now_ns;
	clock->unacknowledged = unacknowledged;
	if (!ioctl(clock->stream->fd, SIOCINQ, &unread) && unread)
		clock->moved_ns = now_ns;
	is_sending = clock->moved_ns && now_ns - clock->moved_ns < LINGER_QUIET_NS &&
		     now_ns - clock->sent_ns < LINGER_MOST_NS;
	if ((!unacknowledged && !is_sending) || now_ns - clock->sent_ns > clock->write_timeout_ns)
		fin_close(clock->stream);
	else
		alarm_start(stream_loop(clock->stream), alarm, LINGER_STEP_NS);
}

/* Close the stream once the peer has all that was sent, or has stopped taking it. */
void clock_linger(struct fin_stream *stream)
{
	if (!stream->clock) {
		fin_close(stream);
		return;
	}
	stream->clock->moved_ns = 0;
	stream->clock->alarm.ring = check_linger;
	alarm_start(stream_loop(stream), &stream->clock->alarm, LINGER_STEP_NS);
}
