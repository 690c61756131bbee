// SPDX-License-Identifier: GPL-2.0
/* Run the programs of generate.js, one on each line of input, and print what it prints. */
#include <stdio.h>
#include <string.h>

#include "support.h"

static struct fin_loop *loop;
static char program[4096];

static void start(char *node);

static void run(void *node)
{
	int depth = 0;

	printf("%c%d", node == program ? '\t' : ' ', (int)((char *)node - program));
	for (char *at = (char *)node + 2; depth >= 0; at++) {
		if (*at == '(')
			depth++;
		else if (*at == ')')
			depth--;
		else if (!depth)
			start(at);
	}
}

static void run_immediate(void *node, ssize_t result)
{
	run(node);
}

static void start(char *node)
{
	struct fin_timer *timer;

	if (*node == 'T') {
		MUST(fin_next_tick(loop, run, node));
	} else if (*node == 'M') {
		MUST(fin_microtask(loop, run, node));
	} else if (*node == 'I') {
		MUST(fin_immediate(loop, run_immediate, node));
	} else if (*node == 'R') {
		MUST(fin_timer_new(loop, &timer, run, node));
		fin_timer_start(timer, 0, 0);
	} else {
		MUST(fin_timer_new(loop, &timer, NULL, NULL));
		fin_on_close(timer, run, node);
		fin_close(timer);
	}
}

int main(void)
{
	MUST(fin_loop_new(&loop, NULL));
	while (fgets(program, sizeof(program), stdin)) {
		program[strcspn(program, "\n")] = '\0';
		printf("%s", program);
		start(program);
		MUST(fin_loop_run(loop, FIN_RUN_DEFAULT));
		printf("\n");
	}
	return fin_loop_close(loop);
}
