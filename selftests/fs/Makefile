# SPDX-License-Identifier: GPL-2.0

include ../lib/collection.mk

# See lib/cached_lookup.h.
WRAP_LOOKUPS := batch read_file ring_tier tier whole_file
$(WRAP_LOOKUPS:%=$(OUTPUT)/%_test): LINK_FLAGS += -Wl,--wrap=syscall
