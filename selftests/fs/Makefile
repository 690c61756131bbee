# SPDX-License-Identifier: GPL-2.0

include ../lib/collection.mk

# See lib/cached_lookup.h.
$(OUTPUT)/read_file_test $(OUTPUT)/tier_test: LINK_FLAGS += -Wl,--wrap=syscall
