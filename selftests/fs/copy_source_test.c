// SPDX-License-Identifier: GPL-2.0
/* What fin_fs_copy_range() has not written is still in its source. */
#include <sys/resource.h>
#include <sys/syscall.h>

#include <kselftest_harness.h>

#include "rig.h"
#include "worker_trap.h"

#define SIZE 20000
#define ROOM 5001

static char data[SIZE], got[SIZE + 1];
static int from, to, cause;

static void set_up(void)
{
	rig_setup();
	pattern_fill(data, SIZE, 0);
}

RIG_FIXTURE_WITH(source, set_up);

static void copied(void *ctx, ssize_t result)
{
	cause = fin_fs_write_error();
	record(ctx, result);
}

static ssize_t copy(size_t len)
{
	return AWAIT(fin_fs_copy_range(loop, from, FIN_POSITION, to, FIN_POSITION, len, copied,
				       &waited));
}

/* The limit applies to the test's own output too, so it is lifted at once. */
static ssize_t copy_with_room(rlim_t room)
{
	struct rlimit before;
	ssize_t result;

	MUST(getrlimit(RLIMIT_FSIZE, &before));
	MUST(setrlimit(RLIMIT_FSIZE, &(struct rlimit){ room, before.rlim_max }));
	result = copy(SIZE);
	MUST(setrlimit(RLIMIT_FSIZE, &before));
	return result;
}

static void fill(const int ends[2])
{
	from = own(ends[0]);
	CHECK(write(ends[1], data, SIZE) == SIZE);
	close(ends[1]);
}

static void from_socket(int type)
{
	int ends[2];

	MUST(socketpair(AF_UNIX, type, 0, ends));
	fill(ends);
}

static void from_pipe(void)
{
	int ends[2];

	MUST(pipe(ends));
	fill(ends);
}

static void to_file(int flags)
{
	to = own(open("to", O_WRONLY | O_CREAT | O_TRUNC | flags, 0600));
}

static bool file_is_whole(void)
{
	return file_read("to", got, sizeof(got)) == SIZE && pattern_matches(got, SIZE, 0);
}

static bool resumes_after_a_full_disk(int flags)
{
	to_file(flags);
	return copy_with_room(0) == -EFBIG && copy_with_room(ROOM) == ROOM && cause == -EFBIG &&
	       copy(SIZE) == SIZE - ROOM && !cause && file_is_whole();
}

TEST_F(source, a_unix_socket_keeps_what_the_disk_refuses)
{
	from_socket(SOCK_STREAM);
	EXPECT_TRUE(resumes_after_a_full_disk(0));
}

TEST_F(source, a_tcp_socket_keeps_what_the_disk_refuses)
{
	int ends[2];

	peer_pair(ends, "127.0.0.1:0");
	fill(ends);
	EXPECT_TRUE(resumes_after_a_full_disk(O_APPEND));
}

TEST_F(source, a_pipe_keeps_what_an_append_refuses)
{
	from_pipe();
	EXPECT_TRUE(resumes_after_a_full_disk(O_APPEND));
}

TEST_F(source, a_file_is_left_at_what_an_append_refuses)
{
	file_write("from", data, SIZE);
	from = own(open("from", O_RDONLY));
	EXPECT_TRUE(resumes_after_a_full_disk(O_APPEND));
}

TEST_F(source, a_pipe_is_read_where_tee_is_refused)
{
	refuse_syscall(SYS_tee, EPERM);
	from_pipe();
	to_file(O_APPEND);
	EXPECT_EQ(SIZE, copy(SIZE));
	EXPECT_TRUE(file_is_whole());
}

TEST_F(source, a_peek_offset_skips_nothing)
{
	from_socket(SOCK_STREAM);
	set_option(from, SOL_SOCKET, SO_PEEK_OFF, 100);
	to_file(0);
	EXPECT_EQ(SIZE, copy(SIZE));
	EXPECT_TRUE(file_is_whole());
}

TEST_F(source, a_message_stays_until_all_of_it_is_written)
{
	from_socket(SOCK_SEQPACKET);
	to_file(0);
	EXPECT_EQ(-EMSGSIZE, copy(SIZE - 1));
	EXPECT_EQ(-EFBIG, copy_with_room(ROOM));
	EXPECT_EQ(SIZE, copy(SIZE_MAX));
	EXPECT_TRUE(file_is_whole());
}

TEST_F(source, a_message_goes_whole_into_a_pipe)
{
	int ends[2];

	from_socket(SOCK_SEQPACKET);
	MUST(pipe(ends));
	to = own(ends[1]);
	EXPECT_EQ(SIZE, copy(SIZE));
	EXPECT_EQ(waited.result, read(own(ends[0]), got, sizeof(got)));
}

static fin_op start(struct fin_loop *on, fin_result_cb cb, void *ctx)
{
	return fin_fs_copy_range(on, from, FIN_POSITION, to, FIN_POSITION, SIZE, cb, ctx);
}

static int shorten_and_cancel(int step, const struct seccomp_data *call)
{
	if (call->nr == SYS_write)
		return TRAP_SHORTEN;
	return call->nr == SYS_read || call->nr == SYS_recvfrom ? TRAP_CANCEL : TRAP_PASS;
}

TEST_F(source, a_cancel_between_two_writes_loses_nothing)
{
	ssize_t first;

	from_socket(SOCK_STREAM);
	to_file(0);
	first = run_trapped(start, shorten_and_cancel);
	EXPECT_LT(first, SIZE);
	EXPECT_EQ(SIZE - first, copy(SIZE));
	EXPECT_TRUE(file_is_whole());
}

static int sender;

/* A close with unread input leaves an error on the source, which comes before its messages. */
static int reset_during_write(int step, const struct seccomp_data *call)
{
	if (call->nr == SYS_write && sender >= 0) {
		close(sender);
		sender = -1;
	}
	return TRAP_PASS;
}

TEST_F(source, an_error_on_the_socket_does_not_repeat_a_message)
{
	int ends[2];

	MUST(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
	from = own(ends[0]);
	sender = ends[1];
	MUST(write(from, "unread", 6));
	MUST(write(sender, "one", 3));
	MUST(write(sender, "two", 3));
	to_file(0);
	EXPECT_EQ(3, run_trapped(start, reset_during_write));
	EXPECT_EQ(3, copy(SIZE));
}

TEST_HARNESS_MAIN
