// SPDX-License-Identifier: GPL-2.0
/* The append stream for logs. */
#include <sys/syscall.h>

#include <kselftest_harness.h>

#include "rig.h"

FILE_FIXTURE(log);

static struct fin_log *journal;
static char pattern[1 << 20], contents[sizeof(pattern) + 1];

static void start(size_t max_queued)
{
	pattern_fill(pattern, sizeof(pattern), 0);
	MUST(fin_log_new(loop, &journal, FIN_OPTS(fin_log_opts, .max_queued = max_queued)));
	MUST(fin_log_open(journal, "log", NULL, NULL));
}

static const char *text_of(const char *path)
{
	MUST(file_read(path, contents, sizeof(contents)));
	return contents;
}

TEST_F(log, many_records_go_in_order_in_few_writes)
{
	struct fin_loop_stats stats = { .size = sizeof(stats) };
	size_t len = 0;

	start(0);
	for (int i = 0; i < 10000; i++) {
		size_t record = i == 5000 ? 200000 : random_below(100);

		MUST(fin_log_write(journal, pattern + len, record));
		len += record;
	}
	EXPECT_EQ(0, AWAIT(fin_log_flush(journal, true, record, &waited)));
	EXPECT_EQ(len, file_read("log", contents, sizeof(contents)));
	EXPECT_TRUE(pattern_matches(contents, len, 0));
	fin_loop_get_stats(loop, &stats);
	EXPECT_LT(stats.iterations, 100);
}

TEST_F(log, its_queue_is_bounded_and_frees_up)
{
	start(1000);
	EXPECT_EQ(0, fin_log_write(journal, pattern, 999));
	EXPECT_EQ(-ENOBUFS, fin_log_write(journal, pattern, 2));
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_EQ(0, fin_log_write(journal, pattern, 1000));
}

TEST_F(log, rotation_puts_each_record_in_one_file_or_the_other)
{
	struct outcome refused = { 0 };

	file_write("log", "kept ", 5);
	start(0);
	MUST(AWAIT(fin_log_flush(journal, false, record, &waited)));
	fin_log_write(journal, "old", 3);
	MUST(rename("log", "log.1"));
	fin_log_open(journal, "log", NULL, NULL);
	fin_log_write(journal, "new", 3);
	fin_log_open(journal, "missing/log", record, &refused);
	fin_log_write(journal, " still", 6);
	EXPECT_EQ(0, fin_loop_run(loop, FIN_RUN_DEFAULT));
	EXPECT_STREQ("kept old", text_of("log.1"));
	EXPECT_STREQ("new still", text_of("log"));
	EXPECT_EQ(-ENOENT, refused.result);
}

TEST_F(log, closing_its_loop_loses_nothing)
{
	start(0);
	fin_log_write(journal, "last words", 10);
	rig_close_loop();
	EXPECT_STREQ("last words", text_of("log"));
}

TEST_F(log, records_with_no_file_to_go_to_are_reported)
{
	MUST(fin_log_new(loop, &journal, NULL));
	EXPECT_EQ(-EBADF, fin_log_write(journal, "x", 1));
	fin_log_open(journal, "missing/log", NULL, NULL);
	EXPECT_EQ(0, fin_log_write(journal, "x", 1));
	EXPECT_EQ(-EBADF, AWAIT(fin_log_flush(journal, false, record, &waited)));
}

TEST_F(log, a_flush_behind_a_stalled_reader_can_time_out)
{
	int reader;
	fin_op op;

	MUST(mkfifo("log", 0600));
	reader = MUST(open("log", O_RDONLY | O_NONBLOCK));
	start(0);
	fin_log_write(journal, pattern, sizeof(pattern));
	op = fin_log_flush(journal, false, record, &waited);
	fin_op_deadline(loop, op, FIN_MS(20));
	EXPECT_EQ(-ETIME, AWAIT(op));
	POLL_UNTIL(is_readable(reader));
	close(reader);
	EXPECT_EQ(-EPIPE, AWAIT(fin_log_flush(journal, false, record, &waited)));
}

static void say_goodbye(void *ctx)
{
	MUST(fin_log_write(journal, "goodbye", 7));
}

TEST_F(log, close_callbacks_can_log_while_the_loop_closes)
{
	struct outcome flushed = { 0 };
	struct fin_timer *timer;

	start(0);
	fin_log_flush(journal, true, record, &flushed);
	MUST(fin_timer_new(loop, &timer, NULL, NULL));
	fin_on_close(timer, say_goodbye, NULL);
	rig_close_loop();
	EXPECT_STREQ("goodbye", text_of("log"));
	EXPECT_TRUE(flushed.calls == 1 && flushed.result == 0);
}

TEST_F(log, a_flush_for_each_record_takes_little_memory)
{
	size_t heap = heap_in_use();

	start(0);
	for (int i = 0; i < 1000; i++) {
		MUST(fin_log_write(journal, "record\n", 7));
		MUST(fin_log_flush(journal, false, NULL, NULL));
	}
	EXPECT_LT(heap_in_use() - heap, 1 << 20);
}

TEST_F(log, a_durable_flush_answers_for_the_file_before_a_rotation_too)
{
	/* Only a worker makes the system call, and workers inherit the filter. */
	rig_reopen(FIN_OPTS(fin_loop_opts, .flags = FIN_LOOP_FILES_ON_WORKERS));
	refuse_syscall(SYS_fdatasync, EIO);
	start(0);
	fin_log_write(journal, "old", 3);
	fin_log_open(journal, "new", NULL, NULL);
	EXPECT_EQ(-EIO, AWAIT(fin_log_flush(journal, true, record, &waited)));
}

static void read_a_little(int fd, size_t *len)
{
	ssize_t got = read(fd, contents + *len, 1000);

	*len += got > 0 ? got : 0;
}

TEST_F(log, logs_that_share_a_slow_pipe_lose_and_tear_no_line)
{
	size_t len = 0, lines = rounds(4000);
	int reader;

	MUST(mkfifo("log", 0600));
	reader = own(open("log", O_RDONLY | O_NONBLOCK));
	for (int writer = 0; writer < 4; writer++) {
		char line[50];

		memset(line, 'a' + writer, 49);
		line[49] = '\n';
		start(0);
		for (size_t i = 0; i < lines; i++)
			MUST(fin_log_write(journal, line, 50));
	}
	POLL_UNTIL((read_a_little(reader, &len), len == 4 * lines * 50));
	for (size_t at = 0; at < len; at += 50) {
		ASSERT_TRUE(!memcmp(contents + at, contents + at + 1, 48) &&
			    contents[at + 49] == '\n');
	}
}

TEST_F(log, an_adopted_descriptor_is_appended_to_and_closed)
{
	file_write("log", "old ", 4);
	MUST(fin_log_new(loop, &journal, NULL));
	EXPECT_EQ(-EBADF, fin_log_adopt(journal, -1));
	EXPECT_EQ(-EBADF, fin_log_adopt(journal, own(open("/dev/null", O_RDONLY))));
	MUST(fin_log_adopt(journal, open("log", O_WRONLY)));
	EXPECT_EQ(-EBUSY, fin_log_adopt(journal, 1));
	MUST(fin_log_write(journal, "new", 3));
	rig_close_loop();
	EXPECT_STREQ("old new", text_of("log"));
}

TEST_HARNESS_MAIN
