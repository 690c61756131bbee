# SPDX-License-Identifier: GPL-2.0

# Node cannot load a sanitized library, since it has no sanitizer's runtime.
TEST_PROGS := command_test.sh $(if $(SANITIZE),,node_test.sh)
PLAIN := stand_in.so puppet shared_libuv static_libuv
TEST_GEN_FILES := $(PLAIN)
TEST_FILES := ../lib/tap.sh scenarios.js $(BUILD)/bin/finloop $(BUILD)/lib/libfinloop-uv.so

include ../lib/collection.mk

LIBRARIES += -luv

# What command_test.sh runs under the command. These are never sanitized.
$(OUTPUT)/stand_in.so: private HOW := -shared -xc /dev/null
$(OUTPUT)/puppet: puppet.c ../../userlib/uv/counters.h
$(OUTPUT)/shared_libuv $(OUTPUT)/static_libuv: uses_libuv.c
$(OUTPUT)/shared_libuv: private HOW := -luv
$(OUTPUT)/static_libuv: private HOW := -luv_a -ldl -pthread
$(addprefix $(OUTPUT)/,$(PLAIN)):
	$(Q)$(CC) $(filter-out -fsanitize=%,$(TEST_CFLAGS)) $(filter %.c,$^) -Wl,--as-needed $(HOW) -o $@
