# SPDX-License-Identifier: MIT
#
# The part of the top-level Makefile that installs and packages.

PREFIX	?= /usr/local
BINDIR	?= $(PREFIX)/bin
LIBDIR	?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
MANDIR	?= $(PREFIX)/share/man

# Not every shell expands a tilde after "=", and pkg-config needs a whole path.
whole_path = $(if $(1),$(shell realpath -ms -- '$(patsubst ~/%,$(HOME)/%,$(1:~=~/))'))
$(foreach name,DESTDIR PREFIX BINDIR LIBDIR INCLUDEDIR MANDIR,\
	$(eval override $(name) := $$(call whole_path,$$($(name)))))

# DKMS and udev look only in these.
DKMSDIR	?= /usr/src/finwatch-$(VERSION)
UDEVDIR	?= /lib/udev/rules.d

CMAKEDIR = $(LIBDIR)/cmake/finloop

HEADERS	:= $(wildcard userlib/include/finloop/*.h)
HTTP_HEADERS := $(wildcard $(addprefix userlib/include/finloop/,http*.h tls.h))
ADAPTERS := $(wildcard userlib/include/finloop/adapters/*.h)
INSTALLED_HEADERS := $(filter-out $(if $(filter yes,$(HTTP)),,$(HTTP_HEADERS)),$(HEADERS))
refresh_cache = $(if $(DESTDIR),,$(Q)[ "$$(id -u)" != 0 ] || PATH=$$PATH:/sbin ldconfig)

.PHONY: install uninstall install-dkms uninstall-dkms deb

# install_library NAME, DESCRIPTION, REQUIRES, LIBS FOR STATIC LINKING
define install_library
	$(Q)install -m644 $(BUILD)/lib/lib$(1).a '$(DESTDIR)$(LIBDIR)'
	$(Q)install -m755 $(BUILD)/lib/lib$(1).so '$(DESTDIR)$(LIBDIR)/lib$(1).so.$(VERSION)'
	$(Q)ln -sf lib$(1).so.$(VERSION) '$(DESTDIR)$(LIBDIR)/lib$(1).so.$(ABI)'
	$(Q)ln -sf lib$(1).so.$(ABI) '$(DESTDIR)$(LIBDIR)/lib$(1).so'
	$(Q)printf '%s\n' 'prefix=$(PREFIX)' 'libdir=$(LIBDIR:$(PREFIX)/%=$${prefix}/%)' \
		'includedir=$(INCLUDEDIR:$(PREFIX)/%=$${prefix}/%)' '' 'Name: $(1)' \
		'Description: $(2)' 'Version: $(VERSION)' 'Requires: $(3)' \
		'Cflags: -I"$${includedir}"' 'Libs: -L"$${libdir}" -l$(1)' 'Libs.private: $(strip $(4))' | \
		install -m644 /dev/stdin '$(DESTDIR)$(LIBDIR)/pkgconfig/$(1).pc'
endef

# `finloop run` finds the preload by a relative path, which has a section of 1024 bytes to itself.
define install_command
	$(Q)install -d '$(DESTDIR)$(BINDIR)'
	$(Q)work=$$(mktemp -d) && trap 'rm -r "$$work"' EXIT && \
		realpath -z --relative-to='$(DESTDIR)$(BINDIR)' '$(DESTDIR)$(LIBDIR)' >"$$work/libdir" && \
		truncate -s 1024 "$$work/libdir" && \
		$(OBJCOPY) --update-section .finloop_libdir="$$work/libdir" $(BUILD)/bin/finloop "$$work/finloop" && \
		install -m755 "$$work/finloop" '$(DESTDIR)$(BINDIR)'
endef

# With the relative path, the package also works from a staging directory and after a move.
define install_cmake_package
	$(Q)install -Dm644 -t '$(DESTDIR)$(CMAKEDIR)' scripts/cmake/finloop-config.cmake
	$(Q)sed 's/@VERSION@/$(VERSION)/' scripts/cmake/finloop-config-version.cmake.in | \
		install -m644 /dev/stdin '$(DESTDIR)$(CMAKEDIR)/finloop-config-version.cmake'
	$(Q)printf 'set(%s [==[%s]==])\n' abi $(ABI) libdir '$(LIBDIR)' includedir '$(INCLUDEDIR)' \
		includedir_from_libdir "$$(realpath -ms --relative-to='$(LIBDIR)' '$(INCLUDEDIR)')" | \
		install -m644 /dev/stdin '$(DESTDIR)$(CMAKEDIR)/finloop-paths.cmake'
endef

install: all
	$(Q)install -d '$(DESTDIR)$(LIBDIR)/pkgconfig' '$(DESTDIR)$(INCLUDEDIR)/finloop/adapters' \
		'$(DESTDIR)$(MANDIR)/man3'
	$(Q)install -m644 $(INSTALLED_HEADERS) '$(DESTDIR)$(INCLUDEDIR)/finloop'
	$(Q)install -m644 $(ADAPTERS) '$(DESTDIR)$(INCLUDEDIR)/finloop/adapters'
	$(Q)umask 022 && scripts/reference.sh man '$(DESTDIR)$(MANDIR)/man3' $(INSTALLED_HEADERS) \
		$(ADAPTERS)
	$(call install_library,finloop,An io_uring loop and a connection pool,,-luring -pthread)
	$(install_cmake_package)
	$(if $(PRELOAD),$(Q)install -m755 $(PRELOAD) '$(DESTDIR)$(LIBDIR)')
ifeq ($(HTTP),yes)
	$(call install_library,finloop-http,HTTP and TLS on finloop,finloop = $(VERSION),$(HTTP_LIBS))
	$(install_command)
	$(Q)install -Dm644 -t '$(DESTDIR)$(MANDIR)/man1' docs/man/finloop.1
endif
	$(refresh_cache)

uninstall:
	$(Q)rm -f '$(DESTDIR)$(BINDIR)/finloop' '$(DESTDIR)$(MANDIR)/man1/finloop.1' \
		'$(DESTDIR)$(LIBDIR)/libfinloop-uv.so' \
		$(foreach name,finloop finloop-http,'$(DESTDIR)$(LIBDIR)/pkgconfig/$(name).pc' \
		$(foreach end,a so so.$(ABI) so.$(VERSION),'$(DESTDIR)$(LIBDIR)/lib$(name).$(end)'))
	$(Q)scripts/reference.sh names | while read -r name; do \
		rm -f '$(DESTDIR)$(MANDIR)'/man3/$$name.3; done
	$(Q)rm -rf '$(DESTDIR)$(INCLUDEDIR)/finloop' '$(DESTDIR)$(CMAKEDIR)'
	$(refresh_cache)

install-dkms:
	$(Q)install -Dm644 -t '$(DESTDIR)$(DKMSDIR)' Kbuild kmod/dkms.conf
	$(Q)sed -i 's/#MODULE_VERSION#/$(VERSION)/' '$(DESTDIR)$(DKMSDIR)/dkms.conf'
	$(Q)install -Dm644 -t '$(DESTDIR)$(DKMSDIR)/kmod' $(wildcard kmod/*.[ch])
	$(Q)install -Dm644 -t '$(DESTDIR)$(DKMSDIR)/kmod/uapi' kmod/uapi/finwatch.h
	$(Q)install -Dm644 -t '$(DESTDIR)$(UDEVDIR)' kmod/60-finwatch.rules

uninstall-dkms:
	$(Q)rm -rf '$(DESTDIR)$(DKMSDIR)' '$(DESTDIR)$(UDEVDIR)/60-finwatch.rules'

# In a copy, since dpkg writes beside the source. With llhttp unpacked, Node.js is not needed.
deb: | $(LLHTTP_HEADER)
	@scripts/need.sh build deb
	$(Q)rm -rf $(BUILD)/deb
	$(Q)mkdir -p $(BUILD)/deb/source
	$(Q)git ls-files -z --cached --others --exclude-standard | \
		xargs -0 cp --parents -t $(BUILD)/deb/source
	$(Q)cd $(BUILD)/deb/source && env -u MAKEFLAGS -u BUILD -u CACHE \
		LLHTTP=$(abspath $(LLHTTP)) dpkg-buildpackage --build=binary --no-sign \
		--no-check-builddeps >../log 2>&1 || { tail -n 30 ../log; false; }
	@ls $(BUILD)/deb/*.deb
