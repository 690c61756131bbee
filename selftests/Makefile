# SPDX-License-Identifier: GPL-2.0
#
# Builds each collection with kselftest's lib.mk, and installs them all in its layout.
# The top-level Makefile calls this, as `make selftests`.

COLLECTIONS := ring kmod loop thread fs log monitor net udp dns process pool http node adapters \
	       examples uv cli
# PROGRAMS limits the build to some of them, as in "thread:% log:fault_test".
TARGETS := $(if $(PROGRAMS),$(foreach name,$(COLLECTIONS),$(if $(filter $(name):%,$(PROGRAMS)),$(name))),\
	   $(COLLECTIONS))

export KSELFTEST := $(KSRC)/tools/testing/selftests
export RIG := $(BUILD)/selftests/rig.a
INSTALLED := $(BUILD)/kselftest

in_collection = $(MAKE) -C $(1) OUTPUT=$(BUILD)/selftests/$(1)

.PHONY: all $(TARGETS)

all: $(TARGETS)
	@cp -r $(KSELFTEST)/kselftest $(KSELFTEST)/run_kselftest.sh $(INSTALLED)/
	+@for target in $(TARGETS); do \
		$(call in_collection,$$target) -s COLLECTION=$$target emit_tests || exit; \
	done > $(INSTALLED)/kselftest-list.txt

$(TARGETS): $(RIG)
	@mkdir -p $(BUILD)/selftests/$@
	+@$(call in_collection,$@) -s INSTALL_PATH=$(INSTALLED)/$@ install

$(RIG): $(patsubst lib/%.c,$(BUILD)/selftests/%.o,$(wildcard lib/*.c))
	@$(AR) rcs $@ $^

$(BUILD)/selftests/%.o: lib/%.c $(wildcard lib/*.h ../userlib/*/*.h ../userlib/include/*/*.h)
	@mkdir -p $(@D)
	@$(CC) $(TEST_CFLAGS) -c $< -o $@
