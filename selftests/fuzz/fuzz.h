/* SPDX-License-Identifier: GPL-2.0 */
#ifndef SELFTESTS_FUZZ_H
#define SELFTESTS_FUZZ_H

#include <assert.h>
#include <stdlib.h>

#include "cli/quantity.h"
#include "http/handlers/files.h"
#include "http/handlers/proxy.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* The copy is on the heap and has no spare room, so that ASan sees any read beyond it. */
static inline char *as_text(const uint8_t *data, size_t size)
{
	return strndup((const char *)data, size);
}

static inline struct fin_loop *the_loop(void)
{
	static struct fin_loop *loop;

	if (!loop && fin_loop_new(&loop, NULL))
		abort();
	return loop;
}

/* Returns false if the list is not valid. It must be short enough to need no block. */
static inline bool make_request(struct message *request, struct field_array *array,
				const struct fin_http_header *headers)
{
	int err = fields_import(NULL, array, headers);

	*request = (struct message){ .method = METHOD_GET, .headers.fields = array->fields };
	return !err;
}

#endif
