/* SPDX-License-Identifier: GPL-2.0 */
/*
 * For programs with tests that need the module. Those belong to a fixture or a variant named
 * "finwatch", and are left out where the device cannot be used. FINLOOP_TEST_ONLY_MODULE leaves out
 * all the others.
 */
#ifndef SELFTESTS_MODULE_H
#define SELFTESTS_MODULE_H

#include <kselftest_harness.h>

#include "finwatch.h"
#include "support.h"

/* The harness obeys the first filter that matches, so these two precede the user's. */
static inline int run_filtered(int argc, char **argv, char *fixture_option, char *variant_option)
{
	char *args[64] = { argv[0], fixture_option, "finwatch", variant_option, "finwatch" };
	const int added = 4;

	CHECK(argc + added < ARRAY_SIZE(args));
	memcpy(&args[1 + added], &argv[1], (argc - 1) * sizeof(*argv));
	return test_harness_run(argc + added, args);
}

static inline int run_tests_that_can_run(int argc, char **argv)
{
	if (!access(FINWATCH_DEVICE, R_OK | W_OK)) {
		if (getenv("FINLOOP_TEST_ONLY_MODULE"))
			return run_filtered(argc, argv, "-f", "-v");
		return test_harness_run(argc, argv);
	}

	/* report.awk looks for this line, and in the VM takes it for a failure. */
	ksft_print_msg("The module's tests are left out: " FINWATCH_DEVICE ": %s\n",
		       strerror(errno));
#ifdef EVERY_TEST_NEEDS_MODULE
	ksft_exit_skip("every test needs the module\n");
#endif
	return run_filtered(argc, argv, "-F", "-V");
}

#undef TEST_HARNESS_MAIN
#define TEST_HARNESS_MAIN                                  \
	int main(int argc, char **argv)                    \
	{                                                  \
		return run_tests_that_can_run(argc, argv); \
	}

#endif
