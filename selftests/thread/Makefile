# SPDX-License-Identifier: GPL-2.0

include ../lib/collection.mk

# These programs slow or count some of the library's calls.
$(OUTPUT)/race_test $(OUTPUT)/wake_test: LINK_FLAGS += -Wl,--wrap=clock_gettime,--wrap=eventfd_write
$(OUTPUT)/race_test: LINK_FLAGS += -Wl,--wrap=pthread_mutex_lock,--wrap=pthread_mutex_unlock
$(OUTPUT)/wake_test: LINK_FLAGS += -Wl,--wrap=syscall
