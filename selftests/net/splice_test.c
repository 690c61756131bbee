// SPDX-License-Identifier: GPL-2.0
/* Input that is taken in pipes, and written from them. */
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <finloop/extend.h>

#include <kselftest_harness.h>

#include "rig.h"

#define SIZE 1500001

/* The test writes to feed and reads from drain. */
struct relay {
	struct fin_stream *from, *to;
	int feed, drain;
	uint64_t left; /* What is expected. */
	size_t fed, drained, piped, copied;
	int end, error;
	bool has_ended;
};

static char pattern[SIZE];
static struct relay relays[4];
static struct relay *const first = relays;
static const char *where;

FIXTURE(splice){};

FIXTURE_VARIANT(splice)
{
	const char *where;
};

FIXTURE_VARIANT_ADD(splice, tcp){ "127.0.0.1:0" };
FIXTURE_VARIANT_ADD(splice, local){ NULL };

static void written(void *ctx, ssize_t result)
{
	struct relay *relay = ctx;

	if (result < 0)
		relay->error = (int)result;
	else
		fin_stream_resume(relay->from);
}

static void got_pipe(void *ctx, struct fin_pipe *pipe, size_t len);

static void wait_for_write(struct relay *relay, size_t len)
{
	relay->left -= len < relay->left ? len : relay->left;
	fin_stream_pause(relay->from);
	fin_stream_expect(relay->from, relay->left, got_pipe);
}

static void got_pipe(void *ctx, struct fin_pipe *pipe, size_t len)
{
	struct relay *relay = ctx;

	CHECK(len && len <= relay->left);
	MUST(fin_stream_write_pipe(relay->to, pipe, written, relay));
	CHECK(fin_stream_write_pipe(relay->to, pipe, NULL, NULL) == -EINVAL);
	relay->piped += len;
	wait_for_write(relay, len);
}

static void got_bytes(void *ctx, const void *data, ssize_t len)
{
	struct relay *relay = ctx;

	if (len <= 0) {
		relay->has_ended = true;
		relay->end = (int)len;
		return;
	}
	MUST(fin_stream_write_copy(relay->to, data, len, written, relay));
	relay->copied += len;
	wait_for_write(relay, len);
}

static struct fin_stream *open_pair(int *peer)
{
	struct fin_stream *stream;
	int fds[2];

	if (where)
		peer_pair(fds, where);
	else
		MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	MUST(fin_stream_adopt(loop, &stream, fds[0]));
	*peer = fds[1];
	return stream;
}

static void open_relay(struct relay *relay)
{
	relay->from = open_pair(&relay->feed);
	relay->to = open_pair(&relay->drain);
	relay->left = SIZE;
	shrink_buffers(fin_stream_fd(relay->to), relay->drain);
	set_option(fin_stream_fd(relay->to), SOL_SOCKET, SO_SNDBUF, 16 << 10);
	MUST(fin_stream_read(relay->from, got_bytes, relay));
}

FIXTURE_SETUP(splice)
{
	rig_setup();
	pattern_fill(pattern, SIZE, 0);
	where = variant->where;
	open_relay(first);
}

FIXTURE_TEARDOWN(splice)
{
	for (struct relay *relay = relays; relay < relays + 4 && relay->from; relay++) {
		close(relay->feed);
		close(relay->drain);
	}
	rig_teardown();
}

static void feed(struct relay *relay)
{
	ssize_t len = send(relay->feed, pattern + relay->fed, SIZE - relay->fed,
			   MSG_DONTWAIT | MSG_NOSIGNAL);

	relay->fed += len > 0 ? len : 0;
}

static bool has_carried_all(struct relay *relay)
{
	feed(relay);
	CHECK(peer_drain(relay->drain, &relay->drained));
	return relay->drained == SIZE;
}

/* Run a relay until it has a pipe that is too large for one send. */
static void stall_with_pipe(struct relay *relay)
{
	POLL_UNTIL(!has_carried_all(relay) && relay->piped &&
		   fin_stream_queued(relay->to) > 96 << 10);
}

TEST_F(splice, most_of_bulk_input_stays_in_the_kernel_and_all_arrives)
{
	POLL_UNTIL(has_carried_all(first));
	EXPECT_GT(first->piped, first->copied);
}

TEST_F(splice, what_follows_the_expected_bytes_goes_to_the_read_callback)
{
	first->left = SIZE / 2;
	POLL_UNTIL(has_carried_all(first));
	EXPECT_TRUE(first->piped && first->piped < SIZE / 2);
	shutdown(first->feed, SHUT_WR);
	RUN_UNTIL(first->has_ended);
	EXPECT_EQ(0, first->end);
}

static size_t piped_despite(int error)
{
	refuse_syscall(SYS_splice, error);
	POLL_UNTIL(has_carried_all(first));
	return first->piped;
}

TEST_F(splice, it_is_copied_if_splice_is_refused)
{
	EXPECT_EQ(0, piped_despite(EPERM));
}

TEST_F(splice, it_is_copied_if_splice_is_denied)
{
	EXPECT_EQ(0, piped_despite(EACCES));
}

TEST_F(splice, it_is_copied_if_splice_is_short_of_memory)
{
	EXPECT_EQ(0, piped_despite(ENOMEM));
}

TEST_F(splice, sockets_that_were_made_blocking_do_not_block_the_loop)
{
	MUST(fcntl(fin_stream_fd(first->to), F_SETFL, 0));
	stall_with_pipe(first);
	MUST(fcntl(fin_stream_fd(first->from), F_SETFL, 0));
	POLL_UNTIL(has_carried_all(first));
}

TEST_F(splice, a_pipe_can_be_written_to_a_stream_that_is_no_socket)
{
	static char back[SIZE + 1];

	MUST(fin_stream_adopt(loop, &first->to, MUST(open("file", O_WRONLY | O_CREAT, 0600))));
	POLL_UNTIL((feed(first), !first->left && !fin_stream_queued(first->to)));
	EXPECT_NE(0, first->piped);
	EXPECT_TRUE(file_read("file", back, sizeof(back)) == SIZE &&
		    pattern_matches(back, SIZE, 0));
}

TEST_F(splice, a_reader_that_leaves_fails_the_write_and_its_bytes_reach_nobody_else)
{
	stall_with_pipe(first);
	MUST(shutdown(first->drain, SHUT_RDWR));
	peer_reset(first->drain);
	first->drain = -1;
	RUN_UNTIL(first->error);
	open_relay(&relays[1]);
	POLL_UNTIL(has_carried_all(&relays[1]));
	EXPECT_NE(0, relays[1].piped);
}

static bool have_all_carried_all(int most_fds)
{
	int done = 0;

	for (int i = 0; i < 4; i++)
		done += has_carried_all(&relays[i]);
	CHECK(count_fds() <= most_fds);
	return done == 4;
}

TEST_F(splice, pipes_take_only_their_share_of_descriptors_and_the_rest_is_copied)
{
	struct rlimit limit;
	int before;

	MUST(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = 127;
	MUST(setrlimit(RLIMIT_NOFILE, &limit));
	for (int i = 1; i < 4; i++)
		open_relay(&relays[i]);
	before = count_fds();
	POLL_UNTIL(have_all_carried_all(before + 2));
	EXPECT_NE(0, relays[0].piped + relays[1].piped + relays[2].piped + relays[3].piped);
}

TEST_F(splice, spare_pipes_are_closed)
{
	int before = count_fds();

	POLL_UNTIL(has_carried_all(first));
	EXPECT_NE(0, first->piped);
	POLL_UNTIL(count_fds() == before);
}

TEST_HARNESS_MAIN
