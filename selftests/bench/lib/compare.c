// SPDX-License-Identifier: GPL-2.0
/* Absolute rates drift, so contenders take turns, and each figure is a median of the rounds. */
#include <stdio.h>
#include <stdlib.h>

#include "bench.h"

#define ROUNDS	       9
#define MAX_CONTENDERS 3

int64_t must(int64_t result)
{
	if (result < 0) {
		fprintf(stderr, "bench: %s\n", fin_strerror(result));
		exit(1);
	}
	return result;
}

/* By name, so that a refused ring ends the run, and is never measured as epoll. */
struct fin_loop *new_loop(enum fin_engine engine)
{
	struct fin_loop *loop;

	must(fin_loop_new(&loop, FIN_OPTS(fin_loop_opts, .engine = engine)));
	return loop;
}

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

/* Sorts them. */
static double median(double values[ROUNDS])
{
	qsort(values, ROUNDS, sizeof(*values), compare);
	return values[ROUNDS / 2];
}

void print_heading(void)
{
	printf("Medians of %d interleaved rounds\n\n%-18s %5s  %-16s %8s %8s  %s\n", ROUNDS, "case",
	       "depth", "contender", "1000/s", "CPU us", "the first's rate over it (range)");
}

void run_case(const char *name, int depth, const struct contender *contenders, int count)
{
	double rates[MAX_CONTENDERS][ROUNDS], cpu_us[MAX_CONTENDERS][ROUNDS],
		ratios[MAX_CONTENDERS][ROUNDS];

	for (int n = 0; n < ROUNDS; n++) {
		for (int i = 0; i < count; i++) {
			struct round round = contenders[i].run(&contenders[i], depth);

			rates[i][n] = (double)round.done * 1e6 / (double)round.elapsed_ns;
			cpu_us[i][n] = (double)round.cpu_ns / 1e3 / (double)round.done;
			ratios[i][n] = rates[0][n] / rates[i][n];
		}
	}
	for (int i = 0; i < count; i++) {
		double ratio = median(ratios[i]);

		printf("%-18s %5d  %-16s %8.0f %8.2f", name, depth, contenders[i].name,
		       median(rates[i]), median(cpu_us[i]));
		if (i)
			printf("  %.2f (%.2f to %.2f)", ratio, ratios[i][0], ratios[i][ROUNDS - 1]);
		printf("\n");
	}
	fflush(stdout);
}
