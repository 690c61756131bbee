/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the benchmark's programs share. Each run of one is a round, and prints its figures as a line
 * of JSON. The driver runs them alternately.
 */
#ifndef BENCH_BENCH_H
#define BENCH_BENCH_H

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <finloop/finloop.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* common.c */
int64_t must(int64_t result);
int must_sys(int result);
void *must_have(void *memory);
void need_arguments(int argc, int count, const char *usage);
long number(const char *text);
uint64_t round_ns(void);
void become_user(void);
struct fin_loop *new_loop(void);
int listen_and_announce(void);
int connect_to(uint16_t port);

/* meter.c */
void meter_begin(pid_t pid); /* or 0 for this process */
/* Leave out what this process, with its one thread, does between the two calls. */
void meter_pause(void);
void meter_resume(void);
void meter_latency(uint64_t duration_ns);
void meter_end(uint64_t operations);
uint64_t meter_percentile_ns(int percent);
long resident_kib(pid_t pid);

#endif
