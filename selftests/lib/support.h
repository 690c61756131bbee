/* SPDX-License-Identifier: GPL-2.0 */
/* Helpers for all tests. Those that set something up end the test if they fail. */
#ifndef SELFTESTS_SUPPORT_H
#define SELFTESTS_SUPPORT_H

#include <sched.h>

#include <finloop/finloop.h>

/* The longest that a test waits for something that should happen at once. */
#define WAIT_LIMIT_NS FIN_SEC(20)

/* For set-up, and for callbacks, where the harness's assertions are out of reach. */
#define MUST(expr)  must((expr), #expr, __FILE__, __LINE__)
#define CHECK(cond) ((void)must((cond) ? 0 : -1, #cond, __FILE__, __LINE__))
int64_t must(int64_t result, const char *what, const char *file, int line);

/* alloc.c */
/* This counts the allocations of the library and the test. */
extern size_t allocations;
/* The allocation that brings the count to this number fails, on whichever thread. */
extern _Atomic size_t failing_allocation;
/* Fail one allocation in @one_in, at random. 0 fails none. */
void fail_allocations(unsigned int one_in);

/* data.c */
extern uint64_t random_state; /* Every test starts with the same seed. */
uint32_t random_below(uint32_t limit);
int rounds(int on_hardware);
void pattern_fill(void *buf, size_t len, size_t offset);
bool pattern_matches(const void *buf, size_t len, size_t offset);
void file_write(const char *path, const void *data, size_t len);
ssize_t file_read(const char *path, char *buf, size_t size);
void scratch_enter(void);
void scratch_remove(void);

/* host.c */
/* Run one iteration if the loop's descriptor becomes readable in time. Returns whether it did. */
bool run_as_host(struct fin_loop *loop, uint64_t timeout_ns);

/* process.c */
bool in_test_vm(void);
bool limits_unsent_bytes(void);
int count_entries(const char *dir);
int count_fds(void);
bool await_fd_count(int count);
int count_threads(const char *name_prefix);
size_t heap_in_use(void);
void limit_fds(int spare); /* Passing -1 lifts the limit. */
void become_nobody(void);
bool enter_namespace(int kind);
void stay_on_this_cpu(void);
void refuse_syscall(int number, int error);
void refuse_syscall_from(int number, uint32_t least_first_argument, int error);
/* A real clock for the limits of waits, since a test may have frozen that of fin_now(). */
uint64_t boot_time_ns(void);
int exit_status(pid_t pid);

/*
 * names.c: names that end in ".test" never reach the real resolver. They have the addresses last
 * given to set_test_name(), separated by spaces; with none they do not exist.
 */
void set_test_name(const char *addresses);
void stall_resolver(bool stalled);
/*
 * Stall only names that start with @prefix, or none if it is NULL. Calls for both families stall,
 * and so do those for @family alone.
 */
#define EVERY_FAMILY (-1)
void stall_lookups(const char *prefix, int family);
/* Have lookups fail with EAI_AGAIN, as when the name server is down. */
void fail_lookups(bool failing);
/* Pass these names on after all. It is only for a test in a network namespace of its own. */
void use_real_resolver(void);
/* These count the calls for both families, and those for one. */
int test_lookups(void);
int test_family_lookups(void);

/* peer.c: the far end of connections, as plain blocking sockets */
void set_option(int fd, int level, int option, int value);
int peer_listen(struct fin_addr *addr, const char *where);
/*
 * Set *addr to a loopback address that refuses until the test binds it, and again after a close. No
 * other program is given the port while the descriptor that these return is open. The TCP port can be
 * used on every loopback address, with SO_REUSEADDR.
 */
int reserve_tcp_port(struct fin_addr *addr);
int reserve_udp_port(struct fin_addr *addr);
int peer_connect(const struct fin_addr *addr);
void peer_pair(int fds[2], const char *where);
void peer_reset(int fd);
/* The descriptor that this process has for the other end of a TCP connection, or -ENOENT. */
int other_end_of(int fd);
void shrink_buffers(int sender, int receiver);
int tcp_state(int fd);
bool await_state(int fd, int state);
bool await_readable(int fd);
bool is_readable(int fd);

#endif
