// SPDX-License-Identifier: MIT
/*
 * A stream's timeouts, and its wait before closing. Moving bytes only records the time. The one
 * alarm fires at the earliest moment that a timeout could be due, and checks whether it is.
 */
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>

#include "net/stream.h"

#define LINGER_STEP_NS FIN_MS(100)

/* A peer that sent within LINGER_QUIET_NS may not be reading yet. It gets up to LINGER_MAX_NS. */
#define LINGER_QUIET_NS FIN_SEC(1)
#define LINGER_MAX_NS	FIN_SEC(5)

/* The longest write timeout of a stream whose user has ended or released it. */
#define END_STALL_NS FIN_SEC(30)

enum timer_state {
	TIMER_CHECKING_TIMEOUTS,
	TIMER_LINGERING, /* All is written, and the stream will close once the peer has it. */
};

struct stream_timer {
	struct alarm alarm;
	struct fin_stream *stream;
	uint64_t idle_timeout_ns;
	uint64_t write_timeout_ns;
	uint64_t activity_ns; /* When bytes last moved either way, or a reader began to wait. */
	uint64_t sent_ns;     /* When bytes last left, or a write joined an empty queue. */
	enum timer_state state;
	int unacknowledged; /* While lingering, what SIOCOUTQ gave at the last check. */
};

static uint64_t first_due(const struct stream_timer *timer)
{
	uint64_t idle_ns = FIN_NEVER, write_ns = FIN_NEVER;

	if (input_is_awaited(timer->stream))
		idle_ns = time_add(timer->activity_ns, timer->idle_timeout_ns);
	if (!output_is_flushed(timer->stream))
		write_ns = time_add(timer->sent_ns, timer->write_timeout_ns);
	return min_time(idle_ns, write_ns);
}

static void advance_to(uint64_t *time_ns, uint64_t later_ns)
{
	if (later_ns > *time_ns)
		*time_ns = later_ns;
}

/*
 * Completions do not show all progress. The loop may have been too busy to poll; and a send waits
 * until a third of the socket's buffer is free, which can take a slow reader very long.
 */
static void note_kernel_progress(struct stream_timer *timer, uint64_t now_ns)
{
	const struct fin_stream *stream = timer->stream;
	struct pollfd ready = { .fd = stream->fd, .events = POLLIN | POLLOUT };
	bool waits_for_room = io_is_busy(&stream->send) && stream->send.kind != IO_FILE_JOB;
	struct tcp_info info;

	poll(&ready, 1, 0);
	if ((ready.revents & POLLIN) || io_is_done(&stream->recv))
		timer->activity_ns = now_ns;
	if ((waits_for_room && (ready.revents & POLLOUT)) || io_is_done(&stream->send) ||
	    !list_empty(&stream->flush.link))
		timer->sent_ns = now_ns;
	/* Progress needs both: data may be a retransmission, and an ACK may answer a probe. */
	if (!getsockopt(stream->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){ sizeof(info) })) {
		uint32_t ago_ms = info.tcpi_last_data_sent > info.tcpi_last_ack_recv ?
					  info.tcpi_last_data_sent :
					  info.tcpi_last_ack_recv;

		advance_to(&timer->sent_ns, now_ns - min_time(now_ns, FIN_MS(ago_ms)));
	}
	advance_to(&timer->activity_ns, timer->sent_ns);
}

static void check_timeouts(struct stream_timer *timer)
{
	uint64_t now_ns = fin_now();

	if (first_due(timer) <= now_ns)
		note_kernel_progress(timer, now_ns);
	if (first_due(timer) <= now_ns)
		stream_fail(timer->stream, -ETIME);
	else
		alarm_set(stream_loop(timer->stream), &timer->alarm, first_due(timer));
}

static void check_linger(struct stream_timer *timer)
{
	uint64_t now_ns = fin_now();
	int unacknowledged = 0, unread = 0;
	bool is_sending;

	ioctl(timer->stream->fd, SIOCOUTQ, &unacknowledged);
	if (unacknowledged != timer->unacknowledged)
		timer->sent_ns = now_ns;
	timer->unacknowledged = unacknowledged;
	if (!ioctl(timer->stream->fd, SIOCINQ, &unread) && unread)
		timer->activity_ns = now_ns;
	is_sending = timer->activity_ns && now_ns - timer->activity_ns < LINGER_QUIET_NS &&
		     now_ns - timer->sent_ns < LINGER_MAX_NS;
	if ((!unacknowledged && !is_sending) || now_ns - timer->sent_ns > timer->write_timeout_ns)
		fin_close(timer->stream);
	else
		alarm_start(stream_loop(timer->stream), &timer->alarm, LINGER_STEP_NS);
}

static void timer_fired(struct alarm *alarm)
{
	struct stream_timer *timer = container_of(alarm, struct stream_timer, alarm);

	if (timer->state == TIMER_LINGERING)
		check_linger(timer);
	else
		check_timeouts(timer);
}

static void restart_at(struct stream_timer *timer, unsigned int which, uint64_t time_ns)
{
	uint64_t due_ns;

	if (which & TIMEOUT_IDLE)
		advance_to(&timer->activity_ns, time_ns);
	if (timer->state == TIMER_LINGERING)
		return;
	if (which & TIMEOUT_WRITE)
		advance_to(&timer->sent_ns, time_ns);
	due_ns = first_due(timer);
	if (alarm_is_set(&timer->alarm) ? due_ns < timer->alarm.due_ns : due_ns != FIN_NEVER)
		alarm_set(stream_loop(timer->stream), &timer->alarm, due_ns);
}

/* Restart the timeouts in @which, a mask of enum stream_timeout. One that is not set needs no clock. */
void timeout_restart(struct fin_stream *stream, unsigned int which)
{
	if (which != TIMEOUT_WRITE || stream->timer->write_timeout_ns != FIN_NEVER)
		restart_at(stream->timer, which, fin_now());
}

/* The same, for bytes that the last poll has moved. */
void timeout_note_progress(struct fin_stream *stream, unsigned int which)
{
	restart_at(stream->timer, which, stream_loop(stream)->counters.polled_ns);
}

void timeout_free(struct fin_stream *stream)
{
	if (!stream->timer)
		return;
	alarm_stop(stream_loop(stream), &stream->timer->alarm);
	block_put(&stream_loop(stream)->blocks, stream->timer);
	stream->timer = NULL;
}

int fin_stream_set_timeouts(struct fin_stream *stream, uint64_t idle_ns, uint64_t write_ns)
{
	struct stream_timer *timer = stream->timer;

	if (stream_is_ending(stream))
		return -FIN_ECLOSED;
	if (!timer) {
		timer = block_get(&stream_loop(stream)->blocks, sizeof(*timer));
		if (!timer)
			return -ENOMEM;
		*timer = (struct stream_timer){ .stream = stream };
		alarm_init(&timer->alarm, timer_fired);
		stream->timer = timer;
	}
	timer->idle_timeout_ns = idle_ns ?: FIN_NEVER;
	timer->write_timeout_ns = write_ns ?: FIN_NEVER;
	timeout_restart(stream, TIMEOUT_IDLE | TIMEOUT_WRITE);
	return 0;
}

/* The user has finished with the stream. Fail its queued writes if the peer stops reading. */
void timeout_limit_flush(struct fin_stream *stream)
{
	uint64_t write_ns = stream->timer ? stream->timer->write_timeout_ns : FIN_NEVER;

	fin_stream_set_timeouts(stream, FIN_NEVER, min_time(write_ns, END_STALL_NS));
}

/* Close the stream once the peer has all that was sent, or has stopped taking it. */
void timeout_linger(struct fin_stream *stream)
{
	if (!stream->timer) {
		fin_close(stream);
		return;
	}
	stream->timer->activity_ns = 0;
	stream->timer->state = TIMER_LINGERING;
	alarm_start(stream_loop(stream), &stream->timer->alarm, LINGER_STEP_NS);
}
