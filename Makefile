# SPDX-License-Identifier: MIT
#
# `make help` lists the targets. Everything is built under $(BUILD).

BUILD	?= build
CACHE	?= build/cache
CFLAGS	?= -O2 -g
DIR	?= /usr/include
OBJCOPY	?= objcopy

MAKEFLAGS += --no-print-directory
JOBS	:= $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))
Q	:= $(if $(V),,@)
say	= $(if $(V)$(findstring s,$(firstword -$(MAKEFLAGS))),,@printf '  %-7s %s\n' $(1) $@)

WARNINGS := -Wall -Wextra -Wno-unused-parameter -Wshadow -Wstrict-prototypes -Wmissing-prototypes \
	    -Wvla $(if $(WERROR),-Werror)
SANITIZERS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
	      -fno-omit-frame-pointer)
PUBLIC	:= -std=gnu11 -D_GNU_SOURCE= -I$(CURDIR)/userlib/include
PRIVATE	:= -I$(CURDIR)/userlib -I$(CURDIR)/liburing-glue -I$(CURDIR)/kmod/uapi
COMPILE	= $(CC) $(PUBLIC) $(WARNINGS) $(SANITIZERS) $(CPPFLAGS) $(CFLAGS)

SOURCES	:= $(wildcard liburing-glue/*.c $(patsubst %,userlib/%/*.c,watch epoll loop fs net pool))
OBJECTS	:= $(SOURCES:%.c=$(BUILD)/obj/%.o)
# These need only libc, and a program can take them from the archive without the rest.
STANDALONE := $(BUILD)/obj/userlib/watch/watch.o $(BUILD)/obj/userlib/loop/error.o
LIBS	:= $(BUILD)/lib/libfinloop.a $(BUILD)/lib/libfinloop.so
EXAMPLES := $(patsubst userlib/%.c,$(BUILD)/%,$(wildcard userlib/examples/*.c))

.DELETE_ON_ERROR:
.PHONY: all help kmod demo demo-vm test test-host test-vm test-debug-kernel lint bench bench-engines benchmarks selftests clean

all: $(LIBS) $(EXAMPLES)

help:
	@echo 'make              the libraries and examples, in $(BUILD)/; installs nothing'
	@echo 'make demo         count the files under DIR=, then replay the incident'
	@echo 'make demo-vm      the same with the module, in QEMU, and a stopped process too'
	@echo 'make test         test-host and test-vm'
	@echo 'make test-host    the tests here, plain and sanitized; ONLY=COLLECTION for fewer'
	@echo 'make test-vm      the tests in QEMU, on Debian 6.1 and 6.12 or the built tree KDIR='
	@echo 'make test-debug-kernel  the module under KASAN, lockdep and kmemleak; builds a kernel'
	@echo 'make kmod         $(BUILD)/kmod/finwatch.ko, for the running kernel or KDIR='
	@echo 'make lint         clang-format, clang-tidy, shellcheck, checkpatch, sparse, -Werror'
	@echo 'make bench        file reads beside libuv, and requests near an idle timeout'
	@echo 'make bench-engines  the ring beside epoll, on files and echo'
	@echo 'make clean        remove $(BUILD)/, but for its downloads'
	@echo
	@echo 'The demo, test, lint and bench targets install what they lack, after saying so.'

$(BUILD)/obj/%.o: %.c Makefile
	$(call say,CC)
	$(Q)mkdir -p $(@D)
	$(Q)$(COMPILE) $(PRIVATE) -fPIC -fno-semantic-interposition -fno-plt -MMD -MP -c $< -o $@

# The rest is one object, so that the archive can hide the internal names.
$(BUILD)/obj/libfinloop.o: $(filter-out $(STANDALONE),$(OBJECTS))
	$(Q)$(CC) -r -nostdlib $^ -o $@
	$(Q)$(OBJCOPY) --wildcard --keep-global-symbol='fin_*' $@

$(BUILD)/lib/libfinloop.a: $(BUILD)/obj/libfinloop.o $(STANDALONE)
	$(call say,AR)
	$(Q)mkdir -p $(@D)
	$(Q)$(AR) rcs $@ $^

$(BUILD)/lib/libfinloop.so: $(BUILD)/obj/libfinloop.o $(STANDALONE)
	$(call say,LD)
	$(Q)mkdir -p $(@D)
	$(Q)$(COMPILE) -shared -Wl,-Bsymbolic-functions $(LDFLAGS) $^ -luring -pthread -o $@

$(BUILD)/examples/%: userlib/examples/%.c $(BUILD)/lib/libfinloop.a
	$(call say,CC)
	$(Q)mkdir -p $(@D)
	$(Q)$(COMPILE) $(STATIC_RUNTIME) $(LDFLAGS) $^ $(URING) -pthread -o $@

URING := -luring
$(BUILD)/examples/blocking: private URING :=

$(BUILD)/bench/%: selftests/bench/%.c $(wildcard selftests/bench/lib/*) $(BUILD)/lib/libfinloop.a
	$(call say,CC)
	$(Q)mkdir -p $(@D)
	$(Q)$(COMPILE) $(LDFLAGS) $(filter-out %.h,$^) -luring $(PEERS) -pthread -o $@

$(BUILD)/bench/files: private PEERS := -luv

-include $(OBJECTS:.o=.d)

# Kbuild writes beside its sources, so it gets a tree of links to them. Debian's headers ask for
# BTF, which needs a vmlinux that they do not ship.
kmod: KERNEL = $(or $(KDIR),/lib/modules/$(shell uname -r)/build)
kmod:
	@test -e $(KERNEL)/Makefile || { echo "No kernel tree in $(KERNEL): install" \
		"linux-headers-$$(uname -r), or name a tree in KDIR=" >&2; false; }
	$(Q)mkdir -p $(BUILD)/kmod
	$(Q)cp -rsf $(CURDIR)/Kbuild $(CURDIR)/kmod $(BUILD)/kmod/
	$(Q)$(MAKE) -C $(KERNEL) M=$(abspath $(BUILD)/kmod) \
		CONFIG_DEBUG_INFO_BTF_MODULES= modules

# kselftest's runner preloads stdbuf, and a shared sanitizer runtime insists on coming first.
STATIC_RUNTIME := $(if $(SANITIZE),-static-libasan -static-libubsan -static-libtsan)

# The tests, installed in kselftest's layout under $(BUILD)/kselftest. KSRC is a kernel source tree.
selftests: all
	$(Q)$(MAKE) -C selftests KSRC=$(abspath $(or $(KSRC),$(CACHE)/kselftest)) \
		BUILD=$(abspath $(BUILD)) CC='$(CC)' \
		TEST_CFLAGS='$(PUBLIC) $(PRIVATE) $(WARNINGS) $(SANITIZERS) $(CPPFLAGS) $(CFLAGS)' \
		TEST_LDFLAGS='$(STATIC_RUNTIME) $(LDFLAGS)'

export BUILD CACHE

demo:
	@scripts/need.sh build
	@$(MAKE) -s $(JOBS) all
	@scripts/demo.sh $(BUILD)/examples "$$DIR"
demo: export DIR := $(DIR)

demo-vm:
	+@selftests/run.sh demo

test:
	+@selftests/run.sh host vm

test-host test-vm test-debug-kernel:
	+@selftests/run.sh $(@:test-%=%)

lint:
	+@scripts/lint.sh $(PUBLIC) $(PRIVATE)

bench:
	@scripts/need.sh build bench
	@$(MAKE) -s $(JOBS) benchmarks
	@$(BUILD)/bench/files $(BUILD)/bench
	@echo
	@$(BUILD)/bench/idle_timeout

bench-engines:
	@scripts/need.sh build
	@$(MAKE) -s $(JOBS) $(BUILD)/bench/engines
	@$(BUILD)/bench/engines $(BUILD)/bench

benchmarks: $(patsubst selftests/%.c,$(BUILD)/%,$(wildcard selftests/bench/*.c))

clean:
	rm -rf $(filter-out $(CACHE),$(wildcard $(BUILD)/*))
