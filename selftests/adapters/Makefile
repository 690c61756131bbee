# SPDX-License-Identifier: GPL-2.0

include ../lib/collection.mk

$(OUTPUT)/cares_test: LIBRARIES += -lcares
$(OUTPUT)/curl_%: LIBRARIES += -lcurl
$(OUTPUT)/hiredis_test $(OUTPUT)/hiredis_pool_test: LIBRARIES += -lhiredis
