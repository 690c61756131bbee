# SPDX-License-Identifier: GPL-2.0

# A program without a sanitizer's runtime, such as Node, cannot load a sanitized library.
TEST_PROGS := command_test.sh $(if $(SANITIZE),,module_test.sh $(wildcard node_*_test.sh))
PLAIN := stand_in.so puppet shared_libuv static_libuv loader module.so old.so new.so \
	 bundled.so
TEST_GEN_FILES := $(PLAIN)
TEST_FILES := ../lib/tap.sh node.sh scenarios.js $(BUILD)/bin/finloop $(BUILD)/lib/libfinloop-uv.so

include ../lib/collection.mk

LIBRARIES += -luv -ldl
# See lib/cached_lookup.h.
$(TEST_GEN_PROGS): LINK_FLAGS += -Wl,--wrap=syscall
$(TEST_GEN_PROGS): $(OUTPUT)/preload.o $(patsubst ../../%.c,$(BUILD)/obj/%.o,$(wildcard ../../userlib/uv/*.c))

# What the scripts run under the command. These are never sanitized.
$(OUTPUT)/stand_in.so: private HOW := -shared -xc /dev/null
$(OUTPUT)/puppet: puppet.c ../../userlib/uv/counters.h
$(OUTPUT)/shared_libuv $(OUTPUT)/static_libuv: uses_libuv.c
$(OUTPUT)/shared_libuv: private HOW := -luv
# The archive is libuv_a.a in Debian 12, and libuv.a in Debian 13.
$(OUTPUT)/static_libuv: private HOW := $(wildcard $(basename $(shell $(CC) -print-file-name=libuv.so))*.a) -ldl -pthread
$(OUTPUT)/loader: loader.c
$(OUTPUT)/loader: private HOW := -ldl
$(addprefix $(OUTPUT)/,module.so old.so new.so): module.c
$(OUTPUT)/module.so: private HOW := -shared -fPIC -luv
$(OUTPUT)/old.so: private HOW := -shared -fPIC -luv -DVERSION=0x012b00
$(OUTPUT)/new.so: private HOW := -shared -fPIC -luv -DVERSION=0x016300
$(OUTPUT)/bundled.so: bundled.c
$(OUTPUT)/bundled.so: private HOW := -shared -fPIC
$(addprefix $(OUTPUT)/,$(PLAIN)):
	$(Q)$(CC) $(filter-out -fsanitize=%,$(TEST_CFLAGS)) $(filter %.c,$^) -Wl,--as-needed $(HOW) -o $@
