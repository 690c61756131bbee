# SPDX-License-Identifier: GPL-2.0

include ../lib/collection.mk

$(OUTPUT)/wheel_test: $(BUILD)/obj/userlib/loop/wheel.o
$(OUTPUT)/block_test: $(addprefix $(BUILD)/obj/userlib/util/,block.o slab.o)
