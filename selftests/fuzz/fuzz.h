/* SPDX-License-Identifier: GPL-2.0 */
#ifndef SELFTESTS_FUZZ_H
#define SELFTESTS_FUZZ_H

#include <assert.h>
#include <stdlib.h>

#include "cli/quantity.h"
#include "cli/serve/rules.h"
#include "http/message.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The copy is on the heap and has no spare room, so that ASan sees any read beyond it. */
static inline char *as_text(const uint8_t *data, size_t size)
{
	return strndup((const char *)data, size);
}

#endif
