// SPDX-License-Identifier: MIT
/* Joining a source to a sink, with backpressure. */
#include "http/relay.h"

void relay_start(struct relay *relay, struct source *source, struct sink *sink,
		 void (*done)(struct relay *relay, int error))
{
	*relay = (struct relay){ .source = source, .sink = sink, .done = done };
	source->relay = relay;
	sink->relay = relay;
	source->ops->resume(source);
}

/* Part the two, and leave the source paused. Each can join another relay. */
void relay_stop(struct relay *relay)
{
	struct source *source = relay->source;

	if (!source)
		return;
	relay->sink->relay = NULL;
	relay->sink = NULL;
	relay->source = NULL;
	source->relay = NULL;
	source->ops->pause(source);
}

static void finish(struct relay *relay, int error)
{
	relay_stop(relay);
	relay->done(relay, error);
}

/* A source or a sink calls this with its own relay, which may be NULL. */
void relay_fail(struct relay *relay, int error)
{
	if (relay)
		finish(relay, error);
}

/* Act on the @result of one of the sink's operations. */
void relay_settle(struct relay *relay, int result)
{
	if (result < 0)
		finish(relay, result);
	else if (result)
		relay->source->ops->pause(relay->source);
}

/* A sink that calls the user may find the relay stopped afterwards. */
void relay_push(struct source *source, const void *data, size_t len)
{
	struct sink *sink = source->relay->sink;
	int result = sink->ops->write(sink, data, len);

	if (result && source->relay)
		relay_settle(source->relay, result);
}

bool relay_takes_pipes(const struct source *source)
{
	struct sink *sink = source->relay ? source->relay->sink : NULL;

	return sink && sink->ops->takes_pipes && sink->ops->takes_pipes(sink);
}

/* The source has offered to take pipes. If its relay has stopped since, the bytes are dropped. */
void relay_push_pipe(struct source *source, struct fin_pipe *pipe, size_t len)
{
	struct relay *relay = source->relay;

	if (relay)
		relay_settle(relay, relay->sink->ops->write_pipe(relay->sink, pipe, len));
}

void relay_end(struct source *source, struct fields *trailers)
{
	struct relay *relay = source->relay;
	struct sink *sink = relay->sink;
	int result = 0;

	if (relay->filter)
		relay->filter(trailers);
	if (sink->ops->end)
		result = sink->ops->end(sink, trailers);
	finish(relay, result < 0 ? result : 0);
}

void relay_drained(struct sink *sink)
{
	if (sink->relay)
		sink->relay->source->ops->resume(sink->relay->source);
}
