# SPDX-License-Identifier: GPL-2.0

include ../lib/collection.mk

# This test makes an internal call, which the archive hides, so it links the library's objects.
CORE_DIRS := liburing-glue $(addprefix userlib/,util io epoll loop fs net dns)
$(OUTPUT)/name_test: $(patsubst ../../%.c,$(BUILD)/obj/%.o,$(wildcard $(CORE_DIRS:%=../../%/*.c)))
