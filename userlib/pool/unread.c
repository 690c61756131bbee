// SPDX-License-Identifier: MIT
/* Waiting for the evidence that a lease's request crossed the peer's close: see net/unread.c. */
#include <fcntl.h>
#include <unistd.h>

#include <finloop/extend.h>

#include "net/unread.h"
#include "pool/foreign_conn.h"
#include "pool/stream_conn.h"

/* The reset is due within one round trip. On a short link, the peer's host may take longer. */
#define WAIT_ROUND_TRIPS 4
#define MIN_WAIT_NS	 FIN_MS(50)
#define MAX_WAIT_NS	 FIN_SEC(1)

/* No event tells of an acknowledgement, so the socket is looked at this often. */
#define STEPS_PER_ROUND_TRIP 4
#define MIN_STEP_NS	     FIN_MS(1)

struct check {
	struct op op;
	struct alarm step;
	struct conn *conn;
	void *lease; /* The stream or the foreign connection. It is held until the callback. */
	int fd;
	bool owns_fd;
	bool is_unread;
	uint64_t offset;
	uint64_t started_ns;
};

OP_FITS(struct check);

static void report(struct task *task)
{
	struct check *check = op_of(task);

	if (check->owns_fd)
		close(check->fd);
	fin_handle_put(check->lease);
	op_finish(&check->op, check->op.aborted ?: check->is_unread);
}

/* A check that has its verdict already is only waiting for its callback. */
static void abort_check(struct op *op)
{
	struct check *check = op_of(op);

	alarm_stop(op->loop, &check->step);
	loop_defer(op->loop, &op->io.task);
}

static const struct op_type check_type = { .name = "fin_pool_check_unread", .abort = abort_check };

static void count_once(struct conn *conn)
{
	if (conn->group && !conn->lease.is_unread)
		conn_count(conn, unread, 1);
	conn->lease.is_unread = true;
}

static uint64_t at_least(uint64_t time_ns, uint64_t least_ns)
{
	return time_ns > least_ns ? time_ns : least_ns;
}

/* The clock is read first, so that the last look at the socket comes after the whole wait. */
static void look(struct check *check)
{
	uint64_t waited_ns = fin_now() - check->started_ns, round_trip_ns = 0;
	enum unread_evidence evidence = socket_unread_evidence(check->fd, check->offset,
							       &round_trip_ns);
	uint64_t wait_ns = min_time(at_least(WAIT_ROUND_TRIPS * round_trip_ns, MIN_WAIT_NS),
				    MAX_WAIT_NS);

	if (evidence == UNREAD_PENDING && waited_ns < wait_ns) {
		alarm_start(check->op.loop, &check->step,
			    min_time(at_least(round_trip_ns / STEPS_PER_ROUND_TRIP, MIN_STEP_NS),
				     wait_ns - waited_ns));
		return;
	}
	check->is_unread = evidence == UNREAD_SHOWN;
	if (check->is_unread)
		count_once(check->conn);
	loop_defer(check->op.loop, &check->op.io.task);
}

static void take_step(struct alarm *alarm)
{
	struct check *check = container_of(alarm, struct check, step);

	if (fin_is_closing(check->lease))
		op_abort(&check->op, -ECANCELED);
	else
		look(check);
}

/* @model has the members from conn to offset. Its descriptor is taken over only on success. */
static fin_op start(struct fin_loop *loop, const struct check *model, fin_result_cb cb, void *ctx)
{
	int err;
	struct check *check = op_new(loop, &check_type, report, &err);

	if (!check)
		return err;
	check->op.cb = cb;
	check->op.ctx = ctx;
	check->conn = model->conn;
	check->lease = model->lease;
	check->fd = model->fd;
	check->owns_fd = model->owns_fd;
	check->is_unread = false;
	check->offset = model->offset;
	check->started_ns = fin_now();
	alarm_init(&check->step, take_step);
	fin_handle_hold(check->lease);
	look(check);
	return op_number(&check->op);
}

fin_op fin_pool_check_unread(struct fin_stream *stream, fin_result_cb cb, void *ctx)
{
	struct stream_conn *sc = stream_conn_of(stream);
	const struct check model = {
		.conn = &sc->conn,
		.lease = stream,
		.fd = fin_stream_fd(stream),
		.offset = stream_sent_before_use(stream),
	};

	return stream_is_being_closed(stream) ? -FIN_ECLOSED : start(sc->loop, &model, cb, ctx);
}

/* A library closes its socket once it has reported the end, so the check keeps a duplicate. */
fin_op fin_conn_check_unread(struct fin_conn *foreign, uint64_t offset, fin_result_cb cb, void *ctx)
{
	struct check model = {
		.conn = &foreign->conn,
		.lease = foreign,
		.owns_fd = true,
		.offset = offset,
	};
	fin_op op;

	if (foreign->handle.closing)
		return -FIN_ECLOSED;
	if (!foreign_has_socket(foreign))
		return -EBADF;
	model.fd = fcntl(foreign->fd, F_DUPFD_CLOEXEC, 0);
	if (model.fd < 0)
		return -errno;
	op = start(foreign->handle.loop, &model, cb, ctx);
	if (op < 0)
		close(model.fd);
	return op;
}

int64_t fin_conn_offset(const struct fin_conn *foreign)
{
	return socket_bytes_written(foreign->fd);
}
