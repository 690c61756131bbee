/* SPDX-License-Identifier: GPL-2.0 */
/* For tests that need a loop. Each test is a process of its own, so the loop can be a global. */
#ifndef SELFTESTS_RIG_H
#define SELFTESTS_RIG_H

#include "support.h"

extern struct fin_loop *loop;

/* The test runs in an empty directory. Closing the loop must close every descriptor opened since. */
void rig_setup(void);
void rig_teardown(void);
void rig_reopen(const struct fin_loop_opts *opts);
void rig_close_loop(void);
/* Have the teardown close a descriptor. */
int own(int fd);

/* A fixture that calls @set_up before each test. That function must call rig_setup(). */
#define RIG_FIXTURE_WITH(name, set_up) \
	FIXTURE(name){};               \
	FIXTURE_SETUP(name)            \
	{                              \
		set_up();              \
	}                              \
	FIXTURE_TEARDOWN(name)         \
	{                              \
		rig_teardown();        \
	}                              \
	struct swallow_semicolon

#define RIG_FIXTURE(name) RIG_FIXTURE_WITH(name, rig_setup)

/* Loopback has a queue for each CPU, so it may reorder the datagrams of a sender that migrates. */
static inline void rig_setup_for_udp(void)
{
	stay_on_this_cpu();
	rig_setup();
}

/* Each test runs twice: through the engine, and with its file opcodes masked. */
#define FILE_FIXTURE(name)                                               \
	FIXTURE(name){};                                                 \
	FIXTURE_VARIANT(name)                                            \
	{                                                                \
		uint32_t flags;                                          \
	};                                                               \
	FIXTURE_VARIANT_ADD(name, engine){ 0 };                          \
	FIXTURE_VARIANT_ADD(name, workers){ FIN_LOOP_FILES_ON_WORKERS }; \
	FIXTURE_SETUP(name)                                              \
	{                                                                \
		rig_loop_flags = variant->flags;                         \
		rig_setup();                                             \
	}                                                                \
	FIXTURE_TEARDOWN(name)                                           \
	{                                                                \
		rig_teardown();                                          \
	}                                                                \
	struct swallow_semicolon

extern uint32_t rig_loop_flags;
/* If it is true, as with FINLOOP_TEST_EMBEDDED set, the waits below sleep on fin_loop_fd(). */
extern bool rig_is_embedded;

/* What callbacks have reported. */
struct outcome {
	int calls;
	ssize_t result;
	struct fin_stream *stream;
};

void count_call(void *outcome);
void record(void *outcome, ssize_t result);
void record_stream(void *outcome, struct fin_stream *stream, int error);

/* What a read callback has seen. With .pattern set it checks the bytes instead of keeping them. */
struct sink {
	bool pattern;
	char text[256];
	size_t len;
	int ends;
	ssize_t end;
};

void collect(void *sink, const void *data, ssize_t len);

void rig_wait_begin(void);
bool rig_wait_on(bool done, bool polling, const char *what, const char *file, int line);

#define RIG_WAIT(cond, polling) \
	for (rig_wait_begin(); rig_wait_on((cond), polling, #cond, __FILE__, __LINE__);)

/* Run the loop until a callback makes @cond true. The loop sleeps, so a lost wake-up fails. */
#define RUN_UNTIL(cond)                         \
	do {                                    \
		RIG_WAIT(cond, false) continue; \
	} while (0)

/* The same for a condition that the loop does not hear of, such as what a peer has received. */
#define POLL_UNTIL(cond)                       \
	do {                                   \
		RIG_WAIT(cond, true) continue; \
	} while (0)

/* Start an operation with `record, &waited` as its callback, and run until it has its result. */
#define AWAIT(op) await_result((op))
extern struct outcome waited;
ssize_t await_result(fin_op op);

/* Run the loop for a fixed time, to show that something does not happen. */
void run_for(uint64_t duration_ns);
void run_iterations(int count);
/* Run for a while, and count the iterations. A loop that sleeps has only a few. */
uint64_t iterations_during(uint64_t duration_ns);

/* A stream, and in *peer its other end, which the caller closes. */
struct fin_stream *stream_pair(int *peer, const char *where);
/* Receive the pattern from *offset on, without blocking. Returns false at the end of the stream. */
bool peer_drain(int fd, size_t *offset);
/* Run the loop until the peer has received as many bytes as @text has, and compare them. */
bool peer_receives(int fd, const char *text);

#endif
