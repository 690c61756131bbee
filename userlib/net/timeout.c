// SPDX-License-Identifier: MIT
/*
 * A stream's clock: its timeouts, and the wait at its end. Moving bytes only notes the time; the
 * one alarm rings at the earliest that anything could be due, and looks.
 */
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "net/stream.h"

#define LINGER_STEP_NS	FIN_MS(100)
#define LINGER_STALL_NS FIN_SEC(30)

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
	return idle_ns < write_ns ? idle_ns : write_ns;
}

static void check_timeouts(struct alarm *alarm)
{
	struct stream_clock *clock = container_of(alarm, struct stream_clock, alarm);
	uint64_t due_ns = first_due(clock);

	if (due_ns <= fin_now())
		stream_fail(clock->stream, -ETIME);
	else
		wheel_set(&stream_loop(clock->stream)->wheel, alarm, due_ns);
}

/* Restart the timeouts in @which, a mask of enum clock_hand. */
void clock_restart(struct stream_clock *clock, unsigned int which)
{
	uint64_t now_ns = fin_now(), due_ns;

	if (clock->alarm.ring != check_timeouts)
		return;
	if (which & CLOCK_IDLE)
		clock->moved_ns = now_ns;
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

static struct stream_clock *new_clock(struct fin_stream *stream, void (*ring)(struct alarm *alarm))
{
	struct stream_clock *clock = block_get(&stream_loop(stream)->blocks, sizeof(*clock));

	if (!clock)
		return NULL;
	clock_free(stream);
	*clock = (struct stream_clock){ .stream = stream };
	alarm_init(&clock->alarm, ring);
	stream->clock = clock;
	return clock;
}

int fin_stream_set_timeouts(struct fin_stream *stream, uint64_t idle_ns, uint64_t write_ns)
{
	struct stream_clock *clock;

	if (stream_is_ending(stream))
		return -FIN_ECLOSED;
	clock = new_clock(stream, check_timeouts);
	if (!clock)
		return -ENOMEM;
	clock->idle_timeout_ns = idle_ns ?: FIN_NEVER;
	clock->write_timeout_ns = write_ns ?: FIN_NEVER;
	clock_restart(clock, CLOCK_IDLE | CLOCK_WRITE);
	return 0;
}

static void check_linger(struct alarm *alarm)
{
	struct stream_clock *clock = container_of(alarm, struct stream_clock, alarm);
	uint64_t now_ns = fin_now();
	int unacknowledged = 0;

	ioctl(clock->stream->fd, SIOCOUTQ, &unacknowledged);
	if (unacknowledged != clock->unacknowledged)
		clock->sent_ns = now_ns;
	clock->unacknowledged = unacknowledged;
	if (!unacknowledged || now_ns - clock->sent_ns > LINGER_STALL_NS)
		fin_close(clock->stream);
	else
		alarm_start(stream_loop(clock->stream), alarm, LINGER_STEP_NS);
}

/* Close the stream once the peer has all that was sent, or has stopped taking it. */
void clock_linger(struct fin_stream *stream)
{
	if (new_clock(stream, check_linger))
		alarm_start(stream_loop(stream), &stream->clock->alarm, LINGER_STEP_NS);
	else
		fin_close(stream);
}
