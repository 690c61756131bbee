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

# kselftest's runner preloads stdbuf, and a shared sanitizer runtime insists on coming first.
STATIC_RUNTIME := $(if $(SANITIZE),-static-libasan -static-libubsan -static-libtsan)

VERSION	:= $(shell sed -n 's/.* FIN_VERSION "\(.*\)"/\1/p' userlib/include/finloop/base.h)
# In the libraries' file names. It changes only if programs have to be rebuilt.
ABI	:= 0

# The module and these other goals do not use the compiler's target. x32 has 32-bit pointers too.
ANY_TARGET := help clean kmod install-dkms uninstall uninstall-dkms
ifneq ($(filter-out $(ANY_TARGET),$(or $(MAKECMDGOALS),all)),)
ifeq ($(shell echo __SIZEOF_POINTER__ | $(CC) $(CPPFLAGS) $(CFLAGS) -E -P - 2>/dev/null | tail -n 1),4)
$(error finloop needs a 64-bit target, and "$(strip $(CC) $(CPPFLAGS) $(CFLAGS))" builds for a 32-bit one)
endif
endif

has_header = $(shell $(CC) $(CPPFLAGS) -E -include $(1) - </dev/null >/dev/null 2>&1 && echo yes)
objects	= $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard $(addsuffix /*.c,$(1))))
CORE_OBJECTS := $(call objects,liburing-glue $(addprefix userlib/,util io watch epoll loop \
		fs log monitor net udp dns process pool))
HTTP_OBJECTS := $(call objects,$(addprefix userlib/,tls http http/h1 http/h2 http/client http/server \
		http/handlers))
CLI_OBJECTS := $(call objects,$(addprefix userlib/,cli cli/serve cli/run cli/doctor))
UV_OBJECTS := $(call objects,userlib/uv)
# libfinloop hides its internal names, so libfinloop-http links its own copy of these.
HTTP_UTIL_OBJECTS := $(addprefix $(BUILD)/obj/userlib/util/,hash_table.o heap.o walk.o)
# These need only libc, and a program can take them from the archive without the rest.
STANDALONE := $(BUILD)/obj/userlib/watch/watch.o $(BUILD)/obj/userlib/util/error.o

EXAMPLES := $(patsubst userlib/%.c,$(BUILD)/%,$(wildcard userlib/examples/*.c))
HTTP_EXAMPLES := $(addprefix $(BUILD)/examples/,hello fetch fanout store)
FRONTEND := $(BUILD)/examples/frontend
CORE	:= $(BUILD)/lib/libfinloop.a $(BUILD)/lib/libfinloop.so \
	   $(filter-out $(HTTP_EXAMPLES) $(FRONTEND) %_libuv %/postgres,$(EXAMPLES))
WITH_HTTP := $(BUILD)/lib/libfinloop-http.a $(BUILD)/lib/libfinloop-http.so $(BUILD)/bin/finloop \
	     $(HTTP_EXAMPLES)

# HTTP=no leaves out all that needs OpenSSL, llhttp and nghttp2.
ifndef HTTP
HTTP	:= $(and $(call has_header,openssl/ssl.h),$(call has_header,nghttp2/nghttp2.h))
else ifneq ($(filter-out yes no,$(HTTP)),)
$(error HTTP must be yes or no)
endif

# The preload for libuv programs is built where libuv's headers are.
PRELOAD	:= $(if $(call has_header,uv.h),$(BUILD)/lib/libfinloop-uv.so)

# The examples for databases are built where the headers of libpq, and of hiredis, are.
PQ_CFLAGS := $(addprefix -isystem ,$(filter-out /usr/include,$(shell pg_config --includedir 2>/dev/null)))
PQ_EXAMPLE := $(if $(call has_header,libpq-fe.h $(PQ_CFLAGS)),$(BUILD)/examples/postgres)
WITH_HTTP += $(if $(PQ_EXAMPLE),$(if $(call has_header,hiredis/hiredis.h),$(FRONTEND)))

# Without an installed libllhttp, Debian's is downloaded. LLHTTP=/usr/share uses node-llhttp's source.
ifeq ($(shell pkg-config --exists libllhttp 2>/dev/null && echo found),found)
LLHTTP_CFLAGS := $(shell pkg-config --cflags libllhttp)
LLHTTP_LIBS := $(shell pkg-config --libs libllhttp)
else
LLHTTP	?= $(CACHE)/llhttp/usr/share
LLHTTP_HEADER := $(LLHTTP)/include/llhttp/llhttp.h
LLHTTP_CFLAGS := -isystem $(abspath $(LLHTTP))/include/llhttp -DLLHTTP_STRICT_MODE=1
LLHTTP_OBJECTS := $(BUILD)/obj/llhttp.o
endif
HTTP_LIBS := $(LLHTTP_LIBS) -lnghttp2 -lssl -lcrypto

.DELETE_ON_ERROR:
.PHONY: all help kmod demo clean

all: $(CORE) $(PRELOAD) $(PQ_EXAMPLE) $(if $(filter yes,$(HTTP)),$(WITH_HTTP))
	$(if $(HTTP),,@echo 'Without the headers of OpenSSL (libssl-dev) and nghttp2 (libnghttp2-dev),' \
		'only the core was built.')

define HELP
make                    the libraries, the command and the examples, in $(BUILD)/; HTTP=no for the core
make install            into PREFIX=$(PREFIX), under DESTDIR=; make uninstall undoes it
make kmod               $(BUILD)/kmod/finwatch.ko, for the running kernel or KDIR=
make install-dkms       the module's source for DKMS, and its udev rule
make deb                Debian packages, in $(BUILD)/deb/
make demo               count the files under DIR=, then replay the incident
make demo-vm            the same with the module, in QEMU, and a stopped process too

make check              each collection of tests once, here, in a minute; ONLY=COLLECTION for fewer
make test               everything: test-host and test-vm, which take ONLY= too
make test-host          the tests here, plain and sanitized
make test-vm            the tests in QEMU, on Debian's 6.1, 6.12 and newest, or the built tree KDIR=
make test-debug-kernel  the module under KASAN, lockdep and kmemleak; builds a kernel
make test-packages      the Debian packages, and DKMS, in a fresh Debian root; needs root
make test-libuv         libuv's own tests, with and without the preload; LIBUV=PREFIX for a newer one too
make install-selftests  the tests, into INSTALL_PATH=, to run on another machine
make coverage           which of the libraries' lines the host's tests run
make fuzz               each of the HTTP fuzzers, or ONLY=NAME, for SECONDS=300
make soak               load on the proxy while its backend is killed, for SECONDS=300
make lint               formatting, static analysis, and warnings as errors
make baselines          rewrite the API reference and the ABI baseline, after a change to a header

make bench              finloop beside libuv, epoll, nginx and others; ONLY=headline for two minutes
                        LIBUV=PREFIX for a newer libuv; NODES=PROGRAM,... for the cases of ONLY=node;
                        AGAINST=DIR for the libraries of another build
make bench-engines      the ring beside epoll, on files and echo
make clean              remove $(BUILD)/, but for its downloads

The targets for demos, tests, benchmarks and packages install what they lack, after saying so.
endef

help:
	@$(info $(HELP)):

# Without LTO, whose objects objcopy cannot hide names in. With strict aliasing, GCC 12 misses that a loop
# which unlinks the nodes of a list changes its head.
PIC	:= -fPIC -fno-semantic-interposition -fno-plt -fno-lto -fno-strict-aliasing

$(BUILD)/obj/%.o: %.c Makefile
	$(call say,CC)
	$(Q)mkdir -p $(@D)
	$(Q)$(COMPILE) $(PRIVATE) $(PIC) -MMD -MP -c $< -o $@

$(CLI_OBJECTS) $(UV_OBJECTS): private PRIVATE := -I$(CURDIR)/userlib
$(HTTP_OBJECTS): private PRIVATE += $(LLHTTP_CFLAGS)
$(HTTP_OBJECTS): | $(LLHTTP_HEADER)

$(CACHE)/llhttp/usr/share/include/llhttp/llhttp.h:
	@scripts/fetch.sh llhttp $(CACHE)/llhttp || { echo 'libfinloop-http needs llhttp, which' \
		'pkg-config does not find. make HTTP=no builds the rest.' >&2; false; }

# The directory has either the source or the static library.
$(BUILD)/obj/llhttp.o: | $(LLHTTP_HEADER)
	$(call say,CC)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(LLHTTP_CFLAGS) $(CPPFLAGS) $(CFLAGS) $(PIC) -fvisibility=hidden -w -r -nostdlib \
		-Wl,--whole-archive $(LLHTTP)/llhttp/*.[ac] -o $@

# A library is one object, so that its archive too can hide the internal names.
$(BUILD)/obj/libfinloop.o: $(filter-out $(STANDALONE),$(CORE_OBJECTS))
$(BUILD)/obj/libfinloop-http.o: $(HTTP_OBJECTS) $(HTTP_UTIL_OBJECTS) $(LLHTTP_OBJECTS)
$(BUILD)/obj/libfinloop.o $(BUILD)/obj/libfinloop-http.o:
	$(Q)$(CC) -r -nostdlib $^ -o $@
	$(Q)$(OBJCOPY) --wildcard --keep-global-symbol='fin_*' $@

$(BUILD)/lib/libfinloop.a $(BUILD)/lib/libfinloop.so: $(STANDALONE)
$(BUILD)/lib/libfinloop.so: private NEEDED := -luring
$(BUILD)/lib/libfinloop-http.so: $(BUILD)/lib/libfinloop.so
$(BUILD)/lib/libfinloop-http.so: private NEEDED := -L$(BUILD)/lib -lfinloop $(HTTP_LIBS)

$(BUILD)/lib/%.a: $(BUILD)/obj/%.o
	$(call say,AR)
	$(Q)mkdir -p $(@D)
	$(Q)rm -f $@
	$(Q)$(AR) rcs $@ $^

# A thread in the resolver, or one that waits for a child, can outlast its loop. So dlclose() must
# leave the code in place.
$(BUILD)/lib/%.so: $(BUILD)/obj/%.o userlib/symbols.map
	$(call say,LD)
	$(Q)mkdir -p $(@D)
	$(Q)$(COMPILE) -shared -Wl,-soname,$(@F).$(ABI),--version-script=userlib/symbols.map \
		-Wl,-Bsymbolic-functions,-z,nodelete $(LDFLAGS) $(filter %.o,$^) $(NEEDED) -pthread -o $@
	$(Q)ln -sf $(@F) $@.$(ABI)

$(BUILD)/lib/libfinloop-uv.so: $(UV_OBJECTS) $(BUILD)/lib/libfinloop.a userlib/uv/symbols.map
	$(call say,LD)
	$(Q)$(COMPILE) -shared -Wl,--version-script=userlib/uv/symbols.map $(LDFLAGS) \
		$(filter-out %.map,$^) -luring -ldl -pthread -o $@

HTTP_ARCHIVES := $(BUILD)/lib/libfinloop-http.a $(BUILD)/lib/libfinloop.a

$(BUILD)/bin/finloop: $(CLI_OBJECTS) $(HTTP_ARCHIVES)
	$(call say,LD)
	$(Q)mkdir -p $(@D)
	$(Q)$(COMPILE) $(STATIC_RUNTIME) $(LDFLAGS) $^ $(HTTP_LIBS) -luring -pthread -o $@

$(BUILD)/examples/%: userlib/examples/%.c $(BUILD)/lib/libfinloop.a
	$(call say,CC)
	$(Q)mkdir -p $(@D)
	$(Q)$(COMPILE) $(STATIC_RUNTIME) $(LDFLAGS) $< $(NEEDED) -pthread -o $@

$(EXAMPLES): private NEEDED := $(BUILD)/lib/libfinloop.a -luring
$(BUILD)/examples/blocking: private NEEDED := $(BUILD)/lib/libfinloop.a
$(HTTP_EXAMPLES): private NEEDED := $(HTTP_ARCHIVES) $(HTTP_LIBS) -luring
$(HTTP_EXAMPLES): $(HTTP_ARCHIVES)
$(BUILD)/examples/embed_libuv: private NEEDED = $(BUILD)/lib/libfinloop.a -luring $(UV_CFLAGS) $(UV_LIBS)
$(FRONTEND): $(HTTP_ARCHIVES)
$(FRONTEND): private NEEDED := $(HTTP_ARCHIVES) $(HTTP_LIBS) -luring $(PQ_CFLAGS) -lpq -lhiredis
$(BUILD)/examples/postgres $(FRONTEND): $(wildcard userlib/include/finloop/adapters/*.h)
$(BUILD)/examples/postgres: private NEEDED := $(BUILD)/lib/libfinloop.a -luring $(PQ_CFLAGS) -lpq

-include $(patsubst %.o,%.d,$(CORE_OBJECTS) $(HTTP_OBJECTS) $(CLI_OBJECTS) $(UV_OBJECTS))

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

export BUILD CACHE

demo:
	@scripts/need.sh build
	@$(MAKE) -s $(JOBS) all
	@scripts/demo.sh $(BUILD)/examples "$$DIR"
	@echo
	@echo '== Next, serve these pages, and proxy /api to a backend of yours'
	@echo '$(BUILD)/bin/finloop serve --root docs --proxy /api=http://127.0.0.1:9000'
demo: export DIR := $(DIR)

clean:
	rm -rf $(filter-out $(CACHE),$(wildcard $(BUILD)/*))

include scripts/install.mk selftests/targets.mk

# This comes last, since selftests/targets.mk says where libuv is.
all: $(if $(call has_header,uv.h $(UV_CFLAGS)),$(BUILD)/examples/embed_libuv)
