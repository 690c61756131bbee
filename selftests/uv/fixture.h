/* SPDX-License-Identifier: GPL-2.0 */
/* The harness's fixture for preload.h. */
#ifndef SELFTESTS_UV_FIXTURE_H
#define SELFTESTS_UV_FIXTURE_H

#include <kselftest_harness.h>

#include "preload.h"

FIXTURE(preload){};

FIXTURE_SETUP(preload)
{
	preload_set_up();
}

FIXTURE_TEARDOWN(preload)
{
	preload_tear_down();
}

#endif
