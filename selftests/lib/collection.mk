# SPDX-License-Identifier: GPL-2.0
#
# What every collection's Makefile ends with. Each NAME_test.c beside it is a test program.

# Those that PROGRAMS names, or all.
PREFIXED := $(patsubst %.c,$(notdir $(CURDIR)):%,$(wildcard *_test.c))
TEST_GEN_PROGS := $(patsubst $(notdir $(CURDIR)):%,%,$(filter $(or $(PROGRAMS),%),$(PREFIXED)))
TEST_PROGS := $(patsubst $(notdir $(CURDIR)):%,%,$(filter $(or $(PROGRAMS),%),\
	      $(addprefix $(notdir $(CURDIR)):,$(TEST_PROGS))))

# The rig stands between the library and these calls: see lib/alloc.c and lib/names.c.
WRAPPED := malloc calloc reallocarray _exit getaddrinfo

ARCHIVES := $(if $(WITH_HTTP),$(BUILD)/lib/libfinloop-http.a) $(BUILD)/lib/libfinloop.a

# Not named CFLAGS and LDFLAGS, which make's command line would replace. The sanitizers are there to
# check the library, and optimizing the tests' own code under them takes most of a build's time.
COMPILE_FLAGS := $(TEST_CFLAGS) $(if $(SANITIZE),-O0) -Wno-sign-compare -Wno-missing-prototypes \
		 -I../lib -isystem $(KSELFTEST) $(USERCFLAGS)
LINK_FLAGS := $(TEST_LDFLAGS) $(WRAPPED:%=-Wl,--wrap=%) -Wl,--undefined=__wrap__exit $(USERLDFLAGS)
LIBRARIES := $(RIG) $(ARCHIVES) $(RIG) $(if $(WITH_HTTP),$(HTTP_LIBS)) -luring -pthread

# lib.mk compiles and links in one step. With two, a change to the library only links again.
OVERRIDE_TARGETS := 1
include $(KSELFTEST)/lib.mk

.PRECIOUS: $(OUTPUT)/%.o
$(OUTPUT)/%.o: %.c ../lib/collection.mk $(KSELFTEST)/kselftest_harness.h
	$(Q)$(CC) $(COMPILE_FLAGS) -MMD -MP -c $< -o $@

$(OUTPUT)/%: $(OUTPUT)/%.o $(RIG) $(ARCHIVES)
	$(Q)$(CC) $(COMPILE_FLAGS) $(LINK_FLAGS) $(filter %.o,$^) $(LIBRARIES) -o $@

-include $(wildcard $(OUTPUT)/*.d)
