# SPDX-License-Identifier: GPL-2.0
#
# The part of the top-level Makefile that tests, checks and measures.

.PHONY: selftests install-selftests demo-vm check test test-host test-vm test-debug-kernel test-packages \
	test-libuv coverage lint baselines fuzz soak bench bench-engines benchmarks

# LIBUV=PREFIX names another libuv than the system's. Without any, its programs are left out.
UV_CFLAGS := $(if $(LIBUV),-isystem $(LIBUV)/include)
UV_LIBS	:= $(if $(LIBUV),$(LIBUV)/lib/libuv.so -Xlinker -rpath=$(abspath $(LIBUV))/lib,-luv)
BENCHMARKS := $(patsubst selftests/%.c,$(BUILD)/%,$(wildcard selftests/bench/*.c))
UV_BENCHMARKS := $(filter %_libuv,$(BENCHMARKS))

$(BENCHMARKS): $(BUILD)/bench/%: selftests/bench/%.c $(wildcard selftests/bench/lib/*) $(BUILD)/lib/libfinloop.a
	$(call say,CC)
	$(Q)mkdir -p $(@D)
	$(Q)$(COMPILE) $(UV_CFLAGS) $(LDFLAGS) $< $(addprefix selftests/bench/lib/,common.c meter.c \
		$(if $(filter files_%,$*),chains.c)) $(BUILD)/lib/libfinloop.a -luring \
		$(if $(filter %_libuv,$*),$(UV_LIBS)) -pthread -o $@

# Always made anew, since LIBUV may have changed.
.PHONY: $(UV_BENCHMARKS)

# A fuzzer has the code that it explores compiled in, with clang's coverage and sanitizers.
FUZZED	:= $(wildcard userlib/http/*.c userlib/http/h[12]/*.c) userlib/cli/quantity.c \
	   $(patsubst %,userlib/http/handlers/%.c,cidr client_claims conditional location media_type negotiation path)

$(BUILD)/fuzz/%: selftests/fuzz/%.c selftests/fuzz/fuzz.h $(FUZZED) $(LLHTTP_OBJECTS) $(BUILD)/lib/libfinloop.a
	$(call say,CC)
	$(Q)mkdir -p $(@D)
	$(Q)$(COMPILE) $(PRIVATE) $(LLHTTP_CFLAGS) -fsanitize=fuzzer -fsanitize-link-runtime \
		$(filter-out %.h,$^) $(LLHTTP_LIBS) -lnghttp2 -luring -o $@

# The tests, installed in kselftest's layout under $(BUILD)/kselftest. KSRC is a kernel source tree.
selftests: all
	$(Q)$(MAKE) -C selftests KSRC=$(abspath $(or $(KSRC),$(CACHE)/kselftest)) \
		BUILD=$(abspath $(BUILD)) CC='$(CC)' \
		TEST_CFLAGS='$(PUBLIC) $(PRIVATE) $(WARNINGS) $(SANITIZERS) $(CPPFLAGS) $(CFLAGS)' \
		TEST_LDFLAGS='$(STATIC_RUNTIME) $(LDFLAGS)' HTTP_LIBS='$(HTTP_LIBS)'

demo-vm:
	+@selftests/run.sh demo

check:
	+@selftests/run.sh check

test:
	+@selftests/run.sh host vm

test-host test-vm test-debug-kernel:
	+@selftests/run.sh $(@:test-%=%)

test-libuv:
	+@selftests/uv/upstream.sh

lint:
	+@scripts/lint.sh $(PUBLIC) $(PRIVATE) $(LLHTTP_CFLAGS) -isystem /usr/include/postgresql

fuzz:
	+@selftests/fuzz/run.sh $(or $(SECONDS),300) $(ONLY)

soak:
	@scripts/need.sh build peers
	@$(MAKE) -s $(JOBS) all
	@selftests/cli/soak.sh $(abspath $(BUILD)/bin/finloop) $(or $(SECONDS),300)

bench:
	+@selftests/bench/run.sh $(ONLY)

bench-engines:
	+@selftests/bench/run.sh --engines $(ONLY)

benchmarks: all $(filter-out $(if $(call has_header,uv.h $(UV_CFLAGS)),,$(UV_BENCHMARKS)),$(BENCHMARKS))

install-selftests:
	+@selftests/run.sh build
	$(Q)mkdir -p $(or $(INSTALL_PATH),$(error name a directory in INSTALL_PATH=))
	$(Q)cp -r $(BUILD)/kselftest/. $(INSTALL_PATH)

test-packages: deb
	@selftests/tree/packages.sh $(BUILD)/deb

coverage:
	+@selftests/run.sh coverage

baselines:
	@scripts/need.sh build tree
	@scripts/reference.sh markdown docs/api
	+@selftests/tree/abi.sh write
