# SPDX-License-Identifier: GPL-2.0

include ../lib/collection.mk

$(OUTPUT)/estimate_test: $(BUILD)/obj/userlib/pool/estimate.o
$(OUTPUT)/share_lock_test: LINK_FLAGS += -Wl,--wrap=pthread_mutex_lock
