# SPDX-License-Identifier: GPL-2.0
#
# What every collection's Makefile ends with. Each NAME_test.c beside it is a test program.

TEST_GEN_PROGS := $(patsubst %.c,%,$(wildcard *_test.c))

# The rig stands between the library and these calls: see lib/alloc.c and lib/names.c.
WRAPPED := malloc calloc reallocarray _exit getaddrinfo

ARCHIVES := $(if $(WITH_HTTP),$(BUILD)/lib/libfinloop-http.a) $(BUILD)/lib/libfinloop.a

CFLAGS := $(TEST_CFLAGS) -Wno-sign-compare -Wno-missing-prototypes -I../lib -isystem $(KSELFTEST)
LDFLAGS := $(TEST_LDFLAGS) $(WRAPPED:%=-Wl,--wrap=%) -Wl,--undefined=__wrap__exit
LDLIBS := $(RIG) $(ARCHIVES) $(RIG) $(if $(WITH_HTTP),$(HTTP_LIBS)) -luring -pthread
LOCAL_HDRS := $(wildcard *.h ../lib/*.h) $(RIG) $(ARCHIVES)

include $(KSELFTEST)/lib.mk

msg :=
